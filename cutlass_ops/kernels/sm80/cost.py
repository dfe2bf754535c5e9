"""Predicts the microseconds of a portable tile, from the architecture's rates and a few latencies.

The constants are rounded from a fit to float16, float32 and float64 timings on an H100.
"""

import math

from ...problems.dtypes import float64
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ..architectures import architecture_of
from ..arithmetic import STAGE_BYTES, Arithmetic
from ..common.overlap import slowest
from ..common.primitives import ceil_div
from .tile import Resources, Tile

_LAUNCH_MICROSECONDS, _REDUCE_MICROSECONDS = 1.9, 1.15
_SUSTAINED_CLOCK, _SUSTAINED_BANDWIDTH = 0.9, 0.85
_LOAD_LATENCY_CYCLES, _FILL_AND_DRAIN_CYCLES = 800, 1500
_L2_BYTES_PER_SM_CYCLE, _STORE_BYTES_PER_SM_CYCLE = 42, 25
_CYCLES_LOST_PER_ROW_READ = 2.2  # by multiply-adds, which share their issue slots with the reads
_SHARPNESS = 4


def _busy_cycles_per_stage(tile: Tile, arithmetic: Arithmetic, gpu: Gpu) -> float:
    """The cycles per pipeline stage in which one block keeps the others on its SM waiting."""
    rate = arithmetic.rate(gpu)
    if arithmetic.on_tensor_cores and arithmetic.a is not float64:
        rate *= architecture_of(gpu).portable_share
    multiply = tile.m * tile.n * STAGE_BYTES / arithmetic.a.size / rate
    rows_read = tile.m * tile.warps[1] + tile.n * tile.warps[0]  # each takes shared memory one cycle
    multiply += _CYCLES_LOST_PER_ROW_READ * rows_read * (not arithmetic.on_tensor_cores)
    return slowest(
        _SHARPNESS, multiply, rows_read + tile.m + tile.n, (tile.m + tile.n) * STAGE_BYTES / _L2_BYTES_PER_SM_CYCLE
    )


def microseconds(tile: Tile, needs: Resources, splits: int, arithmetic: Arithmetic, sizes: Sizes, gpu: Gpu) -> float:
    """The predicted time of a portable tile. `sizes.n` is the extent that the tile's columns cover."""
    batch, m, n, k = sizes
    tiles = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n) * splits
    waves = ceil_div(tiles, gpu.sm_count * needs.blocks_per_sm)
    resident = ceil_div(tiles, waves * gpu.sm_count)
    stages = ceil_div(arithmetic.steps(k), splits) * arithmetic.products_per_step
    stage = slowest(
        _SHARPNESS, resident * _busy_cycles_per_stage(tile, arithmetic, gpu), _LOAD_LATENCY_CYCLES / (needs.stages - 1)
    )
    ends = _FILL_AND_DRAIN_CYCLES + resident * tile.m * tile.n * arithmetic.accumulator.size / _STORE_BYTES_PER_SM_CYCLE
    on_the_sms = waves * (stages * stage + ends) / (gpu.clock_hz * _SUSTAINED_CLOCK)

    bandwidth, written = (
        gpu.bytes_per_second * _SUSTAINED_BANDWIDTH,
        math.prod(sizes[:3]) * arithmetic.accumulator.size * splits,
    )
    in_memory = (batch * (m + n) * k * arithmetic.a.size + written) / bandwidth
    reduction = (splits > 1) * (_REDUCE_MICROSECONDS + 1e6 * written / bandwidth)
    return _LAUNCH_MICROSECONDS + 1e6 * slowest(_SHARPNESS, on_the_sms, in_memory) + reduction
