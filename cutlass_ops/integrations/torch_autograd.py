"""Puts a call into torch's graph of gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..frontends import transfers
from ..frontends.registry import is_traced
from ..frontends.to_device import to_device
from ..frontends.torch import frontend
from ..op import Arguments
from .gradients import RULES
from .gradients.epilogue import ACTIVATIONS, TERMS, Activation, Term, before_activation, widened
from .gradients.gathers import of_scatter
from .gradients.products import of_members
from .torch_replay import Replays

_SIGN_KEEPING = "relu", "leaky_relu"
"""Their derivatives follow from the result, so they stay fused."""


class Call(NamedTuple):
    function: Callable[..., Any]
    keywords: Arguments
    names: tuple[str, ...]
    """Of its tensors."""
    filter_cast: tuple[str, torch.dtype] | None = None
    """What autocast asks for. Made inside the call, it needs no node, and the gradient needs no cast back."""
    replays: Replays | None = None
    rows: int | None = None

    def run(self, tensors: Arguments) -> Any:
        replay = self.replays and self.replays.of(tensors.values(), self.keywords)
        return replay.result("", self.rows, self._compute, tensors) if replay else self._compute(tensors)

    def _compute(self, tensors: Arguments) -> Any:
        return self.function(**tensors, **self.keywords)


def _by_rule(ctx: Any, name: str, grad: torch.Tensor, kept: Arguments) -> torch.Tensor:
    call = {**kept, **ctx.call.keywords, **ctx.terms}
    if ctx.call.filter_cast:
        call["filter_dtype"], (own, dtype) = ctx.uncast.dtype, ctx.call.filter_cast
        if torch.is_grad_enabled():  # the saved values, with the original's place in the graph
            call[own] = call[own] + (ctx.uncast - ctx.uncast.detach()).to(dtype)
    return RULES[ctx.call.function](name, grad, call)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Any:
        kept = dict(zip(call.names, tensors, strict=True))
        if call.filter_cast:
            name, dtype = call.filter_cast
            ctx.uncast, kept[name] = kept[name], kept[name].to(dtype)
        result = call.run(kept)
        ctx.terms = {name: Term.of(kept.pop(name)) for name in TERMS if name in kept}
        if call.keywords["activation"]:
            kept["result"] = result
        ctx.call, ctx.kept = call, tuple(kept)
        ctx.save_for_backward(*kept.values())
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        (_, keywords, names, _, replays, _), saved = ctx.call, ctx.saved_tensors
        kept = dict(zip(ctx.kept, saved, strict=True))
        grad = before_activation(grad, {**kept, **keywords}) if keywords["activation"] else widened(grad)
        is_plain = replays and not (torch.is_grad_enabled() or is_traced() or grad.is_neg() or grad.is_conj())
        replay = replays.of((grad, *saved), keywords) if is_plain else None
        found: list[Any] = [None]
        for name, is_needed in zip(names, ctx.needs_input_grad[1:], strict=True):
            if is_needed and replay and name in kept:
                own_rows = kept[name].shape[0] if "kmap" in keywords else None
                found.append(replay.result(name, own_rows, _by_rule, ctx, name, grad, kept))
            else:
                found.append(_by_rule(ctx, name, grad, kept) if is_needed else None)
        return tuple(found)


record = super(torch.autograd.Function, _Call).apply
"""`_Call.apply` without its tests for functorch, whose tensors have no signature."""


class _Scatter(torch.autograd.Function):
    """A gather_gemm that changes `out` in place. That is its first tensor, as torch requires of a view."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Callable[..., Any], Arguments, tuple[str, ...]], out: Any, *tensors: Any) -> Any:
        function, keywords, names = call
        kept = dict(zip(names, tensors, strict=True))
        function(out=out, **kept, **keywords)
        terms = {name: Term.of(kept.pop(name)) for name in TERMS if name in kept and not keywords["activation"]}
        ctx.call, ctx.terms, ctx.kept = call, terms, tuple(kept)
        ctx.save_for_backward(*kept.values())
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        _, keywords, names = ctx.call
        call = dict(zip(ctx.kept, ctx.saved_tensors, strict=True), **keywords, **ctx.terms)
        needed = [name for name, is_needed in zip(("out", *names), ctx.needs_input_grad[1:], strict=True) if is_needed]
        return None, *map(of_scatter(needed, grad, call).get, ("out", *names))


