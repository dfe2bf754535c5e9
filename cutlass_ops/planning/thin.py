"""Plans a product on the thin family, alone or as a rival of the tensor-core tiles."""

import heapq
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
from ..kernels.thin.tile import Tile, is_thin
from ..kernels.transform.permute import safe_to_read
from ..kernels.transform.reduce import Workspace, add_reduction
from ..problems import dtypes
from ..problems.arrays import MOST_FOLDS, Ones, Operand
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from ..tuning.fine_buckets import FineBuckets
from ..tuning.selector import rounded
from .permuting import PermutingPlanner, with_k_unfolded
from .planner import GemmPlanner

_LONGEST_THIN_SIDE = 32
_MOST_REDUCTIONS = 16
"""The reduction of split-K takes two batch axes, and a launch for each index of the others."""
_COPY_MICROSECONDS, _COPY_BANDWIDTH = 2.0, 0.75
_MARGIN = 1.2
"""How much faster a thin kernel must be than tiles of 8 or 16 bits, which reach memory speed too and have stand-ins."""


def needs_thin_kernels(problem: Problem) -> bool:
    """Whether tensor cores have no way to compute it."""
    return isinstance(problem.b, Ones) or problem.operand_types[0] in (dtypes.int32, dtypes.int64)


def may_gain_from_thin_kernels(problem: Problem) -> bool:
    is_indexed = problem.updates or problem.a.picks or problem.b.picks
    return not is_indexed and any(side <= _LONGEST_THIN_SIDE for side in problem.sizes[1:])


def _readable(program: Program, problem: Problem) -> Problem:
    """A product with its result in memory order, and with copies of what a thin kernel cannot read."""
    problem = problem.map(lambda operand: safe_to_read(program, operand))
    problem = problem.map(lambda own: with_k_unfolded(program, own) if len(own.folds) > MOST_FOLDS else own)
    return problem.transposed if problem.out.is_column_major else problem


def _part(index: tuple[int, ...]) -> operator.methodcaller:
    return operator.methodcaller("part", index)


class ThinPlanner:
    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu, self.readable = problem, gpu, _readable(Program(gpu), problem)
        self._layout, self.sizes = Layout.of(self.readable), self.readable.sizes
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
        program, layout, tile = Program(self._gpu), self._layout, Tile.parse(choice.tile)
        problem = _readable(program, self._problem)
        if choice.split_k == 1:
            add_thin_product(program, problem, layout, tile, Target(problem.epilogue))
            return program
        workspace = Workspace.reserve(program, problem.out, layout.accumulator, choice.split_k)
        target = Target(workspace.partial(0, problem.out.positions), choice.split_k, workspace.split_stride)
        add_thin_product(program, problem, layout, tile, target)
        for part in map(_part, itertools.product(*map(range, problem.out.shape[:-4]))):
            own = replace(workspace, first=part(workspace.first))
            add_reduction(program, problem.epilogue.map(part), layout.accumulator, own)
        return program


class ThinOrTiledPlanner:
    """Offers the choices of both. Its kind and sizes are those of the tiles, which stored tuning records name."""

    def __init__(self, problem: Problem, tiled: GemmPlanner | PermutingPlanner, gpu: Gpu) -> None:
        self._thin, self._tiled, self._gpu = ThinPlanner(problem, gpu), tiled, gpu
        self.kind, self.sizes = tiled.kind, tiled.sizes
        # The sizes of one panel among several do not tell those of the whole.
        self.buckets = tiled.buckets if tiled.is_one_product else None
        thin = self._thin.readable
        self._is_swapped = tiled.first_operand_name != thin.a.name
        self._copied_bytes = self._bytes_copied_for_tiles(thin)
        self._margin = _MARGIN if problem.operand_types[0].size <= 2 else 1

    @staticmethod
    def _bytes_copied_for_tiles(problem: Problem) -> tuple[int, int]:
        """For each element of a and of b, what the tiles' own models leave out: promotion, and complex as real."""
        dtype, a, b = problem.operand_types[0], problem.a, problem.b.transposed

        def copied(own: Operand, is_embedded: bool) -> int:
            is_as_needed = own.dtype.size == dtype.size and (own.has_contiguous_lines or not dtype.is_complex)
            return 0 if is_as_needed and not is_embedded else own.dtype.size + dtype.size * (1 + is_embedded)

        embeds_a = b.distinct_bytes > 2 * (a.distinct_bytes + problem.out.distinct_bytes)
        return copied(a, dtype.is_complex and embeds_a), copied(b, dtype.is_complex and not embeds_a)

    def _thin_sizes(self, sizes: Sizes) -> Sizes:
        """The thin kernel's sizes for a product whose tiles see these."""
        order = (0, 2, 1, 3) if self._is_swapped else range(4)
        return Sizes(*(ceil_div(own * sizes[i], self.sizes[i]) for own, i in zip(self._thin.sizes, order, strict=True)))

    def _copy_microseconds(self, sizes: Sizes) -> float:
        (batch, m, n, k), (of_a, of_b) = sizes, self._copied_bytes
        moved = batch * k * (m * of_a + n * of_b) / (self._gpu.bytes_per_second * _COPY_BANDWIDTH)
        return _COPY_MICROSECONDS * (bool(of_a) + bool(of_b)) + 1e6 * moved

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        sizes = self._thin_sizes(rounded(self.sizes, self.buckets, None))
        if tile is not None and is_thin(tile):
            return self._thin.ranked_for(sizes, tile, split_k)
        copies = self._copy_microseconds(sizes)
        tiled = ((choice, time + copies) for choice, time in self._tiled.ranked(tile, split_k))
        thin = self._thin.ranked_for(sizes, None, split_k) if tile is None else ()
        return heapq.merge(tiled, ((choice, self._margin * time) for choice, time in thin), key=operator.itemgetter(1))

    def _owner(self, choice: Choice) -> ThinPlanner | GemmPlanner | PermutingPlanner:
        return self._thin if is_thin(choice.tile) else self._tiled

    def checked(self, choice: Choice) -> Choice:
        return self._owner(choice).checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._owner(choice).variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        thin_sizes, times = self._thin_sizes(sizes), np.empty(len(choices))
        if thin := [index for index, choice in enumerate(choices) if is_thin(choice.tile)]:
            times[thin] = self._margin * self._thin.estimate([choices[index] for index in thin], thin_sizes)
        if tiled := [index for index, choice in enumerate(choices) if not is_thin(choice.tile)]:
            times[tiled] = self._tiled.estimate([choices[index] for index in tiled], sizes)
            times[tiled] += self._copy_microseconds(thin_sizes)
        return times

    def build(self, choice: Choice) -> Program:
        return self._owner(choice).build(choice)

    def outline(self, choice: Choice) -> Program:
        owner = self._owner(choice)
        return owner.outline(choice) if isinstance(owner, GemmPlanner) else owner.build(choice)
