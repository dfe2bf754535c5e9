"""Ranks the Hopper tiles and their splits by the cost model. That takes milliseconds, so its answers are kept."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice
from ..common.primitives import ceil_div
from ..transform.reduce import LARGEST_WORKSPACE, SLICES_PER_GROUP
from . import cost
from .catalogue import catalogue
from .facts import Facts, facts_of, stacked
from .layout import Layout
from .tile import Tile

_MOST_ANSWERS = 1 << 13


@functools.lru_cache(256)
def _legal(pinned: str | None, layout: Layout, uses_workspace: bool) -> tuple[list[Tile], Facts]:
    """The pinned tile, or those of the catalogue, if they can be built, and what the cost model needs of them."""
    legal, reads_in_place = {}, layout.can_read_in_place
    for tile in catalogue() if pinned is None else [Tile.parse(pinned)]:
        if pinned or reads_in_place or not tile.in_place:
            with contextlib.suppress(ValueError):
                legal[tile] = facts_of(tile, layout, uses_workspace)
    return list(legal), stacked(list(legal.values())) if legal else {}


def facts_and_splits(layout: Layout, choices: Sequence[Choice]) -> tuple[Facts, np.ndarray]:
    """The cost model's view of checked choices: their tiles, and their splits through the workspace."""
    tiles = [Tile.parse(choice.tile) for choice in choices]
    splits = [choice.split_k // tile.cluster_k for choice, tile in zip(choices, tiles, strict=True)]
    facts = [facts_of(tile, layout, split > 1) for tile, split in zip(tiles, splits, strict=True)]
    return stacked(facts), np.array(splits)


def _microseconds(layout: Layout, gpu: Gpu, sizes: Sizes, facts: Facts, splits: np.ndarray) -> np.ndarray:
    in_16_bits = sizes._replace(k=ceil_div(sizes.k * layout.arithmetic.a.size, 2))
    return cost.microseconds(facts, splits, in_16_bits, gpu)


@functools.lru_cache(_MOST_ANSWERS)
def estimates(layout: Layout, gpu: Gpu, sizes: Sizes, choices: tuple[Choice, ...]) -> tuple[float, ...]:
    return tuple(_microseconds(layout, gpu, sizes, *facts_and_splits(layout, choices)).tolist())


def _workspace_splits(
    layout: Layout, gpu: Gpu, sizes: Sizes, facts: Facts, uses_workspace: bool, pin: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row of `facts` and a number of partial products in the workspace (1 for none)."""
    cluster_k, most = facts["cluster_k"][:, None], layout.most_splits(sizes.k)
    if pin is not None:
        splits = min(pin, most) / cluster_k
        wanted = splits % 1 == 0
    elif uses_workspace:
        # Whatever fills the SMs half, once or twice; and a few more, which can even out a last wave.
        filling = gpu.sm_count / cost.blocks_per_split(facts, sizes)[:, None]
        splits = np.hstack([filling * (0.5, 0.9, 1, 2), np.broadcast_to((2, 3), (len(filling), 2))])
        splits = np.sort(np.floor(np.minimum(splits, most / cluster_k)))
        wanted = (np.diff(splits, prepend=0) > 0) & (filling > 0.3)
        wanted &= splits * math.prod(sizes[:3]) * layout.arithmetic.accumulator.size <= LARGEST_WORKSPACE
    else:
        splits, wanted = np.ones_like(cluster_k), cluster_k <= most
    is_subtree = SLICES_PER_GROUP % cluster_k == 0
    rows, options = np.nonzero(wanted & ((splits > 1) & is_subtree if uses_workspace else splits == 1))
    return rows, splits[rows, options]


def _ranking(
    layout: Layout, gpu: Gpu, sizes: Sizes, tile: str | None, pin: int | None
) -> Iterator[tuple[Choice, float]]:
    tiles: list[Tile] = []
    all_splits, all_times = [np.empty(0)], [np.empty(0)]
    for uses_workspace in (False, True):
        legal, facts = _legal(tile, layout, uses_workspace)
        if not legal:
            continue
        rows, splits = _workspace_splits(layout, gpu, sizes, facts, uses_workspace, pin)
        if len(rows):
            tiles += [legal[row] for row in rows.tolist()]
            all_splits.append(splits)
            chosen = {name: values[rows] for name, values in facts.items()}
            all_times.append(_microseconds(layout, gpu, sizes, chosen, splits))
    splits, times = np.concatenate(all_splits), np.concatenate(all_times)
    for i in np.argsort(times, kind="stable").tolist():
        yield Choice(tiles[i].name, int(splits[i]) * tiles[i].cluster_k), float(times[i])


@functools.lru_cache(_MOST_ANSWERS)
def _favourite(
    layout: Layout, gpu: Gpu, sizes: Sizes, tile: str | None, pin: int | None
) -> tuple[Choice, float] | None:
    return next(_ranking(layout, gpu, sizes, tile, pin), None)


def ranked(layout: Layout, gpu: Gpu, sizes: Sizes, tile: str | None, pin: int | None) -> Iterator[tuple[Choice, float]]:
    """The choices that keep to a pinned tile and split, with their predicted microseconds, fastest first."""
    if favourite := _favourite(layout, gpu, sizes, tile, pin):
        yield favourite
        yield from itertools.islice(_ranking(layout, gpu, sizes, tile, pin), 1, None)
