"""Takes over the calls on JAX's tracers, and gives them the ops' own rules for gradients and for `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import numpy as jnp

from ...dispatch.call import Call
from ...ops.epilogues.fused_op import FusedOp
from ...ops.epilogues.gradients import gradients
from ...ops.gradients import Array, without_activation, without_float8
from .array_library import xp
from .primitive import TracedCall, primitive

_KEEP_THE_SIGN = "relu", "leaky_relu"
"""The activations whose result can stand for their input, in their derivative."""


def _vectorised(call: TracedCall, size: int, are_mapped: Sequence[bool], *arrays: Array) -> tuple[Any, Any]:
    named = dict(zip(call.names, arrays, strict=True))
    mapped = {name: named[name] for name, is_mapped in zip(call.names, are_mapped, strict=True) if is_mapped}
    assert call.op.vectorised
    result = call.op.vectorised(xp, call.op.function, named, call.keywords, mapped, size)
    if result is NotImplemented:
        result = jax.lax.map(lambda own: call.on(list((named | own).values())), mapped)
    return result, jax.tree.map(lambda _: True, result)


def _gradients(call: TracedCall, saved: tuple[Sequence[Array], Array], grad: Array) -> tuple[Array | None, ...]:
    """The rules follow torch, whose complex gradients are the conjugates of JAX's. XLA drops those that go unused."""
    (arrays, result), keywords = saved, call.keywords
    named, grad = dict(zip(call.names, arrays, strict=True)), without_float8(xp, grad).conj()
    if activation := keywords.get("activation"):
        if activation not in _KEEP_THE_SIGN or result.dtype.itemsize == 1:
            result = call.op.function(**named, **without_activation(xp, keywords, result.dtype))
        grad = xp.activation_gradient(activation, grad, result)
    assert call.op.gradient
    return tuple(
        call.op.gradient(xp, name, grad, named | keywords).conj().astype(own.dtype).reshape(own.shape)
        if jnp.issubdtype(own.dtype, jnp.inexact)
        else None
        for name, own in named.items()
    )


def _fused_gradients(call: TracedCall, saved: tuple[Sequence[Array], Any], grad: Any) -> tuple[Array | None, ...]:
    (arrays, result), found = saved, {}
    named = dict(zip(call.names, arrays, strict=True))
    grad, indices = (grad[0], result[1]) if isinstance(result, tuple) else (grad, None)
    assert isinstance(call.op, FusedOp)
    if grad.dtype != jax.dtypes.float0:  # as that of indices is
        names = [name for name, own in named.items() if jnp.issubdtype(own.dtype, jnp.inexact)]
        found = gradients(xp, call.op, named, call.keywords, names, grad, indices)
    return tuple(found[name].astype(own.dtype) if name in found else None for name, own in named.items())


def _bound(call: TracedCall, *arrays: Array) -> Any:
    results = primitive.bind(*arrays, call=call)
    return tuple(results) if call.op.listed_outputs else results[0]


@functools.lru_cache(1024)
def _function(call: TracedCall) -> Callable[..., Array]:
    vectorisable = jax.custom_batching.custom_vmap(lambda *arrays: _bound(call, *arrays))
    vectorisable.def_vmap(functools.partial(_vectorised, call))
    differentiable = jax.custom_vjp(lambda *arrays: vectorisable(*arrays))

    def forward(*arrays: Array) -> tuple[Array, Any]:
        result = differentiable(*arrays)
        return result, (arrays, result if call.keywords.get("activation") or call.op.listed_outputs else None)

    differentiable.defvjp(
        forward, functools.partial(_fused_gradients if isinstance(call.op, FusedOp) else _gradients, call)
    )
    return differentiable


def _as_jax(name: str, array: Any) -> Array:
    if not isinstance(array, jax.Array) and type(array).__module__ != "numpy":
        raise TypeError(f"{name} is a {type(array).__name__}, beside JAX's tracers; pass a JAX or numpy array")
    return jnp.asarray(array)


def take_over(call: Call) -> tuple[Array, None] | None:
    """The dispatch hook for JAX's arrays."""
    if not any(isinstance(own, jax.core.Tracer) for own in call.arrays):
        return None
    op, arrays, keywords = call.op, call.array_arguments(), call.keywords()
    if not op.vectorised:
        raise TypeError(
            f"{op.function.__name__} cannot take JAX's tracers, as products and dense convolutions can; "
            "call it outside jax.jit, jax.grad and jax.vmap"
        )
    if "out" in arrays or keywords.pop("stream") is not None:
        raise ValueError("out and stream cannot be given with JAX's tracers, since XLA owns the memory and the stream")
    traced = TracedCall(op, tuple(arrays), tuple((name, type(own), own) for name, own in keywords.items()))
    return _function(traced)(*(_as_jax(name, own) for name, own in arrays.items())), None
