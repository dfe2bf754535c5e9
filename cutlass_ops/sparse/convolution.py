"""Sparse convolution and its gradients."""

import functools
from collections.abc import Callable
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.call_keys import Rows
from ..dispatch.op import Op
from ..ops.scalars import classified
from ..problems.convolution import Role
from ..tuning.hints import Hint
from . import lowering
from .kernel_map import KernelMap

_USUAL_HINTS = {
    Role.FORWARD: Hint.FORWARD,
    Role.GRAD_INPUT: Hint.BACKWARD_INPUT,
    Role.GRAD_WEIGHT: Hint.BACKWARD_WEIGHT,
}


def _call(role: Role, arrays: tuple[Any, ...], kmap: Any, options: tuple[Any, ...], *rest: Any) -> Any:
    """`arrays` are the two factors, c, bias and out."""
    if not isinstance(kmap, KernelMap):
        raise TypeError(f"kmap is of type {type(kmap).__name__}; pass what cutlass_ops.sparse.build_map returns")
    (*inputs, out), (hint, alpha, beta, stream) = arrays, rest
    alpha, beta, scalars = classified(alpha, beta, arrays[2])
    links, layout, flips = kmap._backward if role is Role.GRAD_INPUT else kmap._forward
    options = (*options, _USUAL_HINTS[role] if hint is None else hint, beta != 0, scalars)
    ins, outs = (kmap.in_count,), (kmap.out_count,)
    rows: Rows
    if role is Role.GRAD_WEIGHT:
        rows = ins, outs, (), (), (), ()
    else:
        rows = (ins, (), outs, (), (), outs) if role is Role.FORWARD else ((), outs, ins, (), (), ins)
    varying = (kmap.kernel_size, layout, flips, options), rows
    return dispatcher.call(_OPS[role], (*inputs, links, out), (kmap, *options), (alpha, beta), stream, varying)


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
        split_k: only the weight gradient is split, so any pin counts as 1.

    Returns:
        `out`, or a new array [len(kmap.out_coords), C_out].
    """
    options = activation, out_dtype, precision, tile, split_k
    return _call(Role.FORWARD, (features, weight, c, bias, out), kmap, options, hint, alpha, beta, stream)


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
    options = activation, out_dtype, precision, tile, split_k
    return _call(Role.GRAD_INPUT, (weight, grad_out, c, None, out), kmap, options, hint, alpha, beta, stream)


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
    options = activation, out_dtype, precision, tile, split_k
    return _call(Role.GRAD_WEIGHT, (features, grad_out, c, None, out), kmap, options, hint, alpha, beta, stream)


def _op(function: Callable[..., Any], role: Role) -> Op:
    keywords = "alpha", "beta", "kmap", *lowering.Options._fields[:-2]
    return Op(function, lowering.ARRAYS[role], functools.partial(lowering.lower, role), keywords, derived="links")


_OPS = {
    Role.FORWARD: _op(conv, Role.FORWARD),
    Role.GRAD_INPUT: _op(conv_grad_input, Role.GRAD_INPUT),
    Role.GRAD_WEIGHT: _op(conv_grad_weight, Role.GRAD_WEIGHT),
}
