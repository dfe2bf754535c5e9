"""The order of tiles and the size of the grid. See scheduler.cuh."""

from ctypes import c_int, c_uint32
from typing import NamedTuple

from ...runtime.arguments import Argument, Struct, pack
from ..common.primitives import Divisor, Pdl, ceil_div, divisor, pack_pdl
from ..program import Program

_BAND_ROWS = 2048
"""The rows in a band of tiles: about the side of the square of output that one wave of large tiles covers."""


class Schedule(Struct):
    cpp_name = "cutlass_ops::Schedule"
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
        ("slices_per_split", c_int),
        ("steps_per_slice", c_int),
        ("longer_slices", c_int),
        ("pdl", Pdl),
    )


class Cluster(NamedTuple):
    """A thread block cluster: the blocks that take a tile together. It may be a single one."""

    rows: int
    columns: int
    blocks: int = 1
    slices: int = 1
    """The slices of K that it adds up."""


def schedule(
    program: Program,
    tiles: tuple[int, int, int, int],
    cluster: Cluster,
    steps: int,
    splits: int,
    resident: int | None,
    across: bool = False,
) -> tuple[int, Argument]:
    """The number of blocks, and their schedule, for so many clusters along two batch axes, the rows and the columns.

    `resident` is how many blocks fit on the GPU at once, or None to launch a cluster for every tile.
    With `across`, tiles are walked row by row.
    """
    outer_batches, inner_batches, rows, columns = tiles
    clusters = count = outer_batches * inner_batches * splits * rows * columns
    if count * cluster.blocks >= 2**31:
        raise ValueError(f"the problem is too large: it has {count} tiles, and the limit is 2^31")
    if resident:
        # The fewest blocks that need no extra wave: they finish together and share L2 evenly.
        clusters = ceil_div(count, ceil_div(count, resident // cluster.blocks))

    bands = rows if across else ceil_div(rows, max(1, _BAND_ROWS // cluster.rows))
    band_rows = ceil_div(rows, bands)
    last_band = (rows - 1) // band_rows
    steps_per_slice, longer_slices = divmod(steps, splits * cluster.slices)
    return clusters * cluster.blocks, pack(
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
        slices_per_split=cluster.slices,
        steps_per_slice=steps_per_slice,
        longer_slices=longer_slices,
        pdl=pack_pdl(program),
    )
