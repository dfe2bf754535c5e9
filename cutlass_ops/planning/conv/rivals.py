"""Plans a layer on whichever is fastest: its usual kernels, col2im, rows of patches, or the kernels of filters."""

import functools
import heapq
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...kernels.filter.tiled import LONGEST_STRIDE
from ...kernels.program import Program
from ...problems.convolution import Border, Convolution, Role, spatial
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice
from ...tuning.fine_buckets import FineBuckets
from ..rivals import product_planner
from . import borders, col2im, patches
from .direct import DirectPlanner
from .filters import FilterPlanner
from .implicit import ImplicitGemmPlanner
from .steps import StepsPlanner

_PREFIXES = "col2im", "patches"
_ENDINGS = {"_direct": "direct", "_filter": "filter", "_toeplitz": "filter", "polyphase": "filter"}
_PHASE_MICROSECONDS = 2.0
_FEWEST_FILTER_TAPS = 13


def method_of(tile: str) -> str:
    """One of "direct", "filter", "col2im" and "patches", or "" for a product's own tile."""
    start = tile.partition("_")[0]
    return start if start in _PREFIXES else next((_ENDINGS[end] for end in _ENDINGS if tile.endswith(end)), "")


class _Rival(NamedTuple):
    planner: Any
    prefix: str = ""
    calls: int = 1
    """How many jobs like the one that the planner has."""
    microseconds: float = 0
    """What the planner's own model leaves out."""

    def own(self, choice: Choice) -> Choice:
        return choice._replace(tile=choice.tile.removeprefix(self.prefix))

    def named(self, choice: Choice) -> Choice:
        return choice._replace(tile=self.prefix + choice.tile)

    def ranked(self, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        for choice, time in self.planner.ranked(tile and tile.removeprefix(self.prefix), split_k):
            yield self.named(choice), self.calls * time + self.microseconds


class LayerPlanner:
    """Offers all its rivals' choices. Its kind and sizes are the usual planner's, which stored tuning records name."""

    buckets: FineBuckets | None = None

    def __init__(self, usual: _Rival, others: dict[str, _Rival], gpu: Gpu) -> None:
        self._usual, self._others, self._gpu = usual, others, gpu
        self.kind, self.sizes = usual.planner.kind, usual.planner.sizes

    def _owner(self, tile: str) -> _Rival:
        return self._others.get(method_of(tile), self._usual)  # which refuses what is not its own

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        rivals = [self._usual, *self._others.values()] if tile is None else [self._owner(tile)]
        return heapq.merge(*(own.ranked(tile, split_k) for own in rivals), key=operator.itemgetter(1))

    def checked(self, choice: Choice) -> Choice:
        return (own := self._owner(choice.tile)).named(own.planner.checked(own.own(choice)))

    def variants(self, choice: Choice) -> list[Choice]:
        own = self._owner(choice.tile)
        return list(map(own.named, own.planner.variants(own.own(choice))))

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        def time(choice: Choice) -> float:
            if (own := self._owner(choice.tile)) is self._usual:
                return own.planner.estimate([choice], sizes)[0] + own.microseconds
            whole = own.calls * own.planner.estimate([own.own(choice)], own.planner.sizes)[0] + own.microseconds
            return whole * math.prod(sizes) / math.prod(self.sizes)

        return np.array(list(map(time, choices)))

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        (own := self._owner(choice.tile)).planner.add(program, own.own(choice))


def _is_long_filter(job: Convolution) -> bool:
    """Whether each group is one long filter, on an image whose pixels are neighbours in memory."""
    longest_stride = {Role.FORWARD: LONGEST_STRIDE, Role.GRAD_INPUT: 1, Role.GRAD_WEIGHT: 0}[job.role]
    return (
        job.weights.shape[1] == job.weights.positions == 1
        and all(own.dilation == 1 and own.stride <= longest_stride for own in job.windows)
        and math.prod(spatial(job.weights)) >= _FEWEST_FILTER_TAPS
        and job.a.dtype.size in job.a.strides[2:-1]
    )


def layer_planner(job: Convolution, gpu: Gpu) -> Any:
    if job.border is not Border.CONSTANT:
        return StepsPlanner(functools.partial(borders.without_border, job), layer_planner, gpu)
    usual, others = DirectPlanner(job, gpu) if job.has_thin_groups else ImplicitGemmPlanner(job, gpu), {}
    if col2im.may_gain(job):
        planner = StepsPlanner(functools.partial(col2im.products, job), product_planner, gpu)
        others["col2im"] = _Rival(planner, "col2im_", col2im.batch_count(job), col2im.summing_microseconds(job, gpu))
    if rows := patches.as_rows(job):
        on_rows = ImplicitGemmPlanner(rows, gpu)
        others["patches"] = _Rival(on_rows, "patches_", microseconds=on_rows.copy_microseconds)
    if _is_long_filter(job):
        others["filter"] = _Rival(FilterPlanner(job, gpu))
    if not others:
        return usual
    copies = usual.copy_microseconds if isinstance(usual, ImplicitGemmPlanner) else 0
    return LayerPlanner(
        _Rival(usual, microseconds=copies + _PHASE_MICROSECONDS * (col2im.phase_count(job) - 1)), others, gpu
    )
