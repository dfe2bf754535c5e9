"""Predicts the microseconds of a direct convolution. The constants are rounded from a fit to timings on an H200."""

from ...problems.gpu import Gpu
from ..architectures import architecture_of
from ..common.overlap import slowest
from .direct_kernels import DirectWork

_WARP, _SECTOR_BYTES, _SM_REGISTERS = 32, 32, 65536
_LAUNCH_MICROSECONDS, _PHASE_MICROSECONDS, _REDUCTION_MICROSECONDS = 1.3, 1.0, 4.6
_PER_STRIP, _PER_RUN, _PER_ACCESS, _PER_STORE = 150, 26, 16, 22
"""Issue slots, besides those of conversions and multiply-adds."""
_CYCLES_PER_FILTER_WORD, _CYCLES_PER_SECTOR = 2.5, 2.3
_LATENCY_CYCLES, _OTHER_REGISTERS = 55, 40


def _slots_per_run(work: DirectWork, is_gradient: bool, filter_loads: int) -> int:
    strip = work.strip
    reads, outputs = strip.rows + strip.tap_rows - 1, strip.rows * strip.outputs
    accesses = reads * strip.span + outputs * is_gradient + filter_loads
    conversions = strip.values + (reads - 1) * strip.span * (strip.channels if strip.is_depthwise else strip.inputs)
    products = strip.tap_rows * strip.taps * strip.inputs * outputs * strip.channels
    products *= 2 if work.image.dtype.size >= 8 else 1
    return _PER_RUN * reads + _PER_STRIP * is_gradient + _PER_ACCESS * accesses + conversions + products


def _sectors_per_strip(work: DirectWork, phases: int) -> float:
    """That a warp's stores touch. A phase stores its pixels singly."""
    strip, size = work.strip, work.response.dtype.size
    if work.has_channels_inside:
        return strip.outputs * strip.channels * size
    stores = strip.outputs if phases > 1 else max(1, strip.outputs * size / 16)
    return strip.channels * stores * min(_SECTOR_BYTES, max(1, strip.outputs * abs(work.response.strides[-2])))


def microseconds(work: DirectWork, is_gradient: bool, depths: list[int], growth: float, moved: int, gpu: Gpu) -> float:
    """The slowest of issue slots, the L1 cache, latency and memory.

    Args:
        work: that of the first phase.
        depths: each phase's K.
        growth: how many times the work has grown.
    """
    strip, phases = work.strip, len(depths)
    threads = growth * work.image.shape[1] * work.strips_per_image * work.channels / strip.channels / gpu.sm_count
    runs, team, stores = work.runs * sum(depths) / depths[0], 1 if is_gradient else work.team, not is_gradient
    filter_loads = stores * strip.taps * (1 if strip.reads_filter_along_inputs else strip.inputs)
    run = _slots_per_run(work, is_gradient, filter_loads)

    slots = phases * (_PER_STRIP * team + _PER_STORE * strip.outputs * stores) + runs * run
    filter_words = filter_loads * max(1, work.has_channels_inside * strip.channels * work.image.dtype.size / 4)
    sectors = stores * phases * _sectors_per_strip(work, phases)
    in_l1 = _CYCLES_PER_FILTER_WORD * runs * filter_words + _CYCLES_PER_SECTOR * sectors
    waves = threads * (strip.values + _OTHER_REGISTERS) / _SM_REGISTERS
    latency = (1 if is_gradient else work.runs / team) * (_LATENCY_CYCLES + 4 * run) + waves * runs * _LATENCY_CYCLES
    cycles = slowest(2, threads * slots / architecture_of(gpu).float32_rate, threads * in_l1 / _WARP, latency)
    launches = _LAUNCH_MICROSECONDS + _PHASE_MICROSECONDS * (phases - 1) + _REDUCTION_MICROSECONDS * is_gradient
    return launches + 1e6 * slowest(2, cycles / gpu.clock_hz, growth * moved / gpu.bytes_per_second)
