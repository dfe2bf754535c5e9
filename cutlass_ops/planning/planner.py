"""Plans any matrix product: cuts it into panels, rewrites each, and hands it to a family."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.epilogue.repeated_rows import totalling_repeats
from ..kernels.program import Program
from ..kernels.transform.reduce import add_reduction
from ..kernels.transform.repack import with_aligned_elements
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from . import panels, rewriting
from .families import Families, ProductPlanner
from .panels import Extents


class GemmPlanner(ProductPlanner):
    """Plans a matrix product. Its choices, kind and sizes are those of the first panel, as a family sees it."""

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu = problem, gpu
        part = next(rewriting.without_overlaps(Program(gpu), problem).parts())
        rehearse = functools.cache(functools.partial(self._rehearse, part))
        self._extents = panels.largest_fitting(part, lambda extents: rehearse(extents)[0])
        super().__init__(rehearse(self._extents)[1])
        self._panel_count = math.prod(problem.out.shape[:-4]) * self._extents.count_in(Extents.of(part))

    def _rehearse(self, part: Problem, extents: Extents) -> tuple[int, Families]:
        """The scratch memory that panels of these extents need besides split-K, and the first one's families."""
        program = Program(self._gpu)
        products = rewriting.products(program, next(panels.blocks(part, extents)), extents.k)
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

    def add(self, program: Program, choice: Choice) -> None:
        for whole in rewriting.without_overlaps(program, self._problem).parts():
            with totalling_repeats(program, whole) as part:
                for block in panels.blocks(part, self._extents):
                    with program.scratch_scope():
                        self._add_products(program, rewriting.products(program, block, self._extents.k), choice)


def add_epilogue_alone(program: Program, problem: Problem) -> None:
    for whole in rewriting.without_overlaps(program, problem).parts():
        with totalling_repeats(program, whole) as part:
            epilogue = in_memory_order(part.epilogue).map(lambda term: with_aligned_elements(program, term))
            add_reduction(program, epilogue, problem.accumulator_type, None)
