"""Predicts the microseconds of a portable tile, from the architecture's rates and a few latencies.

The constants are rounded from a fit to timings on an H200.
"""

import math
from typing import NamedTuple

from ...problems.dtypes import float64
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ..architectures import architecture_of
from ..arithmetic import STAGE_BYTES, Arithmetic
from ..common.overlap import slowest
from ..common.primitives import ceil_div, round_up
from ..dmma.resources import loads_ahead
from ..scheduler.stream_k import shared_tiles
from ..scheduler.triangle import triangle_tiles
from ..transform.reduce import SPLITS_PER_ROUND
from .loader import Loader
from .tile import Resources, Tile, slice_depth, slices_at_once

_WARP, _SCHEDULERS = 32, 4
_SUSTAINED_CLOCK, _STAGE_SHARPNESS = 0.95, 8


class Constants(NamedTuple):
    launch_microseconds: float = 1.02
    reduce_microseconds: float = 2.13
    sustained_bandwidth: float = 0.985
    load_latency_cycles: float = 584
    fill_and_drain_cycles: float = 2120
    l2_bytes_per_sm_cycle: float = 37.3
    store_bytes_per_sm_cycle: float = 39.2
    cycles_per_store: float = 5.15
    cycles_per_guarded_result: float = 0.119
    cycles_per_copy: float = 0.19
    cycles_per_row_written: float = 1
    cycles_lost_per_row_read: float = 1.82
    """By multiply-adds, which share their issue slots with the reads."""
    instructions_per_copy: float = 8.15
    instructions_per_split: float = 9.68
    instructions_per_widening: float = 4
    split_multiply_share: float = 1.89
    stalled_share: float = 0.0708
    """Of the work of a warp that has its scheduler to itself."""
    reduce_round_microseconds: float = 1.31
    sharpness: float = 2.86
    stream_k_microseconds: float = 0.6
    """For the launch that clears its flags."""
    handover_cycles: float = 4600
    straddling_share: float = 0
    """The traffic that is added by lines that do not start on a cache line."""


CONSTANTS = Constants()
TMA_CONSTANTS = Constants(
    reduce_microseconds=1.46,
    load_latency_cycles=197,
    fill_and_drain_cycles=1660,
    l2_bytes_per_sm_cycle=63,
    store_bytes_per_sm_cycle=27.6,
    cycles_per_store=0.582,
    cycles_per_copy=0,
    cycles_per_row_written=0.08,
    instructions_per_copy=0,
    stalled_share=0.01,
    sharpness=1.26,
    handover_cycles=4070,
    straddling_share=0.597,
)


class Traits(NamedTuple):
    """What a product's time depends on, besides its sizes and its tile."""

    arithmetic: Arithmetic
    rows: Loader
    columns: Loader
    out_size: int
    out_vector_bytes: int
    is_triangle: bool


def tile_count(traits: Traits, tile: Tile, sizes: Sizes) -> int:
    batch, m, n, _ = sizes
    tiles = ceil_div(m, tile.m) * ceil_div(n, tile.n)
    return batch * (min(tiles, triangle_tiles(m, n, tile.m, tile.n)) if traits.is_triangle else tiles)


