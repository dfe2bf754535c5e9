"""Puts a call into torch's autograd graph, whose backward pass runs the op's gradient rules."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...dispatch.bound_gradients import BoundGradients
from ...dispatch.op import Arguments, Op
from ...frontends.registry import is_traced
from ...frontends.to_device import to_device
from ...frontends.torch import host_tensor
from ...ops.gradients import BiasSpec, in_wide_dtype, wide_dtype, without_activation, without_float8
from .activations import follows_from_result, from_input, from_result
from .array_library import xp
from .casts import InnerCasts, cast_weight, forget_casts

_is_autocasting = torch._C._is_any_autocast_enabled
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class ForwardCall(NamedTuple):
    """A differentiated call, without its tensors."""

    op: Op
    keywords: Arguments
    names: tuple[str, ...]
    """Of its tensors."""

    def compute(self, tensors: Arguments) -> Any:
        return self.op.function(**tensors, **self.keywords)

    def before_activation(self, tensors: Arguments, result_dtype: torch.dtype) -> Any:
        return self.op.function(**tensors, **without_activation(xp, self.keywords, result_dtype))


class BackwardPlan:
    """What a call with one result saves, and how its gradients follow. Calls with one key and scalars share it.

    `tensors` are those of the call, of which the forward pass cast the `originals` itself. The keywords lack the map.
    """

    def __init__(self, call: ForwardCall, tensors: Arguments, originals: Arguments, result: torch.Tensor) -> None:
        self.call, self.activation = call, call.keywords.get("activation") or ""
        self.saves_result = bool(self.activation and follows_from_result(self.activation, result))
        unsaved = call.op.biases if self.saves_result or not self.activation else ()
        self.saved_names = [name for name in call.names if name not in unsaved]
        self.saved_slots = list(map(call.op.arrays.index, self.saved_names))
        dtypes = {name: original.dtype for name, original in originals.items()}
        biases = {name: _spec_of(tensors[name]) for name in unsaved if name in tensors}
        self._fixed_arguments = {**call.keywords, **biases, "gradient_dtypes": dtypes}
        counts = list(map(call.op.mapped_rows.get, ("out", *self.saved_names)))
        self.bound_gradients = BoundGradients(call.names, counts)

    def by_rule(self, grad: torch.Tensor, saved: Sequence[torch.Tensor], kmap: Any, name: str) -> torch.Tensor:
        arguments = dict(zip(self.saved_names, saved, strict=True), **self._fixed_arguments, kmap=kmap)
        assert self.call.op.gradient
        return self.call.op.gradient(xp, name, grad, arguments)

    def before_activation(self, grad: torch.Tensor, saved: Sequence[torch.Tensor], kmap: Any) -> torch.Tensor:
        """The gradient for the activation's input, which is computed again."""
        arguments = dict(zip(self.saved_names, saved, strict=True), **({} if kmap is None else {"kmap": kmap}))
        return from_input(self.activation, grad, self.call.before_activation(arguments, grad.dtype))


def _without_autocast(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a backward pass inside an autocast block, which would round what the rules keep wide."""

    @functools.wraps(backward)
    def guarded(*arguments: Any) -> Any:
        if not _is_autocasting():
            return backward(*arguments)
        with torch._C._DisableAutocast():
            return backward(*arguments)

    return guarded


def _spec_of(bias: torch.Tensor | None) -> BiasSpec | None:
    return None if bias is None else BiasSpec(bias.shape, bias.dtype)


class _OneResult(torch.autograd.Function):
    """A call with one new result, whose `casts` are the operands that it casts itself."""

    @staticmethod
    def forward(ctx: Any, given: tuple[ForwardCall, InnerCasts], *tensors: Any) -> Any:
        call, casts = given
        named, originals = dict(zip(call.names, tensors, strict=True)), {}
        for name, dtype in casts:
            originals[name], named[name] = named[name], cast_weight(named[name], dtype)
        result, keywords = call.compute(named), dict(call.keywords)
        kmap = keywords.pop("kmap", None)
        plan = BackwardPlan(call._replace(keywords=keywords), named, originals, result)
        return _Computed.forward(ctx, (plan, kmap, originals, result, map(named.get, plan.saved_names)))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        if _is_autocasting():  # it would round what the rules keep wide
            with torch._C._DisableAutocast():
                return _OneResult.backward(ctx, grad)
        saved = ctx.saved_tensors
        plan, kmap, originals = ctx.call
        if plan.saves_result:
            *saved, result = saved
        if is_recorded := torch.is_grad_enabled():
            saved = [_in_place_of(own, originals.get(name)) for name, own in zip(plan.saved_names, saved, strict=True)]
        if plan.saves_result:
            grad = from_result(plan.activation, grad, result)
        elif plan.activation:
            grad = plan.before_activation(grad, saved, kmap)
        elif grad.itemsize == 1:
            grad = without_float8(xp, grad)

        by_rule, are_needed = functools.partial(plan.by_rule, grad, saved, kmap), ctx.needs_input_grad[1:]
        if (is_being_traced := is_traced()) or is_recorded:
            found = [
                by_rule(name) if needed else None for name, needed in zip(plan.call.names, are_needed, strict=True)
            ]
        else:
            found = plan.bound_gradients.run((grad, *saved), are_needed, kmap, by_rule)
        if originals:
            forget_casts()
        if not (is_being_traced or _keeps_graph()):  # a map and a weight go with the saved tensors
            ctx.call = None
        return None, *found


def _in_place_of(saved: torch.Tensor, original: torch.Tensor | None) -> torch.Tensor:
    """The values of a saved cast, with its original's place in the graph."""
    return saved if original is None else saved + (original - original.detach()).to(saved.dtype)


class _Computed(_OneResult):
    """A call with one new result, which a bound call has computed already."""

    @staticmethod
    def forward(ctx: Any, computed: tuple[Any, ...], *tensors: Any) -> Any:
        plan, kmap, originals, result, saved = computed
        ctx.call = plan, kmap, originals
        ctx.save_for_backward(*saved, *(result,) * plan.saves_result)
        return result


record = super(torch.autograd.Function, _Computed).apply
"""`_Computed.apply` without its tests for functorch, whose tensors have no signature."""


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
    call = ForwardCall(op, keywords, tuple(arrays))
    if type(arrays.get(op.operands[0])) is list:
        return list(_Lists.apply(call, *(tensor for column in arrays.values() for tensor in column)))
    return _OneResult.apply((call, casts), *arrays.values())
