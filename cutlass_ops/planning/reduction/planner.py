"""Chooses whether a reduction happens inside the product's kernel, or on blocks of the product in scratch memory."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ...kernels.common.primitives import ceil_div
from ...kernels.program import Program
from ...kernels.reduction.partials import SEGMENT_GRAIN
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...problems.reductions import ReducedProblem
from ...tuning.choice import Choice
from ..thin import LONGEST_THIN_SIDE
from .fused import FusedPlanner, can_fuse
from .stored import StoredPlanner

SUFFIX = "_reduce"
"""Ends the name of a tile that reduces."""
_TILE_ROWS = 128


def _gains_from_fusing(job: ReducedProblem, gpu: Gpu) -> bool:
    """Tiles that reduce cannot split k, so they must fill the GPU. A thin product is small beside its operands."""
    batch, m, n, _ = job.sizes
    tiles = batch * ceil_div(m, _TILE_ROWS) * ceil_div(n, SEGMENT_GRAIN)
    return min(m, n) > LONGEST_THIN_SIDE and 2 * tiles >= gpu.sm_count


class ReducingPlanner:
    """Offers fused and stored reductions. Its kind, sizes and buckets are those of the one that it prefers."""

    def __init__(self, job: ReducedProblem, gpu: Gpu) -> None:
        self._job, self._gpu, self._can_fuse = job, gpu, can_fuse(job, gpu)
        self._prefers_fused = self._can_fuse and _gains_from_fusing(job, gpu)
        first = self._fused if self._prefers_fused else self._stored
        self.kind, self.sizes, self.buckets = f"{job.reduction} of {first.kind}", first.sizes, first.buckets

    @functools.cached_property
    def _fused(self) -> FusedPlanner:
        if not self._can_fuse:
            raise ValueError(f"no tile that ends in {SUFFIX} can compute this problem; use one that explain() reports")
        return FusedPlanner(self._job, self._gpu)

    @functools.cached_property
    def _stored(self) -> StoredPlanner:
        return StoredPlanner(self._job, self._gpu)

    def _owner(self, choice: Choice) -> tuple[FusedPlanner | StoredPlanner, Choice]:
        if choice.tile.endswith(SUFFIX):
            return self._fused, choice._replace(tile=choice.tile.removesuffix(SUFFIX))
        return self._stored, choice

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        is_pinned = bool(tile and tile.endswith(SUFFIX))
        if is_pinned or (self._prefers_fused and tile is None and split_k in (None, 1)):
            for choice, time in self._fused.ranked(tile and tile.removesuffix(SUFFIX), split_k):
                yield choice._replace(tile=choice.tile + SUFFIX), time
        if not is_pinned:
            yield from self._stored.ranked(tile, split_k)

    def checked(self, choice: Choice) -> Choice:
        owner, own = self._owner(choice)
        own = owner.checked(own)
        return own._replace(tile=own.tile + SUFFIX * isinstance(owner, FusedPlanner))

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.concatenate([owner.estimate([own], sizes) for owner, own in map(self._owner, choices)])

    def build(self, choice: Choice) -> Program:
        owner, own = self._owner(choice)
        owner.add(program := Program(self._gpu), own)
        return program
