"""Lists the thin choices for a product, fastest first."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice
from ..common.primitives import ceil_div
from ..transform.reduce import LARGEST_WORKSPACE
from . import cost
from .layout import RUN_LENGTH, Layout, Loop, loop_of
from .tile import SIDES, TEAMS, THREADS, Tile

_LONGEST_PLAIN_SUM = 2 * RUN_LENGTH


def obstacle(layout: Layout, tile: Tile, split_k: int, sizes: Sizes) -> str | None:
    """Why a choice cannot compute a product, or None if it can."""
    if not (loop := loop_of(layout, tile, split_k, sizes.k)):
        return "its accumulators do not fit in the registers"
    if not (loop.run_steps or layout.accumulator.is_integer) and sizes.k > _LONGEST_PLAIN_SUM * tile.team * split_k:
        return "it has no registers to keep so long a sum accurate"
    tiles = sizes.batch * ceil_div(sizes.m, tile.lines) * ceil_div(sizes.n, tile.positions)
    if max(tiles, ceil_div(tiles * tile.team, THREADS) * split_k) > 2**31 - THREADS:
        return f"it would have {tiles:,} tiles, and the limit is 2^31"
    return None


def _splits(layout: Layout, tile: Tile, loop: Loop, sizes: Sizes, most: int, gpu: Gpu) -> set[int]:
    """None, and those that give each SM two blocks or all that it can hold."""
    blocks = sizes.batch * ceil_div(sizes.m, tile.lines) * ceil_div(sizes.n, tile.positions) * tile.team / THREADS
    room = LARGEST_WORKSPACE // (math.prod(sizes[:3]) * layout.accumulator.size)
    most = min(most, room, sizes.k // (loop.depth * loop.unroll * tile.team))
    if most < 2:
        return {1}
    wanted = (per_sm * gpu.sm_count // math.ceil(blocks) for per_sm in (2, int(cost.blocks_per_sm(loop.registers))))
    return {1, *(max(1, min(splits, most)) for splits in wanted)}


def _tiles(layout: Layout, sizes: Sizes) -> Iterator[Tile]:
    for lines, positions in itertools.product(SIDES, SIDES):
        if (
            lines < 2 * sizes.m
            and positions < 2 * sizes.n
            and (loop := loop_of(layout, Tile(lines, positions, 1), 1, sizes.k))
        ):
            yield from (Tile(lines, positions, team) for team in TEAMS if team == 1 or team * loop.depth < 2 * sizes.k)


def estimates(layout: Layout, choices: Sequence[tuple[Tile, int]], sizes: Sizes, gpu: Gpu) -> np.ndarray:
    tiles, splits = zip(*choices, strict=True)
    loops = [loop for tile, split_k in choices if (loop := loop_of(layout, tile, split_k, sizes.k))]
    return cost.microseconds(layout, tiles, loops, splits, sizes, gpu)


@functools.lru_cache(1024)
def ranked(
    layout: Layout, sizes: Sizes, most_splits: int, pinned: Tile | None, split_k: int | None, gpu: Gpu
) -> list[tuple[Choice, float]]:
    choices = []
    for tile in [pinned] if pinned else _tiles(layout, sizes):
        if loop := loop_of(layout, tile, 1, sizes.k):
            splits = [min(split_k, most_splits)] if split_k else _splits(layout, tile, loop, sizes, most_splits, gpu)
            choices += [(tile, own) for own in sorted(splits) if not obstacle(layout, tile, own, sizes)]
    times = estimates(layout, choices, sizes, gpu).tolist() if choices else []
    return [(Choice(tile.name, splits), time) for time, (tile, splits) in sorted(zip(times, choices, strict=True))]
