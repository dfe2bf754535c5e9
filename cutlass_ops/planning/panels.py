"""Cuts a product into panels, so that their operand copies stay small and their int32 accumulators cannot wrap."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..kernels.common.primitives import ceil_div, round_up
from ..problems.arrays import alignment_of
from ..problems.jobs import LONGEST_INT32_SUM, Problem
from ..problems.symbolic import starts

LARGEST_COPIES = 1 << 30
MOST_PRODUCTS = 1 << 17
"""The most panels, or members of a list, in one call. Each is planned by itself, in about two milliseconds."""

_GRAIN = 256
"""The multiple that panels start on, so that all are aligned alike and share their kernels."""


class Extents(NamedTuple):
    outer_batch: int
    inner_batch: int
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, part: Problem) -> "Extents":
        return cls(*(*part.out.shape, part.a.positions))

    def count_in(self, whole: "Extents") -> int:
        return math.prod(map(ceil_div, whole, self))


def check_count(problem: Problem, count: int) -> None:
    if count > MOST_PRODUCTS:
        raise ValueError(
            f"the product of {problem.a.shape} and {problem.b.shape} would run as {count:,} smaller "
            f"ones, and the limit is {MOST_PRODUCTS:,}; split it into several calls"
        )


def corners(part: Problem, extents: Extents) -> Iterator[tuple[int, ...]]:
    """Yields the first index of each block of a product's result."""
    return itertools.product(*map(starts, part.out.shape, extents))


def block_at(part: Problem, extents: Extents, corner: tuple[int, ...] = (0, 0, 0, 0)) -> Problem:
    """One block of a product's result, with all of K."""
    a, b, epilogue = part.a, part.b, part.epilogue
    for axis, start in enumerate(corner):
        cut = operator.methodcaller("cut", axis, start, extents[axis])
        a, b, epilogue = a if axis == 3 else cut(a), b if axis == 2 else cut(b), epilogue.map(cut)
    return Problem(a, b, epilogue, part.precision)


def layout_at(part: Problem, extents: Extents, corner: tuple[int, ...]) -> Hashable:
    """A key that is equal for blocks of one shape and alignment, whose launches differ only in their addresses."""
    axes = zip(part.out.shape, extents, corner, strict=False)
    return tuple((min(size, whole - start), alignment_of(start)) for whole, size, start in axes)


def slices(block: Problem, depth: int) -> Iterator[Problem]:
    for start in starts(block.a.positions, depth):
        yield replace(block, a=block.a.cut(-1, start, depth), b=block.b.cut(-2, start, depth))


def halved(extent: int) -> int:
    half = ceil_div(extent, 2)
    return round_up(half, _GRAIN) if half > _GRAIN else half


def largest_fitting(part: Problem, scratch_bytes: Callable[[Extents], int]) -> Extents:
    """The extents of a panel whose accumulators cannot wrap, and which needs no more than LARGEST_COPIES."""
    extents = Extents.of(part)
    if part.may_overflow:
        count = ceil_div(extents.k, LONGEST_INT32_SUM - _GRAIN)
        extents = extents._replace(k=round_up(ceil_div(extents.k, count), _GRAIN))
    while scratch_bytes(extents) > LARGEST_COPIES and max(extents) > 1:
        halves = (extents._replace(**{axis: halved(size)}) for axis, size in extents._asdict().items() if size > 1)
        extents = min(halves, key=scratch_bytes)
    return extents
