"""The gradients of gemm and grouped_gemm."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...op import Arguments
from ...ops.gemm import gemm
from ...ops.grouped_gemm import grouped_gemm
from ...tuning.hints import Hint
from .epilogue import (
    TERMS,
    conjugate,
    factor_keywords,
    like_factor,
    of_term,
    summed_to,
    wide_dtype,
    widened,
)

_SCALES = "scale_a", "scale_b"
_HINTS = {"a": Hint.BACKWARD_INPUT, "b": Hint.BACKWARD_WEIGHT}


def _as_matrices(grad: Tensor, call: Arguments) -> tuple[Tensor, Tensor, Tensor]:
    """a, b and the gradient, where a vector gains an axis."""
    a, b = call["a"], call["b"]
    if b.ndim == 1:
        b, grad = b[:, None], grad[..., None]
    if a.ndim == 1:
        a, grad = a[None], grad[..., None, :]
    return a, b, grad


def _scaled(grad: Tensor, scales: Arguments) -> Tensor:
    wide = grad
    for scale in scales.values():
        wide = wide * widened(scale).conj()
    return wide if wide.is_complex() else wide.to(grad.dtype)


def _scales(call: Arguments) -> Arguments:
    """So that they broadcast to the result."""
    given = {name: call[name] for name in _SCALES if name in call}
    return {name: own[:, None] if name == "scale_a" and own.ndim == 1 else own for name, own in given.items()}


def _without(scales: Arguments, name: str) -> Arguments:
    return {other: scale for other, scale in scales.items() if other != name}


def _bare(function: Callable[..., Any], a: Tensor, b: Tensor, grad: Tensor, call: Arguments, **more: Any) -> Tensor:
    """alpha * a @ b again, which a scale's gradient needs and the forward call never stored."""
    dtype = wide_dtype(grad.dtype)
    return function(a, b, alpha=call["alpha"], precision=call["precision"], out_dtype=dtype, **more)


def _pair(name: str, a: Tensor, b: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, bool]:
    """The factors of a factor's gradient, and whether their product is its transpose.

    That is so for a transposed weight, whose gradient then needs no copy.
    """
    if name == "a":
        return grad, b.mH, False
    if b.ndim == 2 and grad.ndim > 2:
        a, grad = a.flatten(end_dim=-2), grad.flatten(end_dim=-2)
    return (grad.mT, a.conj(), True) if b.stride(-2) == 1 != b.stride(-1) else (a.mH, grad, False)


def of_gemm(name: str, grad: Tensor, call: Arguments) -> Tensor:
    if name in TERMS:
        return of_term(name, grad, call)
    (a, b, grad), scales, own = _as_matrices(grad, call), _scales(call), call[name]
    if name in _SCALES:
        total = _scaled(_bare(gemm, a, b, grad, call).conj() * grad, _without(scales, name))
        return like_factor(summed_to(scales[name], total), own).view(own.shape)
    left, right, is_transposed = _pair(name, a, b, _scaled(grad, scales))
    total = gemm(left, right, hint=_HINTS[name], **factor_keywords(own, left, call))
    total = summed_to(a if name == "a" else b, total.mT if is_transposed else total)
    return like_factor(total.flatten() if own.ndim == 1 else total, own)


def of_members(name: str, members: Sequence[tuple[Tensor, Arguments]]) -> list[Tensor]:
    """Of a list of products, each with its gradient and its call. The factors' take one launch."""
    if name not in _HINTS or not members:
        return [of_gemm(name, *member) for member in members]
    pairs = [_pair(name, call["a"], call["b"], _scaled(grad, _scales(call))) for grad, call in members]
    (lefts, rights, flags), call = zip(*pairs, strict=True), members[0][1]
    totals = grouped_gemm(lefts, rights, alpha=conjugate(call["alpha"]), precision=call["precision"], hint=_HINTS[name])
    found = zip(totals, flags, members, strict=True)
    return [like_factor(total.mT if is_transposed else total, call[name]) for total, is_transposed, (_, call) in found]


@torch.library.custom_op("cutlass_ops::grouped_grad_weight", mutates_args=())
def _grouped_grad_weight(left: Tensor, right: Tensor, ends: Tensor, precision: str) -> Tensor:
    """left[group].T @ right[group] for each group. It reads the ends back, so it cannot be traced into."""
    sizes = ends.diff(prepend=ends.new_zeros(1), append=ends.new_full((1,), len(left))).tolist()
    total = _new_weights(left, right, ends, precision)
    lefts, rights = left.T.split(sizes, dim=1)[:-1], right.split(sizes)[:-1]
    grouped_gemm(lefts, rights, out=total.unbind(), precision=precision, hint=Hint.BACKWARD_WEIGHT)
    return total


def _new_weights(left: Tensor, right: Tensor, ends: Tensor, precision: str) -> Tensor:
    dtype = torch.promote_types(widened(left[:0]).dtype, widened(right[:0]).dtype)
    return left.new_empty((ends.shape[0], left.shape[1], right.shape[1]), dtype=dtype)


_grouped_grad_weight.register_fake(_new_weights)


def of_groups(name: str, grad: Tensor, call: Arguments) -> Tensor:
    a, b, offsets, own = call["a"], call["b"], call["offsets"], call[name]
    ends = offsets.long().clamp(0, a.shape[0]).cummax(0).values

    def groups() -> Tensor:
        """Of each row. Those past the last end have the last group's terms."""
        return torch.searchsorted(ends[:-1], torch.arange(a.shape[0], device=ends.device), right=True)

    def is_per_group(name: str) -> bool:
        return name in ("bias", "scale_b") and len(call[name].shape) == 2 and call[name].shape[0] > 1

    def by_group(rows: Tensor) -> Tensor:
        total = rows.new_zeros((b.shape[0], rows.shape[1]), dtype=wide_dtype(rows.dtype))
        return total.index_add(0, groups(), rows.to(total.dtype))

    if name in TERMS:
        return of_term(name, by_group(grad) if is_per_group(name) else grad, call)
    given = _scales(call)
    scales = {key: scale[groups()] if is_per_group(key) else scale for key, scale in given.items()}
    if name in _SCALES:
        total = _scaled(_bare(grouped_gemm, a, b, grad, call, offsets=offsets).conj() * grad, _without(scales, name))
        return like_factor(summed_to(given[name], by_group(total) if is_per_group(name) else total), own).view(
            own.shape
        )
    grad = _scaled(grad, scales)
    if name == "a":
        keywords = factor_keywords(a, grad, call)
        return like_factor(grouped_gemm(grad, b.mH, offsets=offsets, hint=Hint.BACKWARD_INPUT, **keywords), a)
    left, right, is_transposed = _pair(name, a, b, grad)
    total, alpha = _grouped_grad_weight(left.T, right, ends, call["precision"]), conjugate(call["alpha"])
    total = total.mT if is_transposed else total
    return like_factor(total if alpha == 1 else total * alpha, b)
