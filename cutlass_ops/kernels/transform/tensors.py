"""Copies of a convolution's images and filters, which have more axes than a batch of matrices."""

from dataclasses import replace

from ...problems.arrays import FULL_ALIGNMENT, SCRATCH_SLOT, Operand, dense_strides
from ...problems.convolution import FIRST_SPATIAL
from ...problems.dtypes import DType
from ..common.primitives import round_up
from ..program import Program
from .convert import add_conversion, cast_sink


def with_pitch(like: Operand, shape: tuple[int, ...], group_stride: int, pitch: int) -> Operand:
    """A tensor of this shape in the memory of `like`, whose pixels follow each other at `pitch`."""
    outer = zip(shape, (group_stride, *dense_strides(shape[1:-1], pitch)), strict=False)
    return replace(like, shape=shape, strides=(*(stride * (extent > 1) for extent, stride in outer), like.dtype.size))


def channels_last_copy(program: Program, tensor: Operand, dtype: DType, depth: int, reason: str) -> Operand:
    """A tensor's dense copy with `depth` channels, of which the added ones are zeros. Each image starts on 16 bytes."""
    groups, count, *sides, _ = tensor.shape
    inner = dense_strides((*sides, depth), dtype.size)
    pitch = round_up(sides[0] * inner[0], FULL_ALIGNMENT)
    shape, offset = (groups, count, *sides, depth), program.reserve(groups * count * pitch)
    strides = tuple(stride * (extent > 1) for extent, stride in zip(shape, (count * pitch, pitch, *inner), strict=True))
    copy = Operand(tensor.name, SCRATCH_SLOT, dtype, shape, strides, offset=offset)

    source, target = tensor.merged(FIRST_SPATIAL, -2), copy.merged(FIRST_SPATIAL, -2)
    # A conversion transposes only lines and positions, so the lines are the nearest neighbours in memory.
    nearest = min(range(3), key=lambda axis: abs(source.strides[axis]) or float("inf"))
    source, target = source.swapped(nearest, 2), target.swapped(nearest, 2)
    add_conversion(program, source, target, cast_sink(dtype, depth * dtype.size), depth)
    program.copies.append(f"{tensor.name}: {reason}")
    return copy
