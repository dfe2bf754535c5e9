"""The Hopper tiles that planning and tuning consider. Any other legal one can be pinned."""

import functools
import itertools
from dataclasses import replace

from .resources import Traits, resources
from .tile import Tile

# A tile that seldom wins costs users more in compiles than it saves. Without those that are left out, the cost model's
# time on 5,000 random products and convolutions grows by 0.1% on average, and by 2% for the worst hundredth.
_WIDTHS = {
    "64x{}": (8, 16, 32, 64, 128, 192, 256),
    "64x{}_half": (8, 16, 32, 48, 64, 96, 112, 128),
    "64x{}_k2": (96, 128),
    "64x{}_k2_half": (8, 16, 32, 48, 64),
    "64x{}_k3": (64,),
    "64x{}_k3_half": (8, 16, 32, 48),
    "64x{}_k4": (128,),
    "64x{}_k4_half": (8, 16, 32, 48, 64),
    "64x{}_k6_half": (8, 16, 32, 48),
    "64x{}_k8": (32, 48, 64, 96, 128),
    "64x{}_k8_half": (8, 16),
    "64x{}_m2": (80, 96, 112, 128, 192),
    "64x{}_m2_half": (80, 96, 112),
    "64x{}_m2_k2": (96,),
    "64x{}_m2_k2_half": (64,),
    "64x{}_m2_n2": (96,),
    "64x{}_m2_n2_half": (64, 96),
    "64x{}_n2": (64, 112, 128, 192, 256),
    "64x{}_n2_half": (64, 80, 128),
    "128x{}": (8, 16, 32, 48, 64, 96, 128, 160, 176, 192, 256),
    "128x{}_half": (8, 16, 32, 48, 64),
    "128x{}_k2": (8, 16, 32, 48, 112, 128, 192),
    "128x{}_k3": (64,),
    "128x{}_k3_half": (8,),
    "128x{}_k4": (16, 48, 128),
    "128x{}_k8": (16,),
    "128x{}_m2": (80, 96, 112, 144, 160, 176, 192, 208, 224, 240, 256),
    "128x{}_m2_half": (80,),
    "128x{}_m2_k2": (96, 128, 160),
    "128x{}_m2_n2": (80, 96, 112, 128, 144, 160),
    "128x{}_n2": (80, 96, 112, 128, 144, 160, 192, 208, 224, 256),
    "128x{}_n2_half": (80,),
    "192x{}": (96,),
    "192x{}_m2": (96, 144, 176, 192),
    "192x{}_n2": (96, 128, 144, 160, 176),
    "256x{}": (96,),
    "256x{}_m2": (96, 144, 160, 176),
    "256x{}_n2": (144, 160, 176),
}
_WIDTHS_IN_PLACE = (8, 16, 32, 64, 128, 192, 256)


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
        replace(Tile.parse(pattern.format(width)), swapped=swapped, in_place=in_place)
        for pattern, widths in _WIDTHS.items()
        for width, swapped, in_place in itertools.product(widths, (False, True), (False, True))
    )
    return tuple(filter(_suits, variants))
