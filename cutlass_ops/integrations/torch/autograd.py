"""The nodes that calls add to torch's autograd graph, whose backward passes run the ops' gradient rules."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ...dispatch.bound_gradients import BoundGradients
from ...dispatch.op import Arguments, Op
from ...frontends.registry import is_traced
from ...frontends.torch_modes import is_intercepted
from ...ops.gradients import BiasSpec, without_activation, without_float8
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
        biases = {name: bias_spec(tensors[name]) for name in unsaved if name in tensors}
        self._fixed_arguments = {**call.keywords, **biases, "gradient_dtypes": dtypes}
        counts = list(map(call.op.mapped_rows.get, ("out", *self.saved_names)))
        self.bound_gradients = BoundGradients(call.names, counts)

    def by_rule(self, grad: torch.Tensor, saved: Sequence[torch.Tensor], kmap: Any, name: str) -> torch.Tensor:
        arguments = dict(zip(self.saved_names, saved, strict=True), **self._fixed_arguments, kmap=kmap)
        assert self.call.op.gradient
        return self.call.op.gradient(xp, name, grad, arguments)

    def prefetch_kernels(self, result: torch.Tensor, saved: Sequence[Any], kmap: Any, names: Sequence[str]) -> None:
        """Starts to compile these gradients' kernels, if the cache seems cold. The result poses as its gradient."""
        from ...dispatch import stand_ins  # only now, which keeps importing the package quick

        if not stand_ins.is_worth_prefetching() or (result.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        with stand_ins.prefetching(), torch._C._DisableAutocast():
            for name in names:
                with contextlib.suppress(Exception):  # the backward pass raises it, if there is one
                    self.by_rule(without_float8(xp, result), saved, kmap, name)

    def before_activation(self, grad: torch.Tensor, saved: Sequence[torch.Tensor], kmap: Any) -> torch.Tensor:
        """The gradient for the activation's input, which is computed again."""
        arguments = dict(zip(self.saved_names, saved, strict=True), **({} if kmap is None else {"kmap": kmap}))
        return from_input(self.activation, grad, self.call.before_activation(arguments, grad.dtype))


def without_autocast(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a backward pass without autocast, which would round what the rules keep wide."""

    @functools.wraps(backward)
    def guarded(*arguments: Any) -> Any:
        if not _is_autocasting():
            return backward(*arguments)
        with torch._C._DisableAutocast():
            return backward(*arguments)

    return guarded


def bias_spec(bias: torch.Tensor | None) -> BiasSpec | None:
    return None if bias is None else BiasSpec(bias.shape, bias.dtype)


class OneResult(torch.autograd.Function):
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
        saved = list(map(named.get, plan.saved_names))
        if not is_traced() and type(result) is torch.Tensor and not is_intercepted():
            needed = itertools.compress(call.names, ctx.needs_input_grad[1:])
            plan.prefetch_kernels(result, saved, kmap, [name for name in needed if name in call.op.operands])
        return _Computed.forward(ctx, (plan, kmap, originals, result, saved))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        if _is_autocasting():  # as `without_autocast`, but with no frame on the warm path
            with torch._C._DisableAutocast():
                return OneResult.backward(ctx, grad)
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


class _Computed(OneResult):
    """A call with one new result, which a bound call has computed already."""

    @staticmethod
    def forward(ctx: Any, computed: tuple[Any, ...], *tensors: Any) -> Any:
        plan, kmap, originals, result, saved = computed
        ctx.call = plan, kmap, originals
        ctx.save_for_backward(*saved, *(result,) * plan.saves_result)
        return result


record = super(torch.autograd.Function, _Computed).apply
"""`_Computed.apply` without its tests for functorch, whose tensors have no signature."""


class InPlace(torch.autograd.Function):
    """A call that changes `out` in place. That is its first tensor, as torch requires of a view."""

    @staticmethod
    def forward(ctx: Any, call: ForwardCall, out: Any, *tensors: Any) -> Any:
        saved = dict(zip(call.names, tensors, strict=True))
        call.compute({"out": out, **saved})
        unsaved = () if call.keywords.get("activation") else call.op.biases
        ctx.biases = {name: bias_spec(saved.pop(name)) for name in unsaved if name in saved}
        ctx.call, ctx.saved_names = call, tuple(saved)
        ctx.save_for_backward(*saved.values())
        ctx.mark_dirty(out)
        return out

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        names = "out", *ctx.call.names
        call = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True), **ctx.call.keywords, **ctx.biases)
        needed = [name for name, is_needed in zip(names, ctx.needs_input_grad[1:], strict=True) if is_needed]
        return None, *map(ctx.call.op.in_place_gradient(xp, needed, grad, call).get, names)
