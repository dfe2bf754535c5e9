"""Puts a call into torch's autograd graph, whose backward pass runs the op's gradient rules."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...dispatch.bound_gradients import BackwardPass, BoundGradients
from ...dispatch.op import Arguments, Op
from ...frontends.registry import is_traced
from ...frontends.to_device import to_device
from ...frontends.torch import host_tensor
from ...ops.gradients import BiasSpec, in_wide_dtype, wide_dtype, without_activation, without_float8
from .activations import follows_from_result, from_input, from_result
from .array_library import xp
from .casts import InnerCasts, cast_weight, forget_casts

_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class ForwardCall(NamedTuple):
    """What a node of the graph keeps of its call, apart from the saved tensors."""

    op: Op
    keywords: Arguments
    names: tuple[str, ...]
    """Of its tensors."""
    inner_casts: InnerCasts = ()
    bound_gradients: BoundGradients | None = None

    def compute(self, tensors: Arguments) -> Any:
        return self.op.function(**tensors, **self.keywords)

    def before_activation(self, tensors: Arguments, result_dtype: torch.dtype) -> Any:
        return self.op.function(**tensors, **without_activation(xp, self.keywords, result_dtype))

    def backward_pass(self, grad: torch.Tensor, saved: Arguments) -> BackwardPass | None:
        if not self.bound_gradients or is_traced():
            return None
        keywords, rows = self.keywords, self.op.mapped_rows
        # The gradients' dtypes depend on which operands the call cast itself.
        facts = keywords.get("alpha"), keywords.get("beta"), self.inner_casts
        counts = list(map(rows.get, ("out", *saved))) if rows else ()
        return self.bound_gradients.backward_pass((grad, *saved.values()), facts, keywords.get("kmap"), counts)


def _without_autocast(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a backward pass inside an autocast block, which would round what the rules keep wide."""

    @functools.wraps(backward)
    def guarded(*arguments: Any) -> Any:
        if not torch._C._is_any_autocast_enabled():
            return backward(*arguments)
        with torch._C._DisableAutocast():
            return backward(*arguments)

    return guarded


def _spec_of(bias: torch.Tensor | None) -> BiasSpec | None:
    return None if bias is None else BiasSpec(bias.shape, bias.dtype)


def _by_rule(ctx: Any, grad: torch.Tensor, saved: Arguments, name: str) -> torch.Tensor:
    dtypes = {own: original.dtype for own, original in ctx.originals.items()}
    return ctx.call.op.gradient(xp, name, grad, {**saved, **ctx.call.keywords, **ctx.biases, "gradient_dtypes": dtypes})


class _OneResult(torch.autograd.Function):
    """A call with one new result. `compute` gives that, from the tensors by name."""

    @staticmethod
    def forward(ctx: Any, call: ForwardCall, compute: Callable[[Arguments], Any], *tensors: Any) -> Any:
        saved, originals, biases = dict(zip(call.names, tensors, strict=True)), {}, {}
        for name, dtype in call.inner_casts:
            originals[name], saved[name] = saved[name], cast_weight(saved[name], dtype)
        result, activation = compute(saved), call.keywords.get("activation")
        if not activation or follows_from_result(activation, result):
            for name in call.op.biases:
                if name in saved:
                    biases[name] = _spec_of(saved.pop(name))
            if activation:
                saved["out"] = result
        ctx.call, ctx.saved_names, ctx.originals, ctx.biases = call, tuple(saved), originals, biases
        ctx.save_for_backward(*saved.values())
        return result

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        saved, call = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True)), ctx.call
        if is_recorded := torch.is_grad_enabled():
            for name, original in ctx.originals.items():
                # The saved values, with the original's place in the graph.
                saved[name] = saved[name] + (original - original.detach()).to(saved[name].dtype)
        if not (activation := call.keywords.get("activation")):
            grad = without_float8(xp, grad)
        elif "out" in saved:
            grad = from_result(activation, grad, saved.pop("out"))
        else:
            grad = from_input(activation, grad, call.before_activation(saved, grad.dtype))

        bound = None if is_recorded else call.backward_pass(grad, saved)
        by_rule = functools.partial(_by_rule, ctx, grad, saved)
        found: list[Any] = [None, None]
        for name, is_needed in zip(call.names, ctx.needs_input_grad[2:], strict=True):
            found.append((bound.gradient(name, by_rule) if bound else by_rule(name)) if is_needed else None)
        if ctx.originals:
            forget_casts()
        if not (is_traced() or _keeps_graph()):  # a map and a weight go with the saved tensors
            ctx.call = ctx.originals = None
        return tuple(found)


record = super(torch.autograd.Function, _OneResult).apply
"""`_OneResult.apply` without its tests for functorch, whose tensors have no signature."""


