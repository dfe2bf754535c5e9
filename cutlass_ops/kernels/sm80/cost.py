"""Predicts the microseconds of a portable tile, from the architecture's rates and a few latencies.

The constants are rounded from a fit to timings on an H100.
"""

import math
from typing import NamedTuple

from ...problems.dtypes import float64
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ..architectures import architecture_of
from ..arithmetic import STAGE_BYTES, Arithmetic
from ..common.overlap import slowest
from ..common.primitives import ceil_div
from ..scheduler.triangle import triangle_tiles
from .loader import Loader
from .tile import Resources, Tile

_WARP, _SCHEDULERS = 32, 4


class Constants(NamedTuple):
    launch_microseconds: float = 1.9
    reduce_microseconds: float = 1.15
    sustained_clock: float = 0.9
    sustained_bandwidth: float = 0.85
    load_latency_cycles: float = 800
    fill_and_drain_cycles: float = 1500
    l2_bytes_per_sm_cycle: float = 42
    store_bytes_per_sm_cycle: float = 25
    cycles_per_warp: float = 60
    cycles_per_copy: float = 1
    cycles_lost_per_row_read: float = 2.2
    """By multiply-adds, which share their issue slots with the reads."""
    instructions_per_split: float = 8
    instructions_per_widening: float = 4
    split_multiply_share: float = 1
    stage_sharpness: float = 4
    block_sharpness: float = 3
    sharpness: float = 4


CONSTANTS = Constants()


class Traits(NamedTuple):
    """What a product's time depends on, besides its sizes and its tile."""

    arithmetic: Arithmetic
    rows: Loader
    columns: Loader
    out_size: int
    is_triangle: bool


def tile_count(traits: Traits, tile: Tile, sizes: Sizes) -> int:
    batch, m, n, _ = sizes
    tiles = ceil_div(m, tile.m) * ceil_div(n, tile.n)
    return batch * (min(tiles, triangle_tiles(m, n, tile.m, tile.n)) if traits.is_triangle else tiles)


def _busy_cycles_per_stage(traits: Traits, tile: Tile, sizes: Sizes, gpu: Gpu, c: Constants) -> float:
    """The cycles per pipeline stage in which one block keeps the others on its SM waiting."""
    arithmetic, depth = traits.arithmetic, traits.arithmetic.depth
    multiply = tile.m * tile.n * depth / arithmetic.rate(gpu)
    if arithmetic.on_tensor_cores and arithmetic.a.real is not float64:
        multiply /= architecture_of(gpu).portable_share
    in_shared_memory = from_l2 = instructions = 0.0
    sides = (traits.rows, tile.m, sizes.m, tile.warps[1]), (traits.columns, tile.n, sizes.n, tile.warps[0])
    for loader, extent, whole, readers in sides:
        size, parts = loader.dtype.size, 1 + loader.dtype.is_complex
        rows_read = extent * readers * depth * size / STAGE_BYTES  # each takes shared memory one cycle
        copies = extent * depth * size / loader.word_bytes / _WARP
        in_shared_memory += rows_read + extent * depth * size / STAGE_BYTES + c.cycles_per_copy * copies
        from_l2 += min(extent, whole) * min(depth, sizes.k) * size
        multiply += c.cycles_lost_per_row_read * rows_read * (not arithmetic.on_tensor_cores)
        per_number = c.instructions_per_split * arithmetic.splits_in_registers
        per_number += c.instructions_per_widening * (arithmetic.converts and loader.dtype.real is not arithmetic.a.real)
        instructions += per_number * extent * readers * depth * parts / _WARP
    if arithmetic.splits_in_registers:
        multiply *= c.split_multiply_share
    limits = multiply, in_shared_memory, from_l2 / c.l2_bytes_per_sm_cycle, instructions / _SCHEDULERS
    return slowest(c.stage_sharpness, *limits)


def microseconds(
    traits: Traits, tile: Tile, needs: Resources, splits: int, sizes: Sizes, gpu: Gpu, c: Constants
) -> float:
    """The predicted time of a portable tile. `sizes.n` is the extent that the tile's columns cover."""
    (batch, m, n, k), arithmetic = sizes, traits.arithmetic
    per_sm = ceil_div(tile_count(traits, tile, sizes) * splits, gpu.sm_count)
    waves = ceil_div(per_sm, needs.blocks_per_sm)
    stages = ceil_div(arithmetic.steps(k), splits) * arithmetic.products_per_step
    result_size = arithmetic.accumulator.size if splits > 1 else traits.out_size

    busy = _busy_cycles_per_stage(traits, tile, sizes, gpu, c)
    store = min(tile.m, m) * min(tile.n, n) * result_size / c.store_bytes_per_sm_cycle
    store += c.cycles_per_warp * tile.threads / _WARP
    throughput = per_sm * (stages * busy + store)
    waits = waves * (c.fill_and_drain_cycles + (stages - 1) * c.load_latency_cycles / (needs.stages - 1))
    alone = waves * (c.fill_and_drain_cycles + stages * busy + store)
    on_the_sms = slowest(c.block_sharpness, max(throughput, alone), waits) / (gpu.clock_hz * c.sustained_clock)

    bandwidth, written = gpu.bytes_per_second * c.sustained_bandwidth, math.prod(sizes[:3]) * result_size * splits
    read = batch * k * (m * traits.rows.dtype.size + n * traits.columns.dtype.size * (not traits.is_triangle))
    reduction = (splits > 1) * (c.reduce_microseconds + 1e6 * written / bandwidth)
    return c.launch_microseconds + 1e6 * slowest(c.sharpness, on_the_sms, (read + written) / bandwidth) + reduction
