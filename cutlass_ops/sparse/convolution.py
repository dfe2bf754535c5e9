"""Sparse convolution and its gradients."""

import functools
from collections.abc import Callable
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import Arguments, Op, register
from ..ops import gemm, gradients
from ..ops.gradients import Array, ArrayLibrary
from ..ops.scalars import classified
from ..problems.convolution import Role
from ..tuning.hints import Hint
from . import lowering
from .kernel_map import KernelMap


def _call(op: Op, usual_hint: Hint, arrays: tuple[Any, ...], kmap: Any, keywords: tuple[Any, ...]) -> Any:
    if not isinstance(kmap, KernelMap):
        raise TypeError(f"kmap is of type {type(kmap).__name__}; pass what cutlass_ops.sparse.build_map returns")
    first, second, c, bias, out = arrays
    alpha, beta, activation, out_dtype, precision, hint, tile, split_k, stream = keywords
    scalars, reads_c, kind = classified(alpha, beta, c)
    options = activation, out_dtype, precision, usual_hint if hint is None else hint, tile, split_k, reads_c, kind
    links = (kmap._backward if op is _GRAD_INPUT else kmap._forward).links
    return dispatcher.call(op, (first, second, c, bias, links, out), options, scalars, stream, kmap)


def conv(
    features: Any,
    weight: Any,
    kmap: KernelMap,
    bias: Any = None,
    *,
    c: Any = None,
    alpha: float = 1,
    beta: float = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    stream: Any = None,
) -> Any:
    """activation(alpha * convolution + beta * c + bias) at the map's outputs.

    Args:
        features: [N, C_in], with a row for each of the map's inputs, in float16, bfloat16, float32 or float64.
        weight: [C_out, *kernel_size, C_in].
        kmap: from `build_map`.
        bias: one number for each output channel.
        c, alpha, beta, activation, out, out_dtype, precision, hint, tile, stream: as for `gemm`.
        split_k: into how many groups, up to 3, the taps are split. Each has the rows in an order of its own.

    Returns:
        `out`, or a new array [len(kmap.out_coords), C_out].
    """
    keywords = alpha, beta, activation, out_dtype, precision, hint, tile, split_k, stream
    return _call(_FORWARD, Hint.FORWARD, (features, weight, c, bias, out), kmap, keywords)


def conv_grad_input(
    weight: Any,
    grad_out: Any,
    kmap: KernelMap,
    *,
    c: Any = None,
    alpha: float = 1,
    beta: float = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    stream: Any = None,
) -> Any:
    """The gradient for the features of `conv` with this map, given the gradient for its result."""
    keywords = alpha, beta, activation, out_dtype, precision, hint, tile, split_k, stream
    return _call(_GRAD_INPUT, Hint.BACKWARD_INPUT, (weight, grad_out, c, None, out), kmap, keywords)


def conv_grad_weight(
    features: Any,
    grad_out: Any,
    kmap: KernelMap,
    *,
    c: Any = None,
    alpha: float = 1,
    beta: float = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    stream: Any = None,
) -> Any:
    """The gradient for the weight of `conv` with this map, given the gradient for its result."""
    keywords = alpha, beta, activation, out_dtype, precision, hint, tile, split_k, stream
    return _call(_GRAD_WEIGHT, Hint.BACKWARD_WEIGHT, (features, grad_out, c, None, out), kmap, keywords)


def _gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    """The gradient rule of all three functions. The array that a call lacks is the one that it computed."""
    if name in ("c", "bias"):
        return gradients.bias_gradient(xp, name, grad, call)
    if xp.is_complex(grad.dtype):  # the operands are real, and get only its real part
        grad, call = gradients.times(xp, grad, gradients.conjugate(call["alpha"])).real, {**call, "alpha": 1}
    x, w, y = call.get("features", grad), call.get("weight", grad), call.get("grad_out", grad)
    keywords = gradients.operand_keywords(xp, name, grad, call)
    if name == "features":
        return conv_grad_input(w, y, call["kmap"], **keywords)
    if name == "weight":
        return conv_grad_weight(x, y, call["kmap"], **keywords)
    return conv(x, w, call["kmap"], **keywords)


def _op(function: Callable[..., Any], role: Role, **rows: str) -> Op:
    lower = functools.partial(lowering.lower, role)
    return register(Op(function, lowering.ARRAYS[role], lower, gemm.OPTIONS, gradient=_gradient, mapped_rows=rows))


_IN, _OUT = "in_count", "out_count"
_FORWARD = _op(conv, Role.FORWARD, features=_IN, c=_OUT, out=_OUT)
_GRAD_INPUT = _op(conv_grad_input, Role.GRAD_INPUT, grad_out=_OUT, c=_IN, out=_IN)
_GRAD_WEIGHT = _op(conv_grad_weight, Role.GRAD_WEIGHT, features=_IN, grad_out=_OUT)
