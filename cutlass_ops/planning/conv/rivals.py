"""Plans a layer by whichever method is fastest."""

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
from ..planner import copy_microseconds
from ..rivals import product_planner
from . import borders, col2im, merged_groups, patches, staged, subpixel
from .direct import DirectPlanner
from .filters import FilterPlanner
from .implicit import ImplicitGemmPlanner
from .preparation import has_pixels_inside, stores_singly
from .steps import StepsPlanner

_PREFIXES = "col2im", "subpixel", "staged", "merged", "patches"
_ENDINGS = {"_direct": "direct", "_filter": "filter", "_toeplitz": "filter", "polyphase": "filter"}
_PHASE_MICROSECONDS = 2.0
_CYCLES_PER_SINGLE_STORE = 2.5
_THIN_SHORTFALL = 1.5
"""Measured over predicted times on an H200, of implicit GEMMs whose pixels are half a sector."""
_FEWEST_FILTER_TAPS, _WORD_CHANNELS = 13, 8


def method_of(tile: str) -> str:
    """The method that a tile's name starts or ends with, or "" for a product's own tile."""
    start = tile.partition("_")[0]
    return start if start in _PREFIXES else next((_ENDINGS[end] for end in _ENDINGS if tile.endswith(end)), "")


class _Rival(NamedTuple):
    planner: Any
    prefix: str = ""
    factor: float = 1
    """For its predicted times: how many such jobs there are, or by how much its model is known to fall short."""
    microseconds: float = 0
    """What the planner's own model leaves out."""

    def own(self, choice: Choice) -> Choice:
        return choice._replace(tile=choice.tile.removeprefix(self.prefix))

    def named(self, choice: Choice) -> Choice:
        return choice._replace(tile=self.prefix + choice.tile)

    def ranked(self, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        for choice, time in self.planner.ranked(tile and tile.removeprefix(self.prefix), split_k):
            yield self.named(choice), self.factor * time + self.microseconds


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
                return own.factor * own.planner.estimate([choice], sizes)[0] + own.microseconds
            whole = own.factor * own.planner.estimate([own.own(choice)], own.planner.sizes)[0] + own.microseconds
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
        and has_pixels_inside(job.a)
    )


def _direct(job: Convolution, gpu: Gpu) -> _Rival:
    return _Rival(DirectPlanner(job, gpu))


def _implicit(job: Convolution, gpu: Gpu) -> _Rival:
    planner = ImplicitGemmPlanner(job, gpu)
    stores = (
        math.prod(job.out.shape) * _CYCLES_PER_SINGLE_STORE / (gpu.sm_count * gpu.clock_hz) if stores_singly(job) else 0
    )
    launches = _PHASE_MICROSECONDS * (col2im.phase_count(job) - 1)
    return _Rival(planner, "", 1, planner.copy_microseconds + launches + 1e6 * stores)


def _rewritten(name: str, layers: Any, job: Convolution, gpu: Gpu, microseconds: float, count: int = 1) -> _Rival:
    """A method that runs `count` like implicit GEMMs, and launches that take so long around them."""
    first = _implicit(next(layers(job, Program(gpu))), gpu)
    planner = StepsPlanner(functools.partial(layers, job), ImplicitGemmPlanner, gpu)
    return _Rival(planner, f"{name}_", count, count * first.microseconds + microseconds)


def _may_gain_from_direct_kernels(job: Convolution) -> bool:
    """They copy no image. Tensor cores do little for a few channels of a wide type, or under a single tap."""
    fewer = min(job.weights.shape[1], job.weights.positions)
    is_copied_pointwise = max(spatial(job.weights)) == 1 and has_pixels_inside(job.a)
    return fewer <= (4 * _WORD_CHANNELS if is_copied_pointwise else _WORD_CHANNELS * (job.a.dtype.size >= 4))


def _other_methods(job: Convolution, gpu: Gpu) -> Iterator[tuple[str, _Rival]]:
    if col2im.may_gain(job):
        planner = StepsPlanner(functools.partial(col2im.products, job), product_planner, gpu)
        yield "col2im", _Rival(planner, "col2im_", col2im.batch_count(job), col2im.summing_microseconds(job, gpu))
    if subpixel.may_gain(job):
        around = subpixel.shuffling_microseconds(job, gpu) + copy_microseconds(1, 2 * job.b.distinct_bytes, gpu)
        yield "subpixel", _rewritten("subpixel", subpixel.layers, job, gpu, around, subpixel.batch_count(job))
    if staged.may_gain(job):
        yield (
            "staged",
            _rewritten("staged", staged.layers, job, gpu, copy_microseconds(1, 2 * job.out.distinct_bytes, gpu)),
        )
    if merged_groups.may_gain(job):
        yield "merged", _rewritten("merged", merged_groups.layers, job, gpu, copy_microseconds(1, 0, gpu))
    if rows := patches.as_rows(job) or patches.sampled(job):
        yield "patches", _implicit(rows, gpu)._replace(prefix="patches_")
    if _is_long_filter(job):
        yield "filter", _Rival(FilterPlanner(job, gpu))
    fewer = min(job.weights.shape[1], job.weights.positions)
    if job.has_thin_groups and job.a.dtype.size == 2 and fewer == _WORD_CHANNELS:
        yield "", _implicit(job, gpu)._replace(factor=_THIN_SHORTFALL)
    if not job.has_thin_groups and _may_gain_from_direct_kernels(job):
        yield "direct", _direct(job, gpu)


def layer_planner(job: Convolution, gpu: Gpu) -> Any:
    if job.border is not Border.CONSTANT:
        return StepsPlanner(functools.partial(borders.without_border, job), layer_planner, gpu)
    if not (others := dict(_other_methods(job, gpu))):
        return DirectPlanner(job, gpu) if job.has_thin_groups else ImplicitGemmPlanner(job, gpu)
    return LayerPlanner((_direct if job.has_thin_groups else _implicit)(job, gpu), others, gpu)
