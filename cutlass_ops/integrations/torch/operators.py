"""The ops as `torch.ops.cutlass_ops`, for tracers, dispatch modes and subclasses. Other calls never go through these.

An operator takes its function's arguments. One whose name ends in "_" takes first what it writes to. A tag belongs to
a whole operator, so the calls that a CUDA graph can hold and those that it cannot have different ones.
"""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from ... import sparse
from ...dispatch import dispatcher
from ...dispatch.op import OPS, Arguments, Op
from ...frontends.torch import has_own_dispatch, is_differentiated, is_plain
from ...frontends.torch_modes import hidden, tracer
from ...ops.block_update import block_update
from ...ops.epilogues import fused_op
from ...ops.grouped_gemm import grouped_gemm
from ...problems import dtypes
from ...problems.arrays import ArraySpec
from . import array_library  # noqa: F401, as exported programs may name its operator
from .casts import autocast_operands
from .schemas import SCALARS, SCHEMA_TYPES, decoded_scalar, encoded_scalars, is_number, map_from

_LISTED = {grouped_gemm: ("a", "b", "c", "bias", "scale_a", "scale_b", "out"), block_update: ("weights", "blocks")}
_WRITTEN = "out", "weights"
_AUTOCAST_KEYS = "AutocastCUDA", "AutocastCPU"
_UNCHECKED, _DYNAMIC = "_unchecked", "_dynamic"
"""The variants that do not wait for an index check, and that read alpha and beta from tensors on the host."""
_LINKS = inspect.Parameter("links", inspect.Parameter.KEYWORD_ONLY)

_library = torch.library.Library("cutlass_ops", "FRAGMENT")


def _spec(tensor: torch.Tensor | None) -> ArraySpec | None:
    if tensor is None:
        return None
    strides = tuple(stride * tensor.itemsize for stride in tensor.stride())
    return ArraySpec(tuple(tensor.shape), strides, dtypes.name_of(tensor.dtype), tensor.itemsize)


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def _members(values: Any) -> list[Any]:
    return [member for given in values for member in (given if _is_list(given) else [given])]


