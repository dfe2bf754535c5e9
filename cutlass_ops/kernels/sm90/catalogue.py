"""The Hopper tiles that planning and tuning consider. Any other legal one can be pinned."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from .resources import Traits, resources
from .tile import Tile

_WIDTHS = {
    64: (8, 16, 32, 48, 64, 80, 96, 112, 128, 192, 256),
    128: (8, 16, 32, 48, *range(64, 257, 16)),
    192: (64, 96, 128, 144, 160, 176, 192),
    256: (64, 96, 112, 128, 144, 160, 176),
}
_WIDTHS_FOR_CLUSTER_SUMS = (8, 16, 32, 48, 64, 96, 128)
_WIDTHS_IN_PLACE = (8, 16, 32, 64, 128, 192, 256)
_MULTICASTS = ((1, 1), (2, 1), (1, 2))


def _shapes() -> Iterator[Tile]:
    for m, widths in _WIDTHS.items():
        for n, (cluster_m, cluster_n) in itertools.product(widths, _MULTICASTS):
            if cluster_m * cluster_n == 1 or n >= 64:  # narrow tiles wait for memory, not for L2
                yield Tile(m, n, cluster_m, cluster_n)
    for m, n in ((64, 64), (64, 96), (64, 128), *((128, n) for n in range(64, 161, 16))):
        yield Tile(m, n, cluster_m=2, cluster_n=2)
    for n, (cluster_m, cluster_n) in itertools.product((80, 112, 160, 192), _MULTICASTS[:2]):
        yield Tile(128, n, cluster_m, cluster_n, cluster_k=2)
    for m, n in itertools.product((64, 128), _WIDTHS_FOR_CLUSTER_SUMS):
        yield from (Tile(m, n, cluster_k=blocks) for blocks in (2, 3, 4, 6, 8))
        if n >= 64:
            yield from (Tile(m, n, cluster_m=2, cluster_k=blocks) for blocks in (2, 3))


def _suits(tile: Tile) -> bool:
    if tile.in_place and not (tile.n in _WIDTHS_IN_PLACE and tile.cluster_k in (1, 2, 4)):
        return False
    try:
        resources(tile, Traits(b_k_major=True, word_bytes=(8 * tile.in_place, 0), finishes_early=True, output_bytes=2))
    except ValueError:
        return False
    return True


@functools.cache
def catalogue() -> tuple[Tile, ...]:
    """The default Hopper tiles. Each can be built for the least demanding layout, but not for every one."""
    variants = (
        replace(tile, half=half, swapped=swapped, in_place=in_place)
        for tile in _shapes()
        for half, swapped, in_place in itertools.product((False, True), repeat=3)
    )
    return tuple(filter(_suits, variants))
