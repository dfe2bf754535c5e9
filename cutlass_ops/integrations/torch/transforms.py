"""The node for torch.func's transforms, for forward-mode differentiation, and for calls with `epilogue` or `reduce`."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ...dispatch.op import Arguments, Op
from ...ops.epilogues.fused_op import FusedOp
from ...ops.epilogues.gradients import gradients
from ...ops.gradients import wide_dtype, without_activation, without_float8
from .activations import from_input
from .array_library import xp
from .autograd import ForwardCall, without_autocast


def is_transformed(tensors: Any) -> bool:
    # The function that `torch.func.vjp` returns runs after its transform has ended, on tensors that are still wrapped.
    if torch._C._are_functorch_transforms_active() or any(map(torch._C._functorch.is_gradtrackingtensor, tensors)):
        return True
    return forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(own).tangent is not None for own in tensors)


@dataclass(frozen=True)
class _Opaque:
    """torch.func would take a tuple apart."""

    call: ForwardCall


def _tangent(call: ForwardCall, tensors: Arguments, tangents: Arguments, dtype: torch.dtype) -> Tensor:
    """Before its activation, a result is linear in each operand and scale, and in its addends together."""
    op, wide = call.op, wide_dtype(xp, dtype)
    keywords = without_activation(xp, call.keywords, dtype) | {"out_dtype": wide}
    factors = {name: own for name, own in tensors.items() if name not in op.biases}
    addends = {name: own for name, own in tangents.items() if name in op.biases}
    first = op.operands[0]
    changes = [{name: own} for name, own in tangents.items() if name in factors]
    changes = changes or [{first: torch.zeros_like(tensors[first])}]
    changes[0] |= addends
    terms = [op.function(**factors | change, **keywords) for change in changes]
    return sum(terms[1:], terms[0])


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(given: _Opaque, *tensors: Tensor) -> Tensor:
        return given.call.compute(dict(zip(given.call.names, tensors, strict=True)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        given, *tensors = inputs
        ctx.call, ctx.dtype = given.call, output.dtype
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def _through_activation(ctx: Any, tensors: Arguments, change: Tensor) -> Tensor:
        if not (activation := ctx.call.keywords.get("activation")):
            return without_float8(xp, change)
        return from_input(activation, change, ctx.call.before_activation(tensors, ctx.dtype).to(change.dtype))

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        call, tensors = ctx.call, dict(zip(ctx.call.names, ctx.saved_tensors, strict=True))
        if grad is None:
            return (None,) * (1 + len(tensors))
        grad, arguments = _Transformable._through_activation(ctx, tensors, grad), tensors | call.keywords
        needs = zip(call.names, ctx.needs_input_grad[1:], strict=True)
        return None, *(call.op.gradient(xp, name, grad, arguments) if is_needed else None for name, is_needed in needs)

    @staticmethod
    @without_autocast
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> Tensor:
        call, tensors = ctx.call, dict(zip(ctx.call.names, ctx.saved_tensors, strict=True))
        if not call.op.operands:
            raise NotImplementedError(f"{call.op.function.__name__} has no forward-mode derivative")
        tangents = {name: own for name, own in zip(call.names, given, strict=True) if own is not None}
        tangent = _tangent(call, tensors, tangents, ctx.dtype)
        return _Transformable._through_activation(ctx, tensors, tangent).to(ctx.dtype)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], given: _Opaque, *tensors: Tensor) -> tuple[Tensor, int]:
        call, size = given.call, info.batch_size
        axes = {name: axis for name, axis in zip(call.names, in_dims[1:], strict=True) if axis is not None}
        named = zip(call.names, tensors, strict=True)
        arrays = {name: own.movedim(axes[name], 0) if name in axes else own for name, own in named}
        rule = call.op.vectorised
        if rule and (result := rule(xp, call.op.function, arrays, call.keywords, axes, size)) is not NotImplemented:
            return result, 0
        return torch.stack([call.compute(arrays | {name: arrays[name][i] for name in axes}) for i in range(size)]), 0


class _Fused(_Transformable):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        given, *tensors = inputs
        ctx.call = given.call
        ctx.save_for_backward(*tensors, *(output[1:] if isinstance(output, tuple) else ()))

    @staticmethod
    @without_autocast
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> Any:
        (op, keywords, names), saved = ctx.call, ctx.saved_tensors
        needed = list(itertools.compress(names, ctx.needs_input_grad[1:]))
        found = gradients(xp, op, dict(zip(names, saved, strict=False)), keywords, needed, grad, *saved[len(names) :])
        return None, *map(found.get, names)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Tensor:
        raise NotImplementedError("a call with epilogue= or reduce= has no forward-mode derivative; use reverse mode")


def transformed(op: Op, arrays: Arguments, keywords: Arguments) -> Any:
    node = _Fused if isinstance(op, FusedOp) else _Transformable
    if not (op.gradient or node is _Fused) or "out" in arrays or any(type(own) is list for own in arrays.values()):
        raise ValueError(
            f"torch.func and forward-mode differentiation cannot take this call of {op.function.__name__}, since it "
            "writes to an argument or takes lists"
        )
    if any(map(torch._is_functional_tensor, arrays.values())):
        raise TypeError(f"torch.func.functionalize cannot take {op.function.__name__}; use torch.export or make_fx")
    return node.apply(_Opaque(ForwardCall(op, keywords, tuple(arrays))), *arrays.values())