class _InPlace(torch.autograd.Function):
    """A call that changes `out` in place. That is its first tensor, as torch requires of a view."""

    @staticmethod
    def forward(ctx: Any, call: ForwardCall, out: Any, *tensors: Any) -> Any:
        saved = dict(zip(call.names, tensors, strict=True))
        call.compute({"out": out, **saved})
        unsaved = () if call.keywords.get("activation") else call.op.biases
        ctx.biases = {name: _spec_of(saved.pop(name)) for name in unsaved if name in saved}
        ctx.call, ctx.saved_names = call, tuple(saved)
        ctx.save_for_backward(*saved.values())
        ctx.mark_dirty(out)
        return out

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        names = "out", *ctx.call.names
        call = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True), **ctx.call.keywords, **ctx.biases)
        needed = [name for name, is_needed in zip(names, ctx.needs_input_grad[1:], strict=True) if is_needed]
        return None, *map(ctx.call.op.in_place_gradient(xp, needed, grad, call).get, names)


class _Lists(torch.autograd.Function):
    """A call on lists. Its tensors are one list after another."""

    @staticmethod
    def forward(ctx: Any, call: ForwardCall, *tensors: Any) -> Any:
        saved, activation = _lists(call.names, tensors), call.keywords["activation"]
        ctx.sharers = {name: _sharers(column) for name, column in saved.items()}
        results, ctx.biases = call.compute(saved), {}
        if not activation or all(follows_from_result(activation, result) for result in results):
            ctx.biases = {name: list(map(_spec_of, saved.pop(name))) for name in call.op.biases if name in saved}
            if activation:
                saved["out"] = results
        ctx.call, ctx.saved_names = call, tuple(saved)
        ctx.save_for_backward(*(tensor for column in saved.values() for tensor in column))
        return tuple(results)

    @staticmethod
    @_without_autocast
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        call, saved = ctx.call, _lists(ctx.saved_names, ctx.saved_tensors)
        if not (activation := call.keywords["activation"]):
            before = [without_float8(xp, grad) for grad in grads]
        elif "out" in saved:
            before = list(map(functools.partial(from_result, activation), grads, saved.pop("out")))
        else:
            inputs = call.before_activation(saved, grads[0].dtype)
            before = list(map(functools.partial(from_input, activation), grads, inputs))
        columns = {**saved, **ctx.biases}
        given = (zip(columns, member, strict=True) for member in zip(*columns.values(), strict=True))
        calls = [{name: array for name, array in member if array is not None} | call.keywords for member in given]
        members, found = list(zip(before, calls, strict=True)), list[Any]()
        for name, needed in _lists(call.names, ctx.needs_input_grad[1:]).items():
            wanted = [sharers for sharers in ctx.sharers[name] if needed[sharers[0]]]
            found += _of_column(call.op.list_gradient, name, members, wanted)
        return None, *found


def _sharers(column: Sequence[Any]) -> list[list[int]]:
    """For each distinct tensor of a list, the members that have it."""
    members = collections.defaultdict(list)
    for index, tensor in enumerate(column):
        members[id(tensor)].append(index)
    return list(members.values())


def _of_column(
    rule: Callable[..., list[Any]],
    name: str,
    members: Sequence[tuple[torch.Tensor, Arguments]],
    wanted: list[list[int]],
) -> list[Any]:
    """The gradients of one list. That of a shared tensor is added up here, since autograd would round every term."""
    chosen = []
    for sharers in wanted:
        for grad, call in map(members.__getitem__, sharers):
            wider = {"gradient_dtypes": {name: wide_dtype(xp, call[name].dtype)}} if len(sharers) > 1 else {}
            chosen.append((grad, call | wider))
    terms, found = iter(rule(xp, name, chosen)), list[Any]([None] * len(members))
    for first, *others in wanted:
        found[first] = next(terms)
        for _ in others:
            found[first] = in_wide_dtype(xp, found[first]) + next(terms)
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


def _in_place(op: Op, arrays: Arguments, keywords: Arguments) -> torch.Tensor:
    out = arrays.pop("out")
    if not (op.in_place_gradient and ("out_rows" in arrays or keywords.get("accumulate"))):
        raise ValueError(
            f"an argument requires grad, and {op.function.__name__} with out= is not differentiable; leave out= out"
        )
    if (out if out._base is None else out._base).is_leaf and out.requires_grad:
        raise ValueError("out is a leaf that requires grad, which cannot be changed in place; pass out.clone()")
    return _InPlace.apply(ForwardCall(op, keywords, tuple(arrays)), out, *arrays.values())


def differentiated(op: Op, arrays: Arguments, keywords: Arguments, casts: InnerCasts) -> Any:
    """Makes a call as a node of the graph."""
    if not op.gradient:
        raise ValueError(
            f"an argument requires grad, and {op.function.__name__} is not differentiable; "
            "call it under torch.no_grad()"
        )
    if not all(isinstance(array, torch.Tensor) and array.is_cuda for array in arrays.values()):
        arrays = _on_one_device(arrays)
    if "out" in arrays:
        return _in_place(op, arrays, keywords)
    call = ForwardCall(op, keywords, tuple(arrays), casts)
    if type(arrays.get(op.operands[0])) is list:
        return list(_Lists.apply(call, *(tensor for column in arrays.values() for tensor in column)))
    return _OneResult.apply(call, call.compute, *arrays.values())
