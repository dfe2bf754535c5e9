"""Plans any matrix product: cuts it into panels, rewrites each, and hands it to a family."""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.epilogue.repeated_rows import totalling_repeats
from ..kernels.program import Program
from ..kernels.transform.reduce import add_reduction
from ..kernels.transform.repack import with_aligned_elements
from ..problems.arrays import SCRATCH_SLOT
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..runtime.launch import Launch
from ..tuning.choice import Choice
from ..tuning.selector import rounded
from . import panels, rewriting
from .families import Families, ProductPlanner, ResidueFamilies
from .panels import Extents

_COPY_MICROSECONDS, _COPY_BANDWIDTH = 2.0, 0.75


def copy_microseconds(launches: int, bytes_moved: float, gpu: Gpu) -> float:
    return _COPY_MICROSECONDS * launches + 1e6 * bytes_moved / (gpu.bytes_per_second * _COPY_BANDWIDTH)


class _Copies(NamedTuple):
    """What rewriting moves for each element of a, b and the result, which the families' own models leave out."""

    bytes_moved: tuple[float, ...]
    are_batched: tuple[bool, ...]

    @classmethod
    def of(cls, given: Problem, product: Problem) -> "_Copies":
        arrays = product.a, product.b, product.out
        is_embedded = given.accumulator_type.is_complex and not product.b.dtype.is_complex
        passes = 2, 1.5 if is_embedded else 2, 2
        moved = (own.dtype.size * count * (own.slot == SCRATCH_SLOT) for own, count in zip(arrays, passes, strict=True))
        return cls(tuple(moved), tuple(any(own.strides[:-2]) for own in arrays))

    def microseconds(self, sizes: Sizes, gpu: Gpu) -> float:
        batch, m, n, k = sizes
        arrays = zip((m * k, k * n, m * n), self.bytes_moved, self.are_batched, strict=True)
        moved = sum(count * size * (batch if is_batched else 1) for count, size, is_batched in arrays)
        return copy_microseconds(sum(map(bool, self.bytes_moved)), moved, gpu)


class GemmPlanner(ProductPlanner):
    """Plans a matrix product. Its choices, kind and sizes are those of the first panel, as a family sees it.

    With `converts` its choices are the converting tiles.
    """

    _families: Families

    def __init__(self, problem: Problem, gpu: Gpu, converts: bool = False) -> None:
        self._problem, self._gpu, self._converts = problem, gpu, converts
        part = next(rewriting.without_overlaps(Program(gpu), problem).parts())
        scratch_bytes, families = self._rehearse(part, extents := Extents.of(part))
        if part.may_overflow or scratch_bytes > panels.LARGEST_COPIES:
            extents = panels.largest_fitting(part, functools.cache(lambda own: self._rehearse(part, own)[0]))
            families = self._rehearse(part, extents)[1]
        super().__init__(families)
        self._extents, self._copies = extents, _Copies.of(part, families.problem)
        self._panel_count = math.prod(problem.out.shape[:-4]) * self._extents.count_in(Extents.of(part))
        self.is_one_product, self.first_operand_name = self._panel_count == 1, families.problem.a.name
        panels.check_count(problem, self._panel_count)

    def _rehearse(self, part: Problem, extents: Extents) -> tuple[int, Families]:
        """The scratch memory that panels of these extents need besides split-K, and the first one's families."""
        program = Program(self._gpu)
        products = rewriting.products(program, panels.block_at(part, extents), extents.k, self._converts)
        families = self._families_type(next(products), self._gpu, self._converts)
        families.add_most_copies(program)
        return program.scratch_bytes, families

    def ranked_for(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        copies, ranked = self._copies.microseconds(sizes, self._gpu), self._families.ranked_for(sizes, tile, split_k)
        return ((choice, self._panel_count * (time + copies)) for choice, time in ranked)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self.ranked_for(rounded(self.sizes, self.buckets, None), tile, split_k)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._panel_count * (
            self._families.estimate(choices, sizes) + self._copies.microseconds(sizes, self._gpu)
        )

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        self.add(program, choice)
        return program

    def outline(self, choice: Choice) -> Program:
        """A program to describe but never to run: like blocks repeat the first one's launches, addresses and all."""
        program = Program(self._gpu)
        self.add(program, choice, is_outline=True)
        return program

    def add(self, program: Program, choice: Choice, is_outline: bool = False) -> None:
        for whole in rewriting.without_overlaps(program, self._problem).parts():
            with totalling_repeats(program, whole) as part:
                known: dict[Hashable, list[Launch]] = {}
                for corner in panels.corners(part, self._extents):
                    key = panels.layout_at(part, self._extents, corner) if is_outline else len(known)
                    if key in known:
                        program.launches += known[key]
                    else:
                        known[key] = self._add_block(program, panels.block_at(part, self._extents, corner), choice)

    def _add_block(self, program: Program, block: Problem, choice: Choice) -> list[Launch]:
        """Adds the launches of one block of the result, and returns them."""
        first = len(program.launches)
        with program.scratch_scope():
            products = rewriting.products(program, block, self._extents.k, self._converts)
            self._add_products(program, products, choice)
        return program.launches[first:]


class ResiduePlanner(GemmPlanner):
    """Like a converting tile, its kernels read the operands as they are stored."""

    _families_type = ResidueFamilies

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        super().__init__(problem, gpu, converts=True)
        self.is_one_product = False


def add_epilogue_alone(program: Program, problem: Problem) -> None:
    for whole in rewriting.without_overlaps(program, problem).parts():
        with totalling_repeats(program, whole) as part:
            epilogue = in_memory_order(part.epilogue).map(lambda term: with_aligned_elements(program, term))
            add_reduction(program, epilogue, problem.accumulator_type, None)
