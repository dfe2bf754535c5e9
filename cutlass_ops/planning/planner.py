"""Plans any matrix product: cuts it into panels, rewrites each, and hands it to a family."""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.epilogue.repeated_rows import totalling_repeats
from ..kernels.program import Program
from ..kernels.transform.reduce import add_reduction
from ..kernels.transform.repack import with_aligned_elements
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..runtime.launch import Launch
from ..tuning.choice import Choice
from . import panels, rewriting
from .families import Families, ProductPlanner
from .panels import Extents


class GemmPlanner(ProductPlanner):
    """Plans a matrix product. Its choices, kind and sizes are those of the first panel, as a family sees it."""

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu = problem, gpu
        part = next(rewriting.without_overlaps(Program(gpu), problem).parts())
        scratch_bytes, families = self._rehearse(part, extents := Extents.of(part))
        if part.may_overflow or scratch_bytes > panels.LARGEST_COPIES:
            extents = panels.largest_fitting(part, functools.cache(lambda own: self._rehearse(part, own)[0]))
            families = self._rehearse(part, extents)[1]
        super().__init__(families)
        self._extents = extents
        self._panel_count = math.prod(problem.out.shape[:-4]) * self._extents.count_in(Extents.of(part))
        self.is_one_product, self.first_operand_name = self._panel_count == 1, families.problem.a.name
        if self._panel_count > panels.MOST_PRODUCTS:
            raise ValueError(
                f"the product of {problem.a.shape} and {problem.b.shape} would run as {self._panel_count:,} smaller "
                f"ones, and the limit is {panels.MOST_PRODUCTS:,}; split it into several calls"
            )

    def _rehearse(self, part: Problem, extents: Extents) -> tuple[int, Families]:
        """The scratch memory that panels of these extents need besides split-K, and the first one's families."""
        program = Program(self._gpu)
        products = rewriting.products(program, panels.block_at(part, extents), extents.k)
        families = Families(next(products), self._gpu)
        families.add_most_copies(program)
        return program.scratch_bytes, families

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return ((choice, self._panel_count * time) for choice, time in self._families.ranked(tile, split_k))

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._panel_count * self._families.estimate(choices, sizes)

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
            self._add_products(program, rewriting.products(program, block, self._extents.k), choice)
        return program.launches[first:]


def add_epilogue_alone(program: Program, problem: Problem) -> None:
    for whole in rewriting.without_overlaps(program, problem).parts():
        with totalling_repeats(program, whole) as part:
            epilogue = in_memory_order(part.epilogue).map(lambda term: with_aligned_elements(program, term))
            add_reduction(program, epilogue, problem.accumulator_type, None)
