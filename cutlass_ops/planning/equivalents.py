"""Plans that give the same bits as a selected one, on other kernels. They keep its arithmetic and its split of K."""

import contextlib
import functools
from collections.abc import Collection, Iterator

from ..kernels.sm80.tile import suffix_in
from ..kernels.thin.tile import is_thin
from ..problems.gpu import Gpu
from ..problems.jobs import Job
from ..tuning.choice import Choice, GeneralChoice
from ..tuning.selector import Selection
from . import residue_family
from .conv.rivals import method_of
from .plan import Plan
from .planners import planner_for
from .reduction.planner import ReducingPlanner

_GENERAL_SLOWDOWN = 1.6
"""How much longer than the selected tile the general one typically takes."""
_MOST_TRIED = 3


class Equivalents:
    def __init__(self, job: Job, gpu: Gpu, selection: Selection) -> None:
        self._planner, self._selection = planner_for(job, gpu), selection

    @property
    def exist(self) -> bool:
        """They do not for direct convolutions, filters and thin products, whose tiles decide the order of addition.

        Nor do they for a reduction, whose general kernel would have to store the product, nor for residues.
        """
        tile = self._selection.choice.tile
        is_unique = method_of(tile) in ("direct", "filter") or is_thin(tile) or tile.endswith(residue_family.TILE)
        return not (is_unique or isinstance(self._planner, ReducingPlanner))

    def _plan(self, choice: Choice) -> Plan:
        return Plan.of(self._planner.build(choice), self._selection._replace(choice=choice), self._planner)

    @functools.cached_property
    def general(self) -> Plan:
        """The plan whose kernels serve every size of this kind of problem."""
        return self._plan(GeneralChoice(*self._selection.choice))

    def fastest_first(self, tiles: Collection[str]) -> Iterator[Plan]:
        """The general plan, and the plans of the most promising among these tiles."""
        selected, choices = self._selection.choice, []
        for tile in tiles:
            is_alike = all(fact(tile) == fact(selected.tile) for fact in (suffix_in, method_of))
            if tile != selected.tile and not is_thin(tile) and is_alike:
                with contextlib.suppress(ValueError):
                    choices.append(self._planner.checked(selected._replace(tile=tile)))
        own, *times = self._planner.estimate([selected, *choices], self._planner.sizes) if choices else [0]
        promising = sorted(zip(times, choices, strict=True))[:_MOST_TRIED]
        yield from (self._plan(choice) for time, choice in promising if time <= _GENERAL_SLOWDOWN * own)
        yield self.general
        yield from (self._plan(choice) for time, choice in promising if time > _GENERAL_SLOWDOWN * own)
