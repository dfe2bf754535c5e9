"""Plans a product on the thin family."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..kernels.arithmetic import STAGE_BYTES
from ..kernels.common.primitives import ceil_div
from ..kernels.family import Target
from ..kernels.program import Program
from ..kernels.thin import ranking
from ..kernels.thin.launches import add_thin_product
from ..kernels.thin.layout import Layout
from ..kernels.thin.tile import Tile
from ..kernels.transform.permute import safe_to_read
from ..kernels.transform.reduce import Workspace, add_reduction
from ..problems.arrays import MOST_FOLDS
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from ..tuning.fine_buckets import FineBuckets
from ..tuning.selector import rounded
from .permuting import with_k_unfolded

LONGEST_THIN_SIDE = 32
_MOST_REDUCTIONS = 16
"""The reduction of split-K takes two batch axes, and a launch for each index of the others."""


def may_gain_from_thin_kernels(problem: Problem) -> bool:
    is_indexed = problem.updates or problem.a.picks or problem.b.picks
    return not is_indexed and any(side <= LONGEST_THIN_SIDE for side in problem.sizes[1:])


def _readable(program: Program, problem: Problem) -> Problem:
    """A product with its result in memory order, and with copies of what a thin kernel cannot read."""
    problem = problem.map(lambda operand: safe_to_read(program, operand))
    problem = problem.map(lambda own: with_k_unfolded(program, own) if len(own.folds) > MOST_FOLDS else own)
    return problem.transposed if problem.out.is_column_major else problem


def _part(index: tuple[int, ...]) -> operator.methodcaller:
    return operator.methodcaller("part", index)


class ThinPlanner:
    is_one_product = True

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu, self.readable = problem, gpu, _readable(Program(gpu), problem)
        self._layout, self.sizes = Layout.of(self.readable), self.readable.sizes
        self.first_operand_name = self.readable.a.name
        self.kind, step = f"thin gemm {self._layout}", STAGE_BYTES // problem.operand_types[0].size
        self.buckets: FineBuckets | None = FineBuckets((False, False, False), step)
        self._step = step if math.prod(problem.out.shape[:-4]) <= _MOST_REDUCTIONS else 2**31

    def ranked_for(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        pinned = None if tile is None else Tile.parse(tile)
        return iter(ranking.ranked(self._layout, sizes, ceil_div(sizes.k, self._step), pinned, split_k, self._gpu))

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        choices = self.ranked_for(rounded(self.sizes, self.buckets, None), tile, split_k)
        if (best := next(choices, None)) is None and tile is None:
            raise ValueError(f"the problem is too large: {self.sizes} has more than 2^31 tiles")
        return itertools.chain(filter(None, [best]), choices)

    def checked(self, choice: Choice) -> Choice:
        tile, split_k = Tile.parse(choice.tile), max(1, min(choice.split_k, ceil_div(self.sizes.k, self._step)))
        if reason := ranking.obstacle(self._layout, tile, split_k, self.sizes):
            raise ValueError(f"tile {choice.tile!r} cannot compute this problem: {reason}")
        return Choice(tile.name, split_k)

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return ranking.estimates(self._layout, [(Tile.parse(tile), own) for tile, own in choices], sizes, self._gpu)

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        layout, tile = self._layout, Tile.parse(choice.tile)
        problem = _readable(program, self._problem)
        if choice.split_k == 1:
            add_thin_product(program, problem, layout, tile, Target(problem.epilogue))
            return
        workspace = Workspace.reserve(program, problem.out, layout.accumulator, choice.split_k)
        target = Target(workspace.partial(0, problem.out.positions), choice.split_k, workspace.split_stride)
        add_thin_product(program, problem, layout, tile, target)
        for part in map(_part, itertools.product(*map(range, problem.out.shape[:-4]))):
            own = replace(workspace, first=part(workspace.first))
            add_reduction(program, problem.epilogue.map(part), layout.accumulator, own)

    def outline(self, choice: Choice) -> Program:
        return self.build(choice)