def _plain(value: Any) -> Any:
    """A subclass that has passed the call on is done with it."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) and not is_plain(type(value)) else value


def _untraced(method: Callable[..., Any]) -> Callable[..., Any]:
    """Unlike torch.compiler.disable, this does not import the compiler, which takes seconds, before the first call."""
    return torch._disable_dynamo(lambda *values: method(*values))


class _Operator:
    def __init__(self, op: Op, is_listed: bool, writes: bool, variant: str) -> None:
        self._op, function = op, op.function
        self._function, self._writes, self._listed = function, writes, _LISTED[function] if is_listed else ()
        self._name, self._variant = _name(function, is_listed, writes, variant), variant
        given = inspect.signature(function).parameters
        self._waits = variant == _DYNAMIC or (not variant and "check_indices" in given)
        left_out = ["stream", *(() if writes else _WRITTEN), *(("offsets",) if is_listed else ())]
        left_out += ["check_indices"] * (variant == _UNCHECKED) + [*fused_op.KEYWORDS] * ("epilogue" in given)
        parameters = [own for own in given.values() if own.name not in left_out] + [_LINKS] * ("kmap" in given)
        self._parameters = sorted(parameters, key=lambda own: (own.name not in _WRITTEN, not self._is_required(own)))

    def _is_required(self, parameter: inspect.Parameter) -> bool:
        is_tensor = parameter.name in _WRITTEN or (self._variant == _DYNAMIC and parameter.name in SCALARS)
        return is_tensor or parameter.default is parameter.empty

    def _declared(self, parameter: inspect.Parameter) -> str:
        name, is_required = parameter.name, self._is_required(parameter)
        if name in SCHEMA_TYPES and not (self._variant == _DYNAMIC and name in SCALARS):
            value = None if is_required else SCHEMA_TYPES[name].encode(parameter.default)
            text = f'"{value}"' if isinstance(value, str) else value
            return f"{SCHEMA_TYPES[name].type} {name}" + ("" if is_required else f"={text}")
        kind = ("Tensor(a!)" if name in _WRITTEN else "Tensor") + "[]" * (name in self._listed or parameter is _LINKS)
        return f"{kind} {name}" if is_required else f"{kind}? {name}=None"

    def register(self) -> None:
        result = "()" if self._writes else "Tensor[]" if self._listed else "Tensor"
        declared = ", ".join(map(self._declared, self._parameters))
        tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * self._waits]
        _library.define(f"{self._name}({declared}) -> {result}", tags=tags)
        self._operator = getattr(torch.ops.cutlass_ops, self._name).default
        _library.impl(self._name, _untraced(self._on_device), "CompositeExplicitAutograd")
        _library.impl(self._name, _untraced(self._with_autograd), "Autograd")
        for key in _AUTOCAST_KEYS:
            _library.impl(self._name, _untraced(self._with_autocast), key)
        torch.library.register_fake(self._operator, self._fake, lib=_library)

    def _named(self, values: Any) -> Arguments:
        return {parameter.name: value for parameter, value in zip(self._parameters, values, strict=False)}

    def _arguments(self, values: Any) -> Arguments:
        arguments: Arguments = {"check_indices": False} if self._variant == _UNCHECKED else {}
        for name, value in self._named(values).items():
            if name in SCALARS and self._variant == _DYNAMIC:
                arguments[name] = decoded_scalar(value, has_own_dispatch(type(value)) or bool(tracer()))
            elif name in SCHEMA_TYPES:
                arguments[name] = SCHEMA_TYPES[name].decode(value)
            elif self._function is block_update and name in self._listed:
                arguments[name] = value[0] if len(value) == 1 and value[0].ndim == 3 else value
            else:
                arguments[name] = value
        if "kmap" in arguments:
            arguments["kmap"] = map_from(arguments["kmap"], arguments.pop("links"))
        return arguments

    def _run(self, values: Any) -> Any:
        result = self._function(**self._arguments(values))
        return None if self._writes else result

    def _on_device(self, *values: Any) -> Any:
        with hidden():
            return self._run(map(_plain, values))

    def _with_autograd(self, *values: Any) -> Any:
        if any(isinstance(own, torch.Tensor) and is_differentiated(own) for own in _members(values)):
            return self._run(values)  # which comes back here, with grad mode off
        with torch._C._AutoDispatchBelowAutograd():
            return self._operator(*values)

    def _with_autocast(self, *values: Any) -> Any:
        named = self._named(values)
        named.update(autocast_operands(self._op, named))
        with torch._C._DisableAutocast():
            return self._operator(*named.values())

    def _fake(self, *values: Any) -> Any:
        """The op's own checks and lowering, on sizes that may be symbolic."""
        if self._writes:
            return None
        call = dispatcher.intercept(self._function, **self._arguments(values))
        tensors = [tensor for tensor in call.arrays if tensor is not None]
        device = next((tensor for tensor in tensors if tensor.is_cuda), tensors[0]).device
        results = [
            torch.empty_strided(
                spec.shape,
                [torch.sym_max(1, stride // spec.item_size) for stride in spec.strides],
                dtype=getattr(torch, spec.dtype),
                device=device,
            )
            for spec in call.lower(list(map(_spec, call.arrays))).results
        ]
        return results if self._listed else results[0]


def _name(function: Callable[..., Any], is_listed: bool, writes: bool, variant: str) -> str:
    name = "sparse_" * function.__module__.startswith(f"{sparse.__name__}.") + function.__name__
    return name + "_lists" * (is_listed and function is grouped_gemm) + variant + "_" * writes


def _links_of(keywords: Arguments) -> list[Any]:
    return [*keywords["kmap"].links] if "kmap" in keywords else []


def _number_scales(arrays: Arguments) -> Arguments:
    return {name: arrays[name] for name in ("scale_a", "scale_b") if name in arrays and is_number(arrays[name])}


def has_operator(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> bool:
    if function not in OPS or keywords["stream"] is not None or "epilogue" in keywords:
        return False
    scales = _number_scales(arrays)
    members = _members([own for name, own in arrays.items() if name not in scales]) + _links_of(keywords)
    return all(isinstance(member, torch.Tensor) for member in members)


def _has_integer_result(arrays: Arguments, keywords: Arguments) -> bool:
    """Whether the call would have one without its alpha."""
    first = [_members([own])[0] for own in list(arrays.values())[:2]]
    is_default = keywords.get("out_dtype") is None and not any(name in arrays for name in _WRITTEN)
    return is_default and not any(own.is_floating_point() or own.is_complex() for own in first)


def as_operator(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    if "epilogue" in keywords:
        raise TypeError(
            f"{function.__name__} with epilogue= or reduce= is no torch operator, which "
            f"{tracer() or 'this kind of tensor'} needs; apply them with torch's own functions there"
        )
    if not has_operator(function, arrays, keywords):
        subclasses = [type(own).__name__ for own in _members(arrays.values()) if isinstance(own, torch.Tensor)]
        raise TypeError(
            f"{tracer() or max(subclasses, key='Tensor'.__ne__)} can take {function.__name__} only as a torch "
            "operator, which needs torch tensors for all arrays and indices, and no stream="
        )
    scales = _number_scales(arrays)
    arrays = {name: own for name, own in arrays.items() if name not in scales}
    is_listed, writes = function is block_update or _is_list(arrays.get("a")), "out" in arrays or "weights" in arrays
    if writes and torch.jit.is_tracing():
        raise TypeError(f"torch.jit.trace would drop what {function.__name__} writes in place; use torch.export")
    values = {name: SCHEMA_TYPES[name].encode(value) for name, value in keywords.items() if name != "stream"}
    scalars, is_scaled = encoded_scalars(keywords, scales)
    values.update(scalars)
    if is_scaled and _has_integer_result(arrays, keywords):
        values["out_dtype"] = torch.float32
    for name, given in arrays.items():
        is_column = is_listed and name in _LISTED[function]
        values[name] = list(given) if _is_list(given) else [given] if is_column else given
    if "kmap" in values:
        values["links"] = _links_of(keywords)

    variant = _DYNAMIC if isinstance(values.get("alpha"), torch.Tensor) else ""
    if not variant and not values.get("check_indices", True):
        variant = _UNCHECKED
        del values["check_indices"]
    result = getattr(torch.ops.cutlass_ops, _name(function, is_listed, writes, variant)).default(**values)
    return arrays.get("out") if writes else result


@torch._disable_dynamo
def _eagerly(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    return function(**arrays, **keywords)


def traced(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    """What torch.compile reads in place of a call. A sparse one breaks the graph, since its map changes every step.

    So does one with a function of the user's.
    """
    if "kmap" not in keywords and has_operator(function, arrays, keywords):
        return as_operator(function, arrays, keywords)
    return _eagerly(function, arrays, keywords)


def _register(op: Op) -> None:
    """Registers an operator for each form in which the op can be called."""
    parameters = inspect.signature(op.function).parameters
    variants = ["", *[_DYNAMIC] * ("alpha" in parameters), *[_UNCHECKED] * ("check_indices" in parameters)]
    if op.function is block_update:
        listings, writings = [True], [True]
    else:
        listings, writings = [False, *[True] * (op.function in _LISTED)], [False, *[True] * ("out" in parameters)]
    for is_listed, writes, variant in itertools.product(listings, writings, variants):
        _Operator(op, is_listed, writes, variant).register()


for _op in OPS.values():
    _register(_op)
