"""The gradients of gemm and grouped_gemm."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....dispatch.index_checks import check_offsets
from ....dispatch.op import Arguments
from ....ops.gemm import gemm
from ....ops.grouped_gemm import grouped_gemm
from ....tuning.hints import Hint
from .epilogue import (
    TERMS,
    conjugate,
    factor_keywords,
    gradient_dtype,
    like_factor,
    of_term,
    summed_to,
    times,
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
    """In float32 or wider if there are any, since a small scale would flush a 16-bit gradient to zero."""
    for scale in scales.values():
        grad = grad.to(wide_dtype(grad.dtype)) * widened(scale).conj()
    return grad


def _with_scales(grad: Tensor, scales: Arguments) -> tuple[Tensor, Arguments]:
    """The gradient and the scale arguments for an operand's gradient. A lone real number can wait for the epilogue."""
    late = {name: own.reshape(()) for name, own in scales.items() if own.numel() == 1 and not own.is_complex()}
    return _scaled(grad, {name: own for name, own in scales.items() if name not in late}), late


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
        return like_factor(summed_to(scales[name].shape, total), own).view(own.shape)
    grad, late = _with_scales(grad, scales)
    (left, right, is_transposed), shape = _pair(name, a, b, grad), (a if name == "a" else b).shape
    keywords = factor_keywords(name, grad, call)
    if keywords["out_dtype"] and max(left.ndim, right.ndim) > 2 and shape[:-2] != grad.shape[:-2]:
        keywords["out_dtype"] = wide_dtype(keywords["out_dtype"])  # its batches are still to be added up
    total = gemm(left, right, hint=_HINTS[name], **late, **keywords)
    total = summed_to(shape, total.mT if is_transposed else total)
    return like_factor(total.flatten() if own.ndim == 1 else total, own)


def of_members(name: str, members: Sequence[tuple[Tensor, Arguments]]) -> list[Tensor]:
    """The gradients of a list of products, each with its gradient and its call. The operands' take one launch."""
    if name not in _HINTS or not members:
        return [of_gemm(name, *member) for member in members]
    pairs = [_pair(name, call["a"], call["b"], _scaled(grad, _scales(call))) for grad, call in members]
    (lefts, rights, flags), call = zip(*pairs, strict=True), members[0][1]
    wanted = {gradient_dtype(name, call) for _, call in members}
    if any(matrix.is_complex() for matrix in (*lefts, *rights)):
        dtype = None
    else:
        dtype = wanted.pop() if len(wanted) == 1 else functools.reduce(torch.promote_types, map(wide_dtype, wanted))
    keywords = {"alpha": conjugate(call["alpha"]), "precision": call["precision"], "out_dtype": dtype}
    found = zip(grouped_gemm(lefts, rights, hint=_HINTS[name], **keywords), flags, members, strict=True)
    return [like_factor(total.mT if is_transposed else total, call[name]) for total, is_transposed, (_, call) in found]


@torch.library.custom_op("cutlass_ops::grouped_grad_weight", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _grouped_grad_weight(left: Tensor, right: Tensor, ends: Tensor, dtype: torch.dtype, precision: str) -> Tensor:
    """left[group].T @ right[group] for each group. It reads the ends back, so it cannot be traced into."""
    check_offsets(bounds := np.array(ends.tolist(), np.int64), len(left))
    sizes = np.diff(bounds, prepend=0, append=len(left)).tolist()
    total = _new_weights(left, right, ends, dtype, precision)
    lefts, rights = left.T.split(sizes, dim=1)[:-1], right.split(sizes)[:-1]
    grouped_gemm(lefts, rights, out=total.unbind(), precision=precision, hint=Hint.BACKWARD_WEIGHT)
    return total


def _new_weights(left: Tensor, right: Tensor, ends: Tensor, dtype: torch.dtype, precision: str) -> Tensor:
    return left.new_empty((ends.shape[0], left.shape[1], right.shape[1]), dtype=dtype)


_grouped_grad_weight.register_fake(_new_weights)


def _of_group_weights(grad: Tensor, call: Arguments, late: Arguments) -> Tensor:
    (left, right, is_transposed), alpha = _pair("b", call["a"], call["b"], grad), conjugate(call["alpha"])
    dtype = gradient_dtype("b", call)
    if grad.is_complex() or late or alpha != 1:
        dtype = torch.promote_types(wide_dtype(dtype), wide_dtype(grad.dtype))
    total = _grouped_grad_weight(left.T, right, call["offsets"], dtype, call["precision"])
    return times(_scaled(total.mT if is_transposed else total, late), alpha)


def of_groups(name: str, grad: Tensor, call: Arguments) -> Tensor:
    a, b, offsets, own = call["a"], call["b"], call["offsets"], call[name]

    def groups() -> Tensor:
        """Of each row. Those past the last end have the last group's terms."""
        ends = offsets.to(grad.device, torch.int64).contiguous()
        return torch.searchsorted(ends[:-1], torch.arange(a.shape[0], device=ends.device), right=True)

    def is_per_group(name: str) -> bool:
        return name in ("bias", "scale_b") and len(call[name].shape) == 2 and call[name].shape[0] > 1

    def by_group(rows: Tensor) -> Tensor:
        total = rows.new_zeros((b.shape[0], rows.shape[1]), dtype=wide_dtype(rows.dtype))
        bounds = functional.pad(functional.pad(offsets.to(grad.device), (1, 0)), (0, 1), value=a.shape[0])
        return total.index_add(0, groups(), rows.to(total.dtype)).masked_fill((bounds.diff() < 0).any(), torch.nan)

    if name in TERMS:
        return of_term(name, by_group(grad) if is_per_group(name) else grad, call)
    given = _scales(call)
    scales = {key: scale[groups()] if is_per_group(key) else scale for key, scale in given.items()}
    if name in _SCALES:
        total = _scaled(_bare(grouped_gemm, a, b, grad, call, offsets=offsets).conj() * grad, _without(scales, name))
        total = summed_to(given[name].shape, by_group(total) if is_per_group(name) else total)
        return like_factor(total, own).view(own.shape)
    grad, late = _with_scales(grad, scales)
    if name == "b":
        return like_factor(_of_group_weights(grad, call, late), b)
    keywords = factor_keywords(name, grad, call)
    return like_factor(grouped_gemm(grad, b.mH, offsets=offsets, hint=Hint.BACKWARD_INPUT, **late, **keywords), a)
