"""Predicts the microseconds of thin tiles, from the bytes, cache lines and instructions that they need.

It takes the arrays to be dense, since a choice may depend only on the layout and the sizes. The constants are rounded
from a fit to timings on an H200.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...problems.dtypes import float64, int64
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ..architectures import architecture_of
from ..common.overlap import slowest
from ..transform.reduce import SPLITS_PER_ROUND
from .layout import ArrayLayout, Layout, Loads, Loop
from .tile import THREADS, Tile

_WARP, _CACHE_LINE, _SCHEDULERS, _REGISTERS_PER_SM, _MOST_BLOCKS_PER_SM = 32, 128, 4, 1 << 16, 8
_REGISTERS_PER_ESTIMATED = 1.15


class Constants(NamedTuple):
    launch_microseconds: float = 1.17
    reduce_microseconds: float = 1.99
    sustained_bandwidth: float = 1.01
    load_latency_cycles: float = 975
    fill_and_drain_cycles: float = 474
    cycles_per_line_read: float = 0.464
    cycles_per_line_written: float = 3.65
    instructions_per_thread: float = 108
    instructions_per_load: float = 10.3
    instructions_per_store: float = 47
    instructions_per_result: float = 1.56
    instructions_per_operation: float = 1.07
    bytes_lost_per_run: float = 5.8
    """By memory, for each separate piece of an operand that a block reads."""
    reduce_round_microseconds: float = 0.53
    sharpness: float = 1.63


CONSTANTS = Constants()


def blocks_per_sm(registers: Any) -> Any:
    return np.clip(_REGISTERS_PER_SM // (THREADS * _REGISTERS_PER_ESTIMATED * registers), 1, _MOST_BLOCKS_PER_SM)


def _spread(layout: Layout, extents: dict[str, Any], team: Any, threads: int) -> dict[str, Any]:
    """How many tiles along each axis, and how many steps along k, some neighbouring threads cover."""
    largest = getattr(layout, layout.largest)
    own, other = ("positions", "lines") if layout.largest == "b" else ("lines", "positions")
    if layout.largest == "out":
        inner = ["batch", other, own] if largest.nearest == "batch" else [other, own, "batch"]
    else:
        inner = {"k": [other], "rows": [other, own], "batch": [other, "batch"]}[largest.nearest]
    lanes = np.minimum(THREADS // team, 2 ** np.ceil(np.log2(np.prod([extents[axis] for axis in inner], axis=0))))
    covered = {"k": np.clip(threads / lanes, 1, team)}
    left = threads / covered["k"]
    for axis in dict.fromkeys([*inner, own, "batch"]):
        covered[axis] = np.minimum(left, extents[axis])
        left = left / covered[axis]
    return covered


def _cache_lines(array: ArrayLayout, extents: Sequence[Any], steps: Sequence[Any], covered: Sequence[Any]) -> Any:
    """The lines that one access of a warp touches. The sequences go batch, rows, k."""
    lines, span, stride = 1, array.dtype.size, array.dtype.size
    for axis in {"k": (2, 1, 0), "rows": (1, 2, 0), "batch": (0, 2, 1)}[array.nearest]:
        if axis or extents[0] > 1:
            span = span + (covered[axis] - 1) * steps[axis] * stride
            lines = np.minimum(lines * covered[axis], np.ceil(span / _CACHE_LINE))
            stride *= extents[axis]
    return lines


def _cycles_per_multiply_add(layout: Layout, gpu: Gpu) -> float:
    """In issue slots, of which a float32 multiply-add on a full-rate GPU takes one."""
    accumulator, architecture = layout.accumulator, architecture_of(gpu)
    if accumulator.is_integer:
        return 8 if accumulator is int64 else 2
    rate = min(64, architecture.float64_rate) if accumulator.real is float64 else architecture.float32_rate
    return _SCHEDULERS * _WARP / rate * (1 + layout.a.dtype.is_complex) * (1 + layout.b.dtype.is_complex)


def microseconds(
    layout: Layout, tiles: Sequence[Tile], loops: Sequence[Loop], splits: Sequence[int], sizes: Sizes, gpu: Gpu
) -> np.ndarray:
    """The predicted time of each tile, with its loop and its split. `sizes` go lines, then positions."""
    (batch, m, n, k), constants = map(float, sizes), CONSTANTS
    (lines, positions, team), split = np.array(tiles, float).T, np.array(splits, float)
    depth, unroll, _, registers = np.array([loop[2:] for loop in loops], float).T
    extents = {"batch": np.full(len(tiles), batch), "lines": np.ceil(m / lines), "positions": np.ceil(n / positions)}
    blocks = np.ceil(batch * extents["lines"] * extents["positions"] * team / THREADS) * split
    steps = np.ceil(k / (depth * team * split))
    warp, block = (_spread(layout, extents, team, threads) for threads in (_WARP, THREADS))

    in_memory = lines_read = instructions = np.zeros(len(tiles))
    for index, (own, axis, side, rows) in enumerate(
        [(layout.a, "lines", lines, m), (layout.b, "positions", positions, n)]
    ):
        loads, matrices = (
            Loads(*np.array([loop[index] for loop in loops], float).T),
            np.ceil(batch / 2**own.log2_reuse),
        )
        size = own.dtype.size * (not own.is_ones)
        run = block[axis] * side
        is_in_pieces = (own.nearest == "rows") * (run < rows) * (size > 0)
        in_memory = in_memory + matrices * rows * k * (size + is_in_pieces * constants.bytes_lost_per_run / run)
        count = loads.accesses * np.minimum(1, np.ceil(rows / loads.along_rows) * loads.along_rows / side)
        touched = _cache_lines(own, (matrices, rows, k), (1, side, depth), (warp["batch"], warp[axis], warp["k"]))
        lines_read = lines_read + steps * count * np.maximum(touched, loads.access_bytes / 8)
        conversions = side * depth * (0 < size != layout.accumulator.size) * (1 + (size == 1))
        instructions = instructions + steps * (loads.accesses * constants.instructions_per_load + conversions)

    results, words = lines * positions, layout.accumulator.size / 4
    multiply_adds = steps * depth * results * _cycles_per_multiply_add(layout, gpu)
    instructions = constants.instructions_per_operation * (
        instructions + multiply_adds + 2 * np.log2(team) * results * words
    )
    instructions += constants.instructions_per_thread + constants.instructions_per_result * results
    stores = np.minimum(lines, m) * np.ceil(np.minimum(positions, n) / layout.out.along_k)
    instructions += constants.instructions_per_store * stores
    covered = warp["batch"], warp["lines"], warp["positions"]
    lines_written = stores * _cache_lines(layout.out, (batch, m, n), (1, lines, positions), covered) * warp["k"] / team
    in_l1 = constants.cycles_per_line_read * lines_read + constants.cycles_per_line_written * lines_written

    partials = (split > 1) * split * batch * m * n * layout.accumulator.size
    written, per_sm = batch * m * n * layout.out.dtype.size + partials, np.ceil(blocks / gpu.sm_count)
    waits = constants.fill_and_drain_cycles + np.ceil(steps / unroll) * constants.load_latency_cycles
    cycles = (
        per_sm * THREADS / _WARP * instructions / _SCHEDULERS,
        per_sm * THREADS / _WARP * in_l1,
        np.ceil(per_sm / blocks_per_sm(registers)) * waits,
    )
    bandwidth = gpu.bytes_per_second * constants.sustained_bandwidth
    seconds = slowest(constants.sharpness, (in_memory + written) / bandwidth, *(own / gpu.clock_hz for own in cycles))
    reduction = (split > 1) * constants.reduce_microseconds + 1e6 * partials / bandwidth
    reduction += constants.reduce_round_microseconds * (split // SPLITS_PER_ROUND)
    return constants.launch_microseconds + 1e6 * seconds + reduction
