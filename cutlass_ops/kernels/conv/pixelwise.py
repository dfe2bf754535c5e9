"""Launches that add a border to an image, and that sum a gradient from its columns. See pixelwise.cuh."""

import functools
import math
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p
from dataclasses import replace

from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Border, Window, spatial
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import (
    Divisor,
    Pdl,
    VectorGrid,
    address_of,
    ceil_div,
    divisor,
    pack_pdl,
    round_up,
    vector_count,
    vector_grid,
)
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..program import Program, kernel_source

_THREADS, _MOST_VECTORS = 256, 4

_SOURCE = """#include "conv/pixelwise.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::pixelwise;

{finish.function.definition}using Finish = {finish.cpp};

extern "C" __global__ __launch_bounds__({threads}, 1) void {name}(
    __grid_constant__ PixelwiseParams const params, __grid_constant__ Finish::Params const epilogue) {{
  Pixelwise<{gather}, {source.cpp}, {source.sum.cpp}, {axes}, {by_pixel:d}, {vectors}, Finish>::run(params, epilogue);
}}
"""


class SourceAxis(Struct):
    cpp_name = "cutlass_ops::pixelwise::SourceAxis"
    _fields_ = (
        *((name, Divisor) for name in ("pixels", "stride")),
        *((name, c_int) for name in ("windows", "taps", "padding")),
        *((name, c_int64) for name in ("pitch", "tap_pitch")),
    )


class PixelwiseParams(Struct):
    cpp_name = "cutlass_ops::pixelwise::PixelwiseParams"
    _fields_ = (
        ("axes", SourceAxis * 3),
        ("source", c_void_p),
        *((name, c_int64) for name in ("image_stride", "group_stride", "channel_stride")),
        ("group_channels", Divisor),
        ("grid", VectorGrid),
        ("border", c_int),
        ("pdl", Pdl),
    )


@functools.cache
def _kernel(
    gather: str, source: DType, axes: int, by_pixel: bool, vectors: int, finish: EpilogueType, gpu: Gpu
) -> Kernel:
    name = f"{gather.partition('<')[0].lower()}{axes}d_{source}_to_{finish.label}"
    parts = {"gather": gather, "source": source, "axes": axes, "by_pixel": by_pixel, "vectors": vectors}
    text = _SOURCE.format(name=name, threads=_THREADS, finish=finish, **parts)
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def vectors_per_thread(channels: int, vector_bytes: int, by_pixel: bool) -> int:
    """Along the channels. Side by side in memory, more than 16 bytes would leave each store half a sector."""
    return (
        1 if channels < _MOST_VECTORS else _MOST_VECTORS if by_pixel else min(_MOST_VECTORS, max(1, 16 // vector_bytes))
    )


def _without_groups(tensor: Operand) -> Operand:
    """With the groups as part of the last axis."""
    rank = len(tensor.shape)
    return tensor.with_axes([*range(1, rank - 1), 0, -1]).merged(rank - 2, -1)


def _with_one_tap(image: Operand) -> Operand:
    (*shape, channels), (*strides, stride), axes = image.shape, image.strides, len(spatial(image))
    return replace(image, shape=(*shape, *[1] * axes, channels), strides=(*strides, *[0] * axes, stride))


def _adjacent_pixels(source: Operand, window: Window, out: Operand) -> int:
    """How many neighbouring pixels always come from the same windows, by taps that make an aligned vector."""
    taps = source.swapped(-2, -1)
    return math.gcd(
        taps.vector_bytes // taps.dtype.size, taps.positions, window.stride, window.padding, spatial(out)[-1]
    )


def _add(
    program: Program, gather: str, source: Operand, windows: Sequence[Window], border: Border, target: Epilogue
) -> None:
    part, count = target.map(lambda image: _without_groups(image).merged(1, -2).part()), len(windows)
    part = part.transposed if (by_pixel := part.out.is_column_major) else part
    if not (whole := _without_groups(source)).folds:
        source = replace(whole, shape=(1, *whole.shape), strides=(0, *whole.strides))
    widest = _adjacent_pixels(source, windows[-1], target.out) if by_pixel else source.vector_bytes // source.dtype.size
    finish = EpilogueType.of(part, source.dtype.sum, min(8, widest))
    axis = -2 if by_pixel else -1
    vectors = vectors_per_thread(channels := part.out.shape[axis], finish.width * part.out.dtype.size, by_pixel)
    units = part.out.cut(axis, 0, round_up(ceil_div(channels, vectors), 1 if by_pixel else finish.width))
    sides = list(zip(source.shape, source.strides, strict=True))[FIRST_SPATIAL:-1]
    of_windows, of_taps = sides[:count], sides[count:]
    axes = [
        pack(
            SourceAxis,
            pixels=divisor(pixels),
            stride=divisor(window.stride),
            windows=extent,
            taps=taps,
            padding=window.padding,
            pitch=pitch,
            tap_pitch=tap_pitch,
        )
        for pixels, window, (extent, pitch), (taps, tap_pitch) in zip(
            spatial(target.out), windows, of_windows, of_taps, strict=True
        )
    ]
    params = pack(
        PixelwiseParams,
        axes=joined(axes[::-1]),
        source=address_of(source),
        image_stride=source.strides[1],
        group_stride=source.strides[0],
        channel_stride=source.strides[-1],
        group_channels=divisor(source.positions),
        grid=vector_grid(units, finish.width),
        border=border,
        pdl=pack_pdl(program),
    )
    kernel = _kernel(gather, source.dtype, count, by_pixel, vectors, finish, program.gpu)
    blocks, arguments = (
        ceil_div(vector_count(units, finish.width), _THREADS),
        (params, pack_epilogue(part, source.dtype.sum)),
    )
    program.launches.append(Launch(kernel, blocks, arguments, bytes_moved=source.distinct_bytes + bytes_moved(part)))


def add_padding(program: Program, image: Operand, windows: Sequence[Window], border: Border, padded: Operand) -> None:
    _add(program, "Pad", _with_one_tap(image), windows, border, Epilogue(padded, scalars=Scalars.ONES))


def add_col2im(program: Program, columns: Operand, windows: Sequence[Window], target: Epilogue) -> None:
    """Sums `columns` [group, batch, *windows, *taps, channel] into the images that the windows lie on."""
    _add(program, "Col2im<0>", columns, windows, Border.CONSTANT, target)


def add_unpadding(
    program: Program, padded: Operand, windows: Sequence[Window], border: Border, target: Epilogue
) -> None:
    """Adds the border of a padded image's gradient to the pixels that it repeats."""
    _add(program, "Col2im<1>", _with_one_tap(padded), [Window(padding=own.padding) for own in windows], border, target)
