"""The order of tiles and the size of the grid. The Python side of scheduler.cuh."""

from ctypes import c_int, c_uint32

from ...problem import Gpu, Operand
from ...runtime.arguments import Argument, Struct, pack
from ..common.primitives import Divisor, ceil_div, divisor
from .tile import STEP_DEPTH, Tile

_BAND_ROWS = 2048
"""About the side of the square of output that one wave of large tiles covers."""


class Schedule(Struct):
    cpp_name = "cutlass_ops::sm90::Schedule"
    _fields_ = (
        ("count", c_uint32),
        ("tiles", Divisor),
        ("splits", Divisor),
        ("inner_batches", Divisor),
        ("band_tiles", Divisor),
        ("band_rows", Divisor),
        ("last_band_rows", Divisor),
        ("last_band", c_uint32),
        ("columns", c_uint32),
        ("steps_per_slice", c_int),
        ("longer_slices", c_int),
    )


def schedule(a: Operand, b: Operand, tile: Tile, splits: int, gpu: Gpu) -> tuple[int, Argument]:
    """The number of blocks, and their schedule, for a [outer, inner, m, k] and b [outer, inner, n, k]."""
    outer_batches, inner_batches, m, k = a.shape
    rows, columns = ceil_div(m, tile.m * tile.cluster_m), ceil_div(b.lines, tile.n * tile.cluster_n)
    count = outer_batches * inner_batches * splits * rows * columns
    if count * tile.cluster_size >= 2**31:
        raise ValueError(f"the problem is too large: it has {count} tiles of {tile.name}, and the limit is 2^31")

    clusters = count
    if tile.is_persistent:
        # The fewest blocks that need no extra wave: they finish together and share L2 evenly.
        waves = ceil_div(count, gpu.sm_count * (1 + tile.half) // tile.cluster_size)
        clusters = ceil_div(count, waves)

    bands = rows if tile.across else ceil_div(rows, max(1, _BAND_ROWS // (tile.m * tile.cluster_m)))
    band_rows = ceil_div(rows, bands)
    last_band = (rows - 1) // band_rows
    steps_per_slice, longer_slices = divmod(ceil_div(k, STEP_DEPTH), splits * tile.cluster_k)
    return clusters * tile.cluster_size, pack(
        Schedule,
        count=count,
        tiles=divisor(rows * columns),
        splits=divisor(splits),
        inner_batches=divisor(inner_batches),
        band_tiles=divisor(band_rows * columns),
        band_rows=divisor(band_rows),
        last_band_rows=divisor(rows - last_band * band_rows),
        last_band=last_band,
        columns=columns,
        steps_per_slice=steps_per_slice,
        longer_slices=longer_slices,
    )
