"""Puts a call into torch's graph of gradients."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...dispatch.op import Arguments
from ...frontends.registry import is_traced
from ...frontends.to_device import to_device
from ...frontends.torch import host_tensor
from .casts import InnerCasts, cast_weight, forget_casts
from .gradients import RULES
from .gradients.epilogue import (
    TERMS,
    Term,
    follows_from_result,
    from_input,
    from_result,
    wide_dtype,
    widened,
    without_activation,
)
from .gradients.gathers import of_scatter
from .gradients.products import of_members
from .replay import Replay, Replays

_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class Call(NamedTuple):
    function: Callable[..., Any]
    keywords: Arguments
    names: tuple[str, ...]
    """Of its tensors."""
    inner_casts: InnerCasts = ()
    replays: Replays | None = None
    rows: int | None = None

    def run(self, tensors: Arguments) -> Any:
        replay = self.replays and self.replays.of(tensors.values(), self.keywords)
        return replay.result("", self.rows, self._compute, tensors) if replay else self._compute(tensors)

    def replays_of(self, grad: torch.Tensor, saved: Sequence[torch.Tensor]) -> Replay | None:
        """For the gradients, whose dtypes depend on which operands the call cast itself."""
        return self.replays.of((grad, *saved), self.keywords, self.inner_casts) if self.replays else None

    def _compute(self, tensors: Arguments) -> Any:
        return self.function(**tensors, **self.keywords)

    def before_activation(self, tensors: Arguments, result_dtype: torch.dtype) -> Any:
        return self.function(**tensors, **without_activation(self.keywords, result_dtype))


def _without_autocast(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a backward pass inside an autocast block, which would round what the rules keep wide."""

    @functools.wraps(backward)
    def guarded(*arguments: Any) -> Any:
        if not torch._C._is_any_autocast_enabled():
            return backward(*arguments)
        with torch._C._DisableAutocast():
            return backward(*arguments)

    return guarded


def _by_rule(ctx: Any, name: str, grad: torch.Tensor, kept: Arguments) -> torch.Tensor:
    dtypes = {own: original.dtype for own, original in ctx.originals.items()}
    return RULES[ctx.call.function](name, grad, {**kept, **ctx.call.keywords, **ctx.terms, "gradient_dtypes": dtypes})


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Any:
        kept, originals = dict(zip(call.names, tensors, strict=True)), {}
        for name, dtype in call.inner_casts:
            originals[name], kept[name] = kept[name], cast_weight(kept[name], dtype)
        result, activation = call.run(kept), call.keywords["activation"]
        if activation and not follows_from_result(activation, result):
            ctx.terms = {}
        else:
            ctx.terms = {name: Term.of(kept.pop(name)) for name in TERMS if name in kept}
            if activation:
                kept["result"] = result
        ctx.call, ctx.kept, ctx.originals = call, tuple(kept), originals
        ctx.save_for_backward(*kept.values())
        return result

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        saved, call = ctx.saved_tensors, ctx.call
        kept, keywords, is_recorded = dict(zip(ctx.kept, saved, strict=True)), call.keywords, torch.is_grad_enabled()
        for name, original in ctx.originals.items() if is_recorded else ():
            # The saved values, with the original's place in the graph.
            kept[name] = kept[name] + (original - original.detach()).to(kept[name].dtype)
        if not (activation := keywords["activation"]):
            grad = widened(grad)
        elif "result" in kept:
            grad = from_result(activation, grad, kept["result"])
        else:
            grad = from_input(activation, grad, call.before_activation(kept, grad.dtype))

        replay = None if is_recorded or is_traced() else call.replays_of(grad, saved)
        found: list[Any] = [None]
        for name, is_needed in zip(call.names, ctx.needs_input_grad[1:], strict=True):
            if is_needed and replay and name not in TERMS:
                own_rows = kept[name].shape[0] if "kmap" in keywords else None
                found.append(replay.result(name, own_rows, _by_rule, ctx, name, grad, kept))
            else:
                found.append(_by_rule(ctx, name, grad, kept) if is_needed else None)
        if ctx.originals:
            forget_casts()
        if not (is_traced() or _keeps_graph()):  # a map and a weight go with the saved tensors
            ctx.call = ctx.originals = None
        return tuple(found)


record = super(torch.autograd.Function, _Call).apply
"""`_Call.apply` without its tests for functorch, whose tensors have no signature."""


