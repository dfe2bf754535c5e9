"""JAX as the `ArrayLibrary` of the gradient rules of products and dense convolutions. See ops/gradients.py."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import numpy as jnp
from jax.scipy import special

from ...dispatch.op import Arguments
from ...ops.gradients import Array, wide_dtype

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "leaky_relu": lambda x: jnp.where(x > 0, x, 0.01 * x),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}


class _Jax:
    float32, bfloat16 = jnp.dtype("float32"), jnp.dtype("bfloat16")
    promote_types, where = staticmethod(jnp.promote_types), staticmethod(jnp.where)
    moveaxis, broadcast_to = staticmethod(jnp.moveaxis), staticmethod(jnp.broadcast_to)

    def is_complex(self, dtype: Any) -> bool:
        return dtype.kind == "c"

    def astype(self, x: Array, dtype: Any) -> Array:
        return x.astype(dtype)

    def zeros(self, shape: Sequence[int], dtype: Any, like: Array) -> Array:
        return jnp.zeros(shape, dtype)

    def arange(self, count: int, like: Array) -> Array:
        return jnp.arange(count)

    def sum(self, x: Array, axes: Sequence[int], dtype: Any) -> Array:
        dtype = x.dtype if dtype is None else dtype
        return x.sum(tuple(axes), wide_dtype(xp, x.dtype, dtype)).astype(dtype)

    def pad(self, x: Array, after: Sequence[int]) -> Array:
        return jnp.pad(x, [(0, count) for count in after])

    def is_column_major(self, x: Array) -> bool:
        return False

    def activation_gradient(self, activation: str, grad: Array, x: Array) -> Array:
        wide = wide_dtype(xp, grad.dtype)
        x = x.clip(-65504, 65504) if x.dtype == jnp.float16 else x  # a sum beyond its range would give NaN
        return jax.vjp(_ACTIVATIONS[activation], x.astype(wide))[1](grad.astype(wide))[0].astype(grad.dtype)

    concatenate, take_along_axis = staticmethod(jnp.concatenate), staticmethod(jnp.take_along_axis)
    scan = staticmethod(jax.lax.scan)

    def dtype(self, name: str) -> Any:
        return jax.dtypes.canonicalize_dtype(name)

    def full(self, value: float, dtype: Any, like: Array) -> Array:
        return jnp.asarray(value, dtype)

    def operation(self, name: str) -> Callable[..., Array]:
        return jax.lax.complex if name == "complex" else getattr(jnp, name, None) or getattr(special, name)

    def reduced(self, kind: str, x: Array, axis: int) -> Array:
        return self.operation(kind)(x, axis)

    def vjp(self, function: Callable[[Arguments], Array], arrays: Arguments, grad: Array) -> Arguments:
        result, pullback = jax.vjp(function, arrays)
        return pullback((grad if self.is_complex(result.dtype) else grad.real).astype(result.dtype))[0]


xp: Any = _Jax()
