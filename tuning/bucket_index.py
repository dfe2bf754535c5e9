"""Finds the measured sizes in a problem's bucket without visiting those of other buckets."""

import math
from collections.abc import Iterable

from ..problems.jobs import Sizes
from .hints import Hint, bucket


class BucketIndex:
    """The measured sizes of one kind of problem. They are grouped by a hint's buckets when that hint is first used."""

    def __init__(self, measured: Iterable[Sizes]) -> None:
        self._measured = sorted(measured)
        self._buckets: dict[Hint | None, dict[Sizes, list[Sizes]]] = {}

    def nearest_first(self, sizes: Sizes, hint: Hint | None) -> list[Sizes]:
        """The measured sizes in the bucket of `sizes`. Of two that are equally near, the smaller comes first."""

        def distance(other: Sizes) -> float:
            return sum(abs(math.log(x / y)) for x, y in zip(other, sizes, strict=True))

        if hint not in self._buckets:
            buckets: dict[Sizes, list[Sizes]] = {}
            for other in self._measured:
                buckets.setdefault(bucket(other, hint), []).append(other)
            self._buckets[hint] = buckets  # only now, since other threads may be reading
        return sorted(self._buckets[hint].get(bucket(sizes, hint), ()), key=distance)
