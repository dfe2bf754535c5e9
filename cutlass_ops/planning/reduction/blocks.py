"""Cuts a reduced product into blocks and their lines into segments, and joins the segments' partial results."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator

from ...kernels.common.primitives import ceil_div, round_up
from ...kernels.program import Program
from ...kernels.reduction.partials import SEGMENT_GRAIN
from ...kernels.reduction.stored import add_stored_reduction
from ...kernels.transform.permute import safe_to_read
from ...kernels.transform.repack import reserve_copy
from ...problems.arrays import Operand
from ...problems.dtypes import DType, int32
from ...problems.epilogue import Partials
from ...problems.gpu import Gpu
from ...problems.jobs import Problem
from ...problems.reductions import ReducedProblem, compared_as
from ...problems.symbolic import starts
from .. import panels
from ..panels import Extents

AddBlock = Callable[[Program, Problem, Partials], None]
"""Adds the launches that compute a block of the product, and reduce its segments."""

_TILE_ROWS, _CLUSTER_ROWS, _MOST_WAVES = 128, 256, 8
_LEAST_SHRINKING = 16
_START_POSITIONS, _SORTING_POSITIONS = 64, 1000
"""What a segment's start costs, as so many more positions, and what each entry of a sorted list adds to that."""


def _room_for(program: Program, segments: int, results: Partials, dtype: DType) -> Partials:
    """Scratch memory for so many partial results of each line."""
    shape = (*results.outputs[0].shape[:-1], segments * results.kept)
    values = reserve_copy(program, "partial values", compared_as(dtype), shape)
    indices = results.indices and reserve_copy(program, "partial indices", int32, shape)
    return results._replace(values=values, indices=indices)


def _segment_length(values: Operand, kept: int, gpu: Gpu) -> int:
    """The length that fills whole waves of tiles best. It depends on no tile, since the order of a sum must not."""
    lines, wave = math.prod(values.shape[:-1]), _TILE_ROWS * gpu.sm_count
    lines = round_up(lines, _CLUSTER_ROWS) if lines > _CLUSTER_ROWS else lines

    def filling(waves: int) -> int:
        length = ceil_div(values.positions, max(1, waves * wave // lines))
        return round_up(max(length, _LEAST_SHRINKING * kept), SEGMENT_GRAIN)

    def cost(length: int) -> int:
        waves = ceil_div(lines * ceil_div(values.positions, length), wave)
        return waves * (length + _START_POSITIONS + _SORTING_POSITIONS * (kept - 1))

    return min(map(filling, range(1, _MOST_WAVES + 1)), key=cost)


def _add_in_segments(program: Program, values: Operand, results: Partials, add: Callable[[Partials], None]) -> None:
    """Reduces the lines of some values, by a launch that `add` makes for their segments, and then those results."""
    length = _segment_length(values, results.kept, program.gpu)
    if (segments := ceil_div(values.positions, length)) <= 1:
        add(results._replace(segment_length=length))
        return
    add(partials := _room_for(program, segments, results, values.dtype)._replace(segment_length=length))
    _add_joining(program, partials, results)


def _add_joining(program: Program, partials: Partials, results: Partials) -> None:
    assert partials.values
    add = functools.partial(add_stored_reduction, program, partials.values, partials.indices)
    _add_in_segments(program, partials.values, results._replace(first_index=0), add)


def _add_lines(program: Program, lines: Problem, width: int, results: Partials, add_block: AddBlock) -> None:
    """Reduces whole lines, in blocks of this width. Each block's results are joined to those of the ones before it."""

    def add(start: int, target: Partials) -> None:
        block = panels.block_at(lines, Extents.of(lines)._replace(n=width), (0, 0, 0, start))
        with program.scratch_scope():
            own = target._replace(first_index=start)
            _add_in_segments(program, block.out, own, functools.partial(add_block, program, block))

    def half(pair: Partials, which: int) -> Partials:
        return pair.map(operator.methodcaller("cut", -1, which * results.kept, results.kept))

    if not (later := starts(lines.out.positions, width)[1:]):
        add(0, results)
        return
    pair, spare = (_room_for(program, 2, results, lines.out.dtype) for _ in range(2))
    add(0, half(pair, 0))
    for count, start in enumerate(later, 1):
        add(start, half(pair, 1))
        _add_joining(program, pair, results if count == len(later) else half(spare, 0))
        pair, spare = spare, pair


def _parts(program: Program, job: ReducedProblem) -> Iterator[tuple[Problem, Partials]]:
    product = job.product.map(lambda operand: safe_to_read(program, operand))
    results = Partials(job.reduction.kind, job.reduction.kept, job.values, job.indices)
    for index in itertools.product(*map(range, product.out.shape[:-4])):
        yield product.map(part := operator.methodcaller("part", index)), results.map(part)


def first_part(job: ReducedProblem, gpu: Gpu) -> tuple[Problem, Partials]:
    return next(_parts(Program(gpu), job))


def fitting_extents(part: Problem, scratch_bytes: Callable[[Extents], int], bound: int) -> Extents:
    """The extents of blocks that keep within a bound, as far as they can with all of k and whole segments."""
    extents = Extents.of(part)._replace(n=max(1, part.out.positions))
    least = {"outer_batch": 1, "inner_batch": 1, "m": 1, "n": SEGMENT_GRAIN}
    while scratch_bytes(extents) > bound:
        sides = {axis: size for axis, fewest in least.items() if (size := getattr(extents, axis)) > fewest}
        halves = [extents._replace(**{axis: max(least[axis], panels.halved(size))}) for axis, size in sides.items()]
        if not halves:
            break
        extents = min(halves, key=lambda own: (scratch_bytes(own), own.m + own.n))  # a square reads the least
    return extents


def add_blocks(program: Program, job: ReducedProblem, extents: Extents, add_block: AddBlock) -> None:
    *batch, _, n = job.product.out.shape
    shape = job.product.out.part().shape
    panels.check_count(job.product, math.prod(batch[:-2]) * math.prod(map(ceil_div, shape, extents)))
    for part, results in _parts(program, job):
        for corner in itertools.product(*map(starts, shape[:3], extents)):
            lines = panels.block_at(part, extents._replace(n=n), corner)
            own = results
            for axis, start in enumerate(corner):
                own = own.map(operator.methodcaller("cut", axis, start, extents[axis]))
            with program.scratch_scope():
                _add_lines(program, lines, extents.n, own, add_block)
