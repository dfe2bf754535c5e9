"""torch as the `ArrayLibrary` of the gradient rules, which ops/gradients.py documents."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...dispatch.index_checks import check_offsets
from ...dispatch.op import Arguments
from ...ops.epilogues.gradients import Differentiator
from ...ops.grouped_gemm import grouped_gemm
from ...tuning.hints import Hint
from . import activations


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


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "power": torch.pow,
    "rint": torch.round,
    "equal": torch.eq,
    "expit": torch.sigmoid,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
}


class _Torch:
    float32, bfloat16 = torch.float32, torch.bfloat16
    promote_types, where = staticmethod(torch.promote_types), staticmethod(torch.where)
    moveaxis, broadcast_to = staticmethod(torch.movedim), staticmethod(torch.broadcast_to)
    activation_gradient = staticmethod(activations.from_input)

    def is_complex(self, dtype: torch.dtype) -> bool:
        return dtype.is_complex

    def astype(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(dtype)

    def zeros(self, shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
        return like.new_zeros(shape, dtype=dtype)

    def arange(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, device=like.device)

    def sum(self, x: Tensor, axes: Sequence[int], dtype: torch.dtype | None) -> Tensor:
        return x.sum(axes, dtype=dtype)

    def pad(self, x: Tensor, after: Sequence[int]) -> Tensor:
        return functional.pad(x, [width for count in after[::-1] for width in (0, count)])

    def segment_sum(self, rows: Tensor, segments: Tensor, count: int) -> Tensor:
        return rows.new_zeros((count, rows.shape[1])).index_add(0, segments, rows)

    def is_column_major(self, x: Tensor) -> bool:
        return x.stride(-2) == 1 != x.stride(-1)

    def groups_of_rows(self, offsets: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        ends, rows = offsets.to(like.device, torch.int64).contiguous(), like.shape[0]
        bounds = functional.pad(functional.pad(ends, (1, 0)), (0, 1), value=rows)
        groups = torch.searchsorted(ends[:-1], torch.arange(rows, device=ends.device), right=True)
        return groups, (bounds.diff() < 0).any()

    def grouped_grad_weight(
        self, left: Tensor, right: Tensor, offsets: Tensor, dtype: torch.dtype, precision: str
    ) -> Tensor:
        return _grouped_grad_weight(left, right, offsets, dtype, precision)

    concatenate, take_along_axis = staticmethod(torch.cat), staticmethod(torch.take_along_dim)

    def dtype(self, name: str) -> torch.dtype:
        return getattr(torch, name)

    def full(self, value: float, dtype: torch.dtype, like: Tensor) -> Tensor:
        return torch.full((), value, dtype=torch.float64, device=like.device).to(dtype)  # which may overflow

    def operation(self, name: str) -> Callable[..., Tensor]:
        return _OPERATIONS.get(name) or getattr(torch, name)

    def reduced(self, kind: str, x: Tensor, axis: int) -> Tensor:
        return getattr(torch, {"max": "amax", "min": "amin"}.get(kind, kind))(x, axis)

    def vjp(self, function: Callable[[Arguments], Tensor], arrays: Arguments, grad: Tensor) -> Arguments:
        result, pullback, *_ = torch.func.vjp(function, arrays)
        return pullback((grad if result.is_complex() else grad.real).to(result.dtype))[0]

    def scan(self, step: Callable[..., Any], carry: Arguments, stacks: Arguments) -> tuple[Arguments, Arguments]:
        found = []
        for parts in zip(*stacks.values(), strict=True):
            carry, own = step(carry, dict(zip(stacks, parts, strict=True)))
            found.append(own)
        return carry, {name: torch.stack([own[name] for own in found]) for name in found[0]}


xp: Differentiator = _Torch()
