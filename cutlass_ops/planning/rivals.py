"""Plans a matrix product on whichever is fastest: tensor-core tiles, converting tiles, thin kernels or residues."""

import heapq
import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from ..kernels.common.primitives import ceil_div
from ..kernels.program import Program
from ..kernels.sm80.tile import is_converting
from ..kernels.thin.tile import is_thin
from ..problems import dtypes
from ..problems.arrays import Ones
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from ..tuning.selector import rounded
from .families import can_convert
from .permuting import PermutingPlanner, may_need_permuting, tiled_planner
from .planner import GemmPlanner, ResiduePlanner
from .residue_family import TILE as RESIDUES
from .residue_family import may_gain_from_residues
from .thin import ThinPlanner, may_gain_from_thin_kernels

Rival = GemmPlanner | PermutingPlanner | ThinPlanner

MARGIN = 1.2
"""How much faster a thin kernel must be than tiles of 8 or 16 bits, which reach memory speed too and have stand-ins."""


def _family_of(tile: str) -> str:
    if tile == RESIDUES:
        return tile
    return "thin" if is_thin(tile) else "converting" if is_converting(tile) else "tiled"


class RivalsPlanner:
    """Offers all its rivals' choices. Its kind and sizes are the first one's, which stored tuning records name."""

    def __init__(self, problem: Problem, rivals: dict[str, Rival]) -> None:
        self._rivals, self._first = rivals, next(iter(rivals.values()))
        self.kind, self.sizes = self._first.kind, self._first.sizes
        # The sizes of one panel among several do not tell those of the others' products.
        self.buckets = self._first.buckets if all(own.is_one_product for own in rivals.values()) else None
        self._margins = {
            name: MARGIN if name == "thin" and problem.operand_types[0].size <= 2 else 1 for name in rivals
        }

    def _sizes_for(self, rival: Rival, sizes: Sizes) -> Sizes:
        """A rival's sizes for a product in which the first sees these."""
        order = range(4) if rival.first_operand_name == self._first.first_operand_name else (0, 2, 1, 3)
        return Sizes(*(ceil_div(own * sizes[i], self.sizes[i]) for own, i in zip(rival.sizes, order, strict=True)))

    def _owner(self, tile: str) -> Rival:
        return self._rivals.get(_family_of(tile), self._first)  # which refuses what is not its own

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        sizes = rounded(self.sizes, self.buckets, None)
        if tile is not None:
            return (owner := self._owner(tile)).ranked_for(self._sizes_for(owner, sizes), tile, split_k)

        def of(name: str, rival: Rival) -> Iterator[tuple[Choice, float]]:
            ranked = rival.ranked_for(self._sizes_for(rival, sizes), None, split_k)
            return ((choice, self._margins[name] * time) for choice, time in ranked)

        return heapq.merge(*itertools.starmap(of, self._rivals.items()), key=operator.itemgetter(1))

    def checked(self, choice: Choice) -> Choice:
        return self._owner(choice.tile).checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._owner(choice.tile).variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        times = np.empty(len(choices))
        for name, rival in self._rivals.items():
            if own := [index for index, choice in enumerate(choices) if self._owner(choice.tile) is rival]:
                estimates = rival.estimate([choices[index] for index in own], self._sizes_for(rival, sizes))
                times[own] = self._margins[name] * estimates
        return times

    def build(self, choice: Choice) -> Program:
        return self._owner(choice.tile).build(choice)

    def add(self, program: Program, choice: Choice) -> None:
        self._owner(choice.tile).add(program, choice)

    def outline(self, choice: Choice) -> Program:
        return self._owner(choice.tile).outline(choice)


def product_planner(problem: Problem, gpu: Gpu) -> RivalsPlanner | Rival:
    if isinstance(problem.b, Ones):
        return ThinPlanner(problem, gpu)
    rivals: dict[str, Rival] = {}
    has_tensor_cores = problem.operand_types[0] not in (dtypes.int32, dtypes.int64)
    if has_tensor_cores:
        rivals["tiled"] = tiled_planner(problem, gpu)
    if can_convert(problem) and not may_need_permuting(problem):
        rivals["converting"] = GemmPlanner(problem, gpu, converts=True)
    if may_gain_from_thin_kernels(problem) or not has_tensor_cores:
        rivals["thin"] = ThinPlanner(problem, gpu)
    if may_gain_from_residues(problem, gpu) and not may_need_permuting(problem):
        rivals[RESIDUES] = ResiduePlanner(problem, gpu)
    return RivalsPlanner(problem, rivals) if len(rivals) > 1 else rivals.popitem()[1]