class _Scatter(torch.autograd.Function):
    """A gather_gemm that changes `out` in place. That is its first tensor, as torch requires of a view."""

    @staticmethod
    def forward(ctx: Any, call: Call, out: Any, *tensors: Any) -> Any:
        kept = dict(zip(call.names, tensors, strict=True))
        call.run({"out": out, **kept})
        terms = {name: Term.of(kept.pop(name)) for name in TERMS if name in kept and not call.keywords["activation"]}
        ctx.call, ctx.terms, ctx.kept = call, terms, tuple(kept)
        ctx.save_for_backward(*kept.values())
        ctx.mark_dirty(out)
        return out

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        names = "out", *ctx.call.names
        call = dict(zip(ctx.kept, ctx.saved_tensors, strict=True), **ctx.call.keywords, **ctx.terms)
        needed = [name for name, is_needed in zip(names, ctx.needs_input_grad[1:], strict=True) if is_needed]
        return None, *map(of_scatter(needed, grad, call).get, names)


class _List(torch.autograd.Function):
    """A grouped_gemm of lists. Its tensors are one list after another."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Any:
        kept, activation = _lists(call.names, tensors), call.keywords["activation"]
        ctx.sharers = {name: _sharers(column) for name, column in kept.items()}
        results, ctx.terms = call.run(kept), {}
        if not activation or all(follows_from_result(activation, result) for result in results):
            ctx.terms = {
                name: [x if x is None else Term.of(x) for x in kept.pop(name)] for name in TERMS if name in kept
            }
            if activation:
                kept["result"] = results
        ctx.call, ctx.kept = call, tuple(kept)
        ctx.save_for_backward(*(tensor for column in kept.values() for tensor in column))
        return tuple(results)

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        call, kept = ctx.call, _lists(ctx.kept, ctx.saved_tensors)
        if not (activation := call.keywords["activation"]):
            before = list(map(widened, grads))
        elif "result" in kept:
            before = list(map(functools.partial(from_result, activation), grads, kept["result"]))
        else:
            inputs = call.before_activation(kept, grads[0].dtype)
            before = list(map(functools.partial(from_input, activation), grads, inputs))
        columns = {**kept, **ctx.terms}
        given = (zip(columns, member, strict=True) for member in zip(*columns.values(), strict=True))
        calls = [{name: array for name, array in member if array is not None} | call.keywords for member in given]
        members, found = list(zip(before, calls, strict=True)), list[Any]()
        for name, needed in _lists(call.names, ctx.needs_input_grad[1:]).items():
            found += _of_column(name, members, [sharers for sharers in ctx.sharers[name] if needed[sharers[0]]])
        return None, *found


def _sharers(column: Sequence[Any]) -> list[list[int]]:
    """For each distinct tensor of a list, the members that have it."""
    members = collections.defaultdict(list)
    for index, tensor in enumerate(column):
        members[id(tensor)].append(index)
    return list(members.values())


def _of_column(name: str, members: Sequence[tuple[torch.Tensor, Arguments]], wanted: list[list[int]]) -> list[Any]:
    """The gradients of one list. That of a shared tensor is added up here, since autograd would round every term."""
    chosen = []
    for sharers in wanted:
        for grad, call in map(members.__getitem__, sharers):
            wider = {"gradient_dtypes": {name: wide_dtype(call[name].dtype)}} if len(sharers) > 1 else {}
            chosen.append((grad, call | wider))
    terms, found = iter(of_members(name, chosen)), list[Any]([None] * len(members))
    for first, *others in wanted:
        found[first] = next(terms)
        for _ in others:
            found[first] = (total := found[first]).to(wide_dtype(total.dtype)) + next(terms)
    return found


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
        return host_tensor(array, "an argument")

    columns = {name: list(map(as_tensor, own if type(own) is list else [own])) for name, own in arrays.items()}
    tensors = [tensor for column in columns.values() for tensor in column if tensor is not None]
    if device := next((tensor.device for tensor in tensors if tensor.is_cuda), None):
        for name in columns.keys() - {"out", "offsets"}:  # offsets are checked only while they are on the host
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
    return _Scatter.apply(Call(function, keywords, tuple(arrays)), out, *arrays.values())


def differentiated(function: Callable[..., Any], arrays: Arguments, keywords: Arguments, casts: InnerCasts) -> Any:
    if function not in RULES:
        raise ValueError(
            f"an argument requires grad, and {function.__name__} is not differentiable; call it under torch.no_grad()"
        )
    if not all(isinstance(array, torch.Tensor) and array.is_cuda for array in arrays.values()):
        arrays = _on_one_device(arrays)
    if "out" in arrays:
        return _scattered(function, arrays, keywords)
    call = Call(function, keywords, tuple(arrays), casts)
    if type(arrays.get("a")) is list:
        return list(_List.apply(call, *(tensor for column in arrays.values() for tensor in column)))
    return _Call.apply(call, *arrays.values())
