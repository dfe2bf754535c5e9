"""The fine buckets of sizes that share a choice, so that a new size seldom needs the cost model or a new kernel."""

import math
from typing import NamedTuple

from ..problems.jobs import Sizes

_BUCKETS_PER_OCTAVE = 32
_NARROWEST_TILE, _CACHE_LINE_ELEMENTS = 8, 64
_DEEPEST_SPLIT = 1024


def _width(size: int) -> int:
    """The width of a size's bucket. Sizes that fill only a few of the narrowest tiles each have their own."""
    if size <= 4 * _NARROWEST_TILE:
        return 1
    return max(_NARROWEST_TILE, (1 << (size - 1).bit_length()) // (2 * _BUCKETS_PER_OCTAVE))


def _largest(size: int, width: int, is_pitch: bool) -> int:
    top, alignment = size + -size % width, math.gcd(size, _CACHE_LINE_ELEMENTS)
    return top - alignment if is_pitch and alignment < min(width, _CACHE_LINE_ELEMENTS) else top


def largest_near(size: int) -> int:
    return size + -size % _width(size)


class FineBuckets(NamedTuple):
    """The buckets of one kind of product. Each lies inside one of the buckets that share a measurement."""

    pitches: tuple[bool, bool, bool]
    """Whether m, n and k are the length of an array's lines. Their alignment then decides how fast a tile is."""
    step: int
    """The elements of k in one step. A bucket has one number of steps wherever that could limit a split."""

    def largest_like(self, sizes: Sizes) -> Sizes:
        """The largest sizes in the bucket of these. A tile that fits its waves to those fits all the others too."""
        batch, m, n, k = map(int, sizes)
        widths = _width(m), _width(n), min(_width(k), self.step) if k <= _DEEPEST_SPLIT * self.step else _width(k)
        return Sizes(largest_near(batch), *map(_largest, (m, n, k), widths, self.pitches))