class _List(torch.autograd.Function):
    """A grouped_gemm of lists. Its tensors are one list after another."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Callable[..., Any], Arguments, tuple[str, ...]], *tensors: Any) -> Any:
        function, keywords, names = call
        kept = _lists(names, tensors)
        results = function(**kept, **keywords)
        terms = {
            name: [term if term is None else Term.of(term) for term in kept.pop(name)] for name in TERMS if name in kept
        }
        if keywords["activation"]:
            kept["result"] = results
        ctx.call, ctx.terms, ctx.kept = call, terms, tuple(kept)
        ctx.save_for_backward(*(tensor for column in kept.values() for tensor in column))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        _, keywords, names = ctx.call
        columns = {**_lists(ctx.kept, ctx.saved_tensors), **ctx.terms}
        given = (zip(columns, member, strict=True) for member in zip(*columns.values(), strict=True))
        calls = [{name: array for name, array in member if array is not None} | keywords for member in given]
        members = [(before_activation(grad, call), call) for grad, call in zip(grads, calls, strict=True)]
        found: list[Any] = [None]
        for name, needed in _lists(names, ctx.needs_input_grad[1:]).items():
            own = iter(of_members(name, [member for member, n in zip(members, needed, strict=True) if n]))
            found += [next(own) if is_needed else None for is_needed in needed]
        return tuple(found)


def _lists(names: tuple[str, ...], flat: tuple[Any, ...]) -> dict[str, list[Any]]:
    count = len(flat) // len(names)
    return {name: list(flat[i * count : (i + 1) * count]) for i, name in enumerate(names)}


def _on_one_device(arrays: Arguments) -> Arguments:
    """As tensors, where the result will be, so that autograd can save them and carry gradients back."""

    def as_tensor(array: Any) -> Any:
        if array is None or isinstance(array, torch.Tensor):
            return array
        if hasattr(array, "__cuda_array_interface__"):
            return torch.from_dlpack(to_device(array))
        values = transfers.to_host(array, "an argument")
        return frontend.adopt(np.array(values, values.dtype.newbyteorder("="), order="C"), None)

    columns = {name: list(map(as_tensor, own if type(own) is list else [own])) for name, own in arrays.items()}
    tensors = [tensor for column in columns.values() for tensor in column if tensor is not None]
    if device := next((tensor.device for tensor in tensors if tensor.is_cuda), None):
        for name in columns.keys() - {"out"}:
            columns[name] = [x if x is None or x.is_cuda else x.to(device) for x in columns[name]]
    return {name: own if type(arrays[name]) is list else own[0] for name, own in columns.items()}


def _scattered(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> torch.Tensor:
    out = arrays.pop("out")
    if not ("out_rows" in arrays or keywords.get("accumulate")):
        raise ValueError(
            f"an argument requires grad, and {function.__name__} with out= is not differentiable; leave out= out"
        )
    if (out if out._base is None else out._base).is_leaf and out.requires_grad:
        raise ValueError("out is a leaf that requires grad, which cannot be changed in place; pass out.clone()")
    return _Scatter.apply((function, keywords, tuple(arrays)), out, *arrays.values())


def unfused_activation(keywords: Arguments) -> Activation | None:
    name = keywords["activation"]
    return ACTIVATIONS.get(name) if isinstance(name, str) and name not in _SIGN_KEEPING else None


def differentiated(
    function: Callable[..., Any], arrays: Arguments, keywords: Arguments, filter_cast: tuple[str, torch.dtype] | None
) -> Any:
    if function not in RULES:
        raise ValueError(
            f"an argument requires grad, and {function.__name__} is not differentiable; call it under torch.no_grad()"
        )
    if not all(isinstance(array, torch.Tensor) and array.is_cuda for array in arrays.values()):
        arrays = _on_one_device(arrays)
    if "out" in arrays:
        return _scattered(function, arrays, keywords)
    apart = unfused_activation(keywords)
    call = function, {**keywords, "activation": None} if apart else keywords, tuple(arrays)
    if type(arrays.get("a")) is list:
        results = _List.apply(call, *(tensor for column in arrays.values() for tensor in column))
        return list(map(apart.function, results) if apart else results)
    result = _Call.apply(Call(*call, filter_cast), *arrays.values())
    return apart.function(result) if apart else result
