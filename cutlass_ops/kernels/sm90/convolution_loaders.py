"""What TMA can read of a convolution, and its arguments. See convolution_loaders.cuh."""

import math
from ctypes import c_char, c_int

from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.convolution import FIRST_SPATIAL, spatial
from ...problems.dtypes import float32
from ...runtime import tensor_map
from ...runtime.arguments import Address, Argument, MappedTensor, Struct, pack
from ...runtime.tensor_map import Im2colMap, TiledMap
from ..arithmetic import STAGE_BYTES
from ..common.primitives import Divisor, Folds, address_of, divisor, pack_folds
from ..gather.im2col import Axis, Im2col, Im2colGeometry, Taps

_LARGEST_STRIDE = 8
_MOST_TAP_FOLDS = 2
"""The folds that TapLoader follows. A sparse filter with four axes can have one more."""
_BITS_PER_AXIS = {1: 16, 2: 8, 3: 5}
"""The bits that TMA has for a corner of the im2col box, and for a tap's offset, by the number of spatial axes."""


class Im2colLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::Im2colLoaderParams"
    _fields_ = (("map", c_char * tensor_map.SIZE), ("geometry", Im2colGeometry), ("_padding", c_char * 24))


class TapLoaderParams(Struct):
    cpp_name = "cutlass_ops::sm90::TapLoaderParams"
    _fields_ = (
        ("map", c_char * tensor_map.SIZE),
        ("folds", Folds),
        ("depth", Divisor),
        ("first_tap", c_int),
        ("tap_step", c_int),
        ("_padding", c_char * 36),
    )


def _is_mappable(tensor: Operand, axes: range) -> bool:
    """Whether a tensor map can describe a tensor: its lines are aligned, and lie apart along these axes."""
    line_bytes = tensor.positions * tensor.dtype.size
    apart = all(
        tensor.shape[axis] == 1 or line_bytes <= tensor.strides[axis] < tensor_map.STRIDE_LIMIT for axis in axes
    )
    return apart and tensor.has_contiguous_lines and tensor.line_alignment == FULL_ALIGNMENT


def _corners(axis: Axis) -> tuple[int, int]:
    """Where the first window starts, and how far the last one's start is from the last pixel."""
    lower = -axis.window.padding
    return lower, lower + (axis.outputs - 1) * axis.window.stride - (axis.size - 1)


def suits_im2col(im2col: Im2col) -> bool:
    image, limit = im2col.tensor, 1 << _BITS_PER_AXIS[len(im2col.axes)]
    is_within_limits = all(
        axis.window.stride <= _LARGEST_STRIDE
        and (axis.taps - 1) * axis.window.dilation < limit - 1
        and all(-limit // 2 <= corner < limit // 2 for corner in _corners(axis))
        for axis in im2col.axes
    )
    has_whole_stages = im2col.depth * im2col.dtype.size % STAGE_BYTES == 0
    return (
        is_within_limits
        and has_whole_stages
        and image.shape[0] == 1
        and _is_mappable(image, range(1, len(image.shape) - 1))
    )


def pack_im2col(im2col: Im2col, box_rows: int) -> Argument:
    image, axes = im2col.tensor, im2col.axes
    lower, upper = zip(*map(_corners, axes), strict=True)
    layout = Im2colMap(
        image.dtype.size,
        extents=image.shape[:0:-1],
        strides=tuple(stride or FULL_ALIGNMENT for stride in image.strides[-2:0:-1]),
        box=(STAGE_BYTES // image.dtype.size, box_rows),
        rounds_to_tf32=image.dtype is float32,
        lower_corner=lower,
        upper_corner=upper,
        steps=tuple(axis.window.stride for axis in axes),
    )
    return pack(Im2colLoaderParams, map=MappedTensor(address_of(image), layout), geometry=im2col.pack_geometry())


def is_k_major(taps: Taps) -> bool:
    return taps.tensor.has_contiguous_lines


def _in_memory_order(taps: Taps) -> Operand:
    return taps.tensor if is_k_major(taps) else taps.tensor.swapped(1, -1)


def suits_tap_loader(taps: Taps) -> bool:
    weights = _in_memory_order(taps)
    is_near = len(weights.span) < FULL_ALIGNMENT << 31  # a tap's coordinate counts 16 bytes at least
    is_in_reach = is_near and len(weights.merged(FIRST_SPATIAL, -2).folds) <= _MOST_TAP_FOLDS
    has_whole_stages = taps.dtype.size == 2 and taps.depth * 2 % STAGE_BYTES == 0
    return has_whole_stages and is_in_reach and _is_mappable(weights, range(2))


def pack_taps(taps: Taps, box_rows: int) -> Argument:
    """Packs a filter's tensor map. All taps lie on one axis, which starts at the lowest and has their common stride."""
    weights = _in_memory_order(taps)
    strides = weights.strides[FIRST_SPATIAL:-1]
    unit = math.gcd(*strides) or FULL_ALIGNMENT
    reaches = [(count - 1) * stride // unit for count, stride in zip(spatial(weights), strides, strict=True)]
    first_tap, merged = -sum(reach for reach in reaches if reach < 0), weights.merged(FIRST_SPATIAL, -2)
    groups, lines, _, positions = merged.shape
    layout = TiledMap(
        weights.dtype.size,
        extents=(positions, lines, sum(map(abs, reaches)) + 1, groups),
        strides=(merged.strides[1] or FULL_ALIGNMENT, unit, merged.strides[0] or FULL_ALIGNMENT),
        box=(STAGE_BYTES // weights.dtype.size, box_rows, 1, 1),
    )
    return pack(
        TapLoaderParams,
        map=MappedTensor(Address(weights.slot, weights.offset - first_tap * unit), layout),
        folds=pack_folds((period, jump // unit) for period, jump in merged.folds),
        depth=divisor(taps.depth),
        first_tap=first_tap,
        tap_step=merged.strides[2] // unit,
    )
