"""Plans any matrix product: cuts it into panels, rewrites each, and hands it to a family."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..kernels.common.primitives import ceil_div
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
    """Its choices, kind and sizes are those of the first panel, as a family sees it."""

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu = problem, gpu
        part = next(rewriting.without_overlaps(Program(gpu), problem).parts())
        rehearse = functools.cache(functools.partial(self._rehearse, part))
        self._extents = panels.largest_fitting(part, lambda extents: rehearse(extents)[0])
        super().__init__(rehearse(self._extents)[1])
        self._panel_count = math.prod(problem.out.shape[:-4]) * self._extents.count_in(Extents.of(part))

    def _rehearse(self, part: Problem, extents: Extents) -> tuple[int, Families]:
        """The scratch memory that panels of these extents need besides split-K, and the first one's families."""
        rehearsal, found = Program(self._gpu), []

        def multiply(program: Program, panel: Problem) -> None:
            found.append(Families(panel, self._gpu))
            found[0].add_most_copies(program)

        def first_slice(block: Problem) -> Iterator[Problem]:
            return itertools.islice(panels.slices(block, extents.k), 1)

        block = next(panels.blocks(part, extents))
        rewriting.add_block(rehearsal, block, first_slice, ceil_div(block.sizes.k, extents.k), multiply)
        return rehearsal.scratch_bytes, found[0]

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return ((choice, self._panel_count * time) for choice, time in self._families.ranked(tile, split_k))

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._panel_count * self._families.estimate(choices, sizes)

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        self.add(program, choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        def multiply(program: Program, panel: Problem) -> None:
            Families(panel, self._gpu).add(program, choice)

        depth = self._extents.k
        slices, count = functools.partial(panels.slices, depth=depth), ceil_div(self._problem.sizes.k, depth)
        for whole in rewriting.without_overlaps(program, self._problem).parts():
            with totalling_repeats(program, whole) as part:
                for block in panels.blocks(part, self._extents):
                    with program.scratch_scope():
                        rewriting.add_block(program, block, slices, count, multiply)


def add_epilogue_alone(program: Program, problem: Problem) -> None:
    for whole in rewriting.without_overlaps(program, problem).parts():
        with totalling_repeats(program, whole) as part:
            epilogue = in_memory_order(part.epilogue).map(lambda term: with_aligned_elements(program, term))
            add_reduction(program, epilogue, problem.sum_type, None)