def _busy_cycles_per_stage(traits: Traits, tile: Tile, sizes: Sizes, gpu: Gpu, c: Constants) -> float:
    """The mean cycles per pipeline stage in which one block keeps the others on its SM waiting."""
    arithmetic, depth = traits.arithmetic, traits.arithmetic.depth
    whole_stages, multiplied = ceil_div(sizes.k, depth), float(depth)
    if grain := slices_at_once(tile, arithmetic) * slice_depth(tile, arithmetic):
        multiplied = round_up(sizes.k, grain) / whole_stages
    rate = arithmetic.rate(gpu)
    if arithmetic.on_tensor_cores and arithmetic.a.real is not float64:
        rate *= architecture_of(gpu).portable_share
    multiply = tile.m * tile.n * multiplied / rate * (c.split_multiply_share if arithmetic.splits_in_registers else 1)
    in_shared_memory = from_l2 = 0.0
    sides = (traits.rows, tile.m, sizes.m, tile.warps[1]), (traits.columns, tile.n, sizes.n, tile.warps[0])
    for loader, extent, whole, readers in sides:
        size, read = loader.dtype.size, extent * readers * multiplied
        rows_read = read * size / STAGE_BYTES  # each takes shared memory one cycle
        copies = extent * depth * size / loader.word_bytes / _WARP
        in_shared_memory += (
            rows_read + c.cycles_per_row_written * extent * depth * size / STAGE_BYTES + c.cycles_per_copy * copies
        )
        straddles = (sizes.k if loader.k_major else whole) * size % STAGE_BYTES > 0
        from_l2 += min(extent, whole) * sizes.k / whole_stages * size * (1 + c.straddling_share * straddles)
        per_number = c.instructions_per_split * arithmetic.splits_in_registers
        per_number += c.instructions_per_widening * (arithmetic.converts and loader.dtype.real is not arithmetic.a.real)
        instructions = per_number * read * (1 + loader.dtype.is_complex) / _WARP + c.instructions_per_copy * copies
        lost = 0 if arithmetic.on_tensor_cores else c.cycles_lost_per_row_read * rows_read
        multiply += instructions / _SCHEDULERS + lost
    return slowest(_STAGE_SHARPNESS, multiply, in_shared_memory, from_l2 / c.l2_bytes_per_sm_cycle)


def microseconds(traits: Traits, tile: Tile, needs: Resources, splits: int, sizes: Sizes, gpu: Gpu) -> float:
    """The predicted time of a portable tile. `sizes.n` is the extent that the tile's columns cover."""
    (batch, m, n, k), arithmetic, c = sizes, traits.arithmetic, TMA_CONSTANTS if tile.tma else CONSTANTS
    tiles = tile_count(traits, tile, sizes) * splits
    per_sm: float = ceil_div(tiles, gpu.sm_count)
    waves: float = ceil_div(tiles, gpu.sm_count * needs.blocks_per_sm)
    stages = ceil_div(arithmetic.steps(k), splits) * arithmetic.products_per_step
    hands_over = tile.stream_k and shared_tiles(tiles, stages, gpu.sm_count) > 0
    if hands_over:
        per_sm = waves = tiles / gpu.sm_count
    result_size = arithmetic.accumulator.size if splits > 1 else traits.out_size

    busy = _busy_cycles_per_stage(traits, tile, sizes, gpu, c)
    store = min(tile.m, m) * min(tile.n, n) * result_size / c.store_bytes_per_sm_cycle
    store += c.cycles_per_store * tile.m * tile.n * result_size / traits.out_vector_bytes / _WARP * (splits == 1)
    store += c.cycles_per_guarded_result * tile.m * tile.n * arithmetic.splits_in_registers
    warps = min(per_sm, needs.blocks_per_sm) * tile.threads / _WARP / _SCHEDULERS
    throughput = per_sm * (stages * busy * (1 + c.stalled_share / warps**2) + store)
    fills = 1 if loads_ahead(tile) else waves
    waits = fills * c.fill_and_drain_cycles + hands_over * (c.handover_cycles + store)
    waits += waves * (stages - 1) * c.load_latency_cycles / (needs.stages - 1)
    on_the_sms = (throughput + waits) / (gpu.clock_hz * _SUSTAINED_CLOCK)

    bandwidth, written = gpu.bytes_per_second * c.sustained_bandwidth, math.prod(sizes[:3]) * result_size * splits
    read = batch * k * (m * traits.rows.dtype.size + n * traits.columns.dtype.size * (not traits.is_triangle))
    reduction = (splits > 1) * (c.reduce_microseconds + 1e6 * written / bandwidth)
    reduction += c.reduce_round_microseconds * (splits // SPLITS_PER_ROUND)
    launch = c.launch_microseconds + c.stream_k_microseconds * tile.stream_k
    return launch + 1e6 * slowest(c.sharpness, on_the_sms, (read + written) / bandwidth) + reduction
