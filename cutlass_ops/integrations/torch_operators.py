"""The ops as `torch.ops.cutlass_ops`, for torch.compile and other tracers. Eager calls never go through these.

An operator takes its function's arguments. One whose name ends in "_" takes first what it writes to.
"""

import ast
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .. import dispatch, dtypes
from ..frontends.torch import is_differentiated
from ..op import Arguments
from ..ops.block_update import block_update
from ..ops.grouped_gemm import grouped_gemm
from ..problem import ArraySpec
from ..tuning.hints import Hint
from .gradients import RULES
from .torch_calls import autocast_factors, tensors_in


def _same(value: Any) -> Any:
    return value


def _steps(value: Any) -> list[int]:
    """Symbolic numbers become constants, as the kernel depends on them."""
    return [operator.index(step) for step in (value if isinstance(value, (list, tuple)) else (value,))]


def _literal(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join([_literal(part) for part in value]) + "]"
    return f"'{value}'" if isinstance(value, str) else str(operator.index(value))


def _torch_dtype(dtype: Any) -> Any:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    return getattr(torch, dtype if isinstance(dtype, str) else dtypes.name_of(dtype))


class _Kind(NamedTuple):
    """How a keyword travels through a schema."""

    type: str
    encode: Callable[[Any], Any] = _same
    decode: Callable[[Any], Any] = _same


_KINDS = {
    **dict.fromkeys(("alpha", "beta"), _Kind("Scalar")),
    **dict.fromkeys(("x_shape", "w_shape"), _Kind("SymInt[]", list, tuple)),
    **dict.fromkeys(("stride", "dilation", "output_padding"), _Kind("int[]", _steps, tuple)),
    **dict.fromkeys(("flip", "trans_a", "accumulate", "check_indices"), _Kind("bool", bool)),
    **dict.fromkeys(("layout", "activation", "tile"), _Kind("str?")),
    "padding": _Kind("str", _literal, functools.lru_cache(256)(ast.literal_eval)),
    "groups": _Kind("int"),
    "split_k": _Kind("int?"),
    "precision": _Kind("str"),
    "out_dtype": _Kind("ScalarType?", _torch_dtype),
    "hint": _Kind("int?", lambda hint: None if hint is None else hint.value, lambda value: value and Hint(value)),
}
_LISTED = {grouped_gemm: ("a", "b", "c", "bias", "scale_a", "scale_b", "out"), block_update: ("weights", "blocks")}
_WRITTEN = "out", "weights"
_AUTOCAST_KEYS = "AutocastCUDA", "AutocastCPU"

_library = torch.library.Library("cutlass_ops", "FRAGMENT")


def _spec(tensor: torch.Tensor | None) -> ArraySpec | None:
    if tensor is None:
        return None
    strides = tuple(stride * tensor.itemsize for stride in tensor.stride())
    return ArraySpec(tuple(tensor.shape), strides, dtypes.name_of(tensor.dtype), tensor.itemsize)


class _Operator:
    def __init__(self, function: Callable[..., Any], is_listed: bool, writes: bool) -> None:
        self._function, self._writes, self._listed = function, writes, _LISTED[function] if is_listed else ()
        self._name = _name(function, is_listed, writes)
        left_out = "stream", *(() if writes else _WRITTEN), *(("offsets",) if is_listed else ())
        given = [own for own in inspect.signature(function).parameters.values() if own.name not in left_out]
        self._parameters = sorted(given, key=lambda own: own.name not in _WRITTEN)

    def _declared(self, parameter: inspect.Parameter) -> str:
        name, default = parameter.name, parameter.default
        is_required = default is parameter.empty or name in _WRITTEN
        if name in _KINDS:
            value = None if is_required else _KINDS[name].encode(default)
            text = f'"{value}"' if isinstance(value, str) else value
            return f"{_KINDS[name].type} {name}" + ("" if is_required else f"={text}")
        kind = ("Tensor(a!)" if name in _WRITTEN else "Tensor") + "[]" * (name in self._listed)
        return f"{kind} {name}" if is_required else f"{kind}? {name}=None"

    def register(self) -> None:
        result = "()" if self._writes else "Tensor[]" if self._listed else "Tensor"
        declared = ", ".join(map(self._declared, self._parameters))
        _library.define(f"{self._name}({declared}) -> {result}", tags=(torch.Tag.pt2_compliant_tag,))
        self._operator = getattr(torch.ops.cutlass_ops, self._name).default
        _library.impl(self._name, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        _library.impl(self._name, torch.compiler.disable(self._with_autograd), "Autograd")
        for key in _AUTOCAST_KEYS:
            _library.impl(self._name, torch.compiler.disable(self._with_autocast), key)
        torch.library.register_fake(self._operator, self._fake, lib=_library)

    def _named(self, values: tuple[Any, ...]) -> Arguments:
        return {parameter.name: value for parameter, value in zip(self._parameters, values, strict=False)}

    def _arguments(self, values: tuple[Any, ...]) -> Arguments:
        arguments = {}
        for name, value in self._named(values).items():
            if name in _KINDS:
                arguments[name] = _KINDS[name].decode(value)
            elif self._function is block_update and name in self._listed:
                arguments[name] = value[0] if len(value) == 1 and value[0].ndim == 3 else value
            else:
                arguments[name] = value
        return arguments

    def _run(self, *values: Any) -> Any:
        result = self._function(**self._arguments(values))
        return None if self._writes else result

    def _with_autograd(self, *values: Any) -> Any:
        if any(map(is_differentiated, tensors_in(self._named(values)))):
            return self._run(*values)  # which comes back here, with grad mode off
        with torch._C._AutoDispatchBelowAutograd():
            return self._operator(*values)

    def _with_autocast(self, *values: Any) -> Any:
        named = self._named(values)
        named.update(autocast_factors(named))
        with torch._C._DisableAutocast():
            return self._operator(*named.values())

    def _fake(self, *values: Any) -> Any:
        """The op's own checks and lowering, on sizes that may be symbolic."""
        if self._writes:
            return None
        call = dispatch.intercept(self._function, **self._arguments(values))
        tensors = [tensor for tensor in call.arrays if tensor is not None]
        device = next((tensor for tensor in tensors if tensor.is_cuda), tensors[0]).device
        results = [
            torch.empty_strided(
                spec.shape,
                [torch.sym_max(1, stride // spec.item_size) for stride in spec.strides],
                dtype=getattr(torch, spec.dtype),
                device=device,
            )
            for spec in call.op.lower(list(map(_spec, call.arrays)), *call.options).results
        ]
        return results if self._listed else results[0]


def _name(function: Callable[..., Any], is_listed: bool, writes: bool) -> str:
    return function.__name__ + ("_lists" if is_listed and function is grouped_gemm else "") + ("_" if writes else "")


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def _has_operator(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> bool:
    members = [member for given in arrays.values() for member in (given if _is_list(given) else [given])]
    is_ours = function.__module__ in _MODULES and keywords["stream"] is None
    return is_ours and all(isinstance(member, torch.Tensor) for member in members)


def as_operator(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    if not _has_operator(function, arrays, keywords):
        raise TypeError(
            f"{function.__name__} cannot be traced here: that needs a dense op, only torch tensors, and no stream="
        )
    is_listed, writes = function is block_update or _is_list(arrays.get("a")), "out" in arrays or "weights" in arrays
    values = {name: _KINDS[name].encode(value) for name, value in keywords.items() if name != "stream"}
    for name, given in arrays.items():
        is_column = is_listed and name in _LISTED[function]
        values[name] = list(given) if _is_list(given) else [given] if is_column else given
    result = getattr(torch.ops.cutlass_ops, _name(function, is_listed, writes)).default(**values)
    return arrays.get("out") if writes else result


@torch.compiler.disable
def _eagerly(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    return function(**arrays, **keywords)


def traced(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    """What torch.compile reads in place of a call. One without an operator breaks the graph."""
    if _has_operator(function, arrays, keywords):
        return as_operator(function, arrays, keywords)
    return _eagerly(function, arrays, keywords)


_FUNCTIONS = [function for function in RULES if "kmap" not in inspect.signature(function).parameters]
_MODULES = {function.__module__ for function in (*_FUNCTIONS, block_update)}
for _writes in (False, True):
    for _function in _FUNCTIONS:
        _Operator(_function, False, _writes).register()
    _Operator(grouped_gemm, True, _writes).register()
_Operator(block_update, True, True).register()
