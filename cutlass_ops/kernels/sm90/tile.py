"""The free choices of a Hopper kernel, and their names."""

import functools
import re
from dataclasses import dataclass, replace

SLAB_ROWS = 64
LARGEST_CLUSTER = 8

_NAME = re.compile(r"(\d{1,3})x(\d{1,3})(_m2)?(_n2)?(?:_k([2-8]))?(_half)?(_swap)?(_inplace)?(_across)?", re.ASCII)


@dataclass(frozen=True)
class Tile:
    """A Hopper kernel's configuration, named like `128x256_m2` or `64x16_k4_half_swap`: see docs/tuning.md."""

    m: int
    n: int
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_k: int = 1
    half: bool = False
    """Whether a block takes half an SM, so that two blocks, or this kernel and the next, run side by side."""
    swapped: bool = False
    """Whether the kernel computes the transposed product, so that the freely chosen width `n` covers the rows of a."""
    in_place: bool = False
    """Whether threads load misaligned operands where they lie, rather than TMA from a copy."""
    across: bool = False
    """Whether tiles are walked row by row rather than in bands. That needs no other kernel."""

    @functools.cached_property
    def name(self) -> str:
        parts = [f"{self.m}x{self.n}"]
        sides = (("m", self.cluster_m), ("n", self.cluster_n), ("k", self.cluster_k))
        parts += [f"{axis}{blocks}" for axis, blocks in sides if blocks > 1]
        flags = (("half", self.half), ("swap", self.swapped), ("inplace", self.in_place), ("across", self.across))
        return "_".join(parts + [flag for flag, present in flags if present])

    @staticmethod
    @functools.lru_cache(4096)
    def parse(name: str) -> "Tile":
        match = _NAME.fullmatch(name)
        if not match:
            raise ValueError(f"tile {name!r} is not a tile name; use one that explain() reports, such as '128x256_m2'")
        m, n, along_m, along_n, cluster_k, *flags = match.groups()
        clusters = 1 + bool(along_m), 1 + bool(along_n), int(cluster_k or 1)
        half, swapped, in_place, across = map(bool, flags)
        return Tile(int(m), int(n), *clusters, half, swapped, in_place, across)

    @property
    def consumers(self) -> int:
        """The number of warp groups that multiply. Those of a 256-row tile take two slabs each."""
        return 2 if self.m == 256 else self.m // SLAB_ROWS

    @property
    def cluster_size(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_k

    @property
    def is_persistent(self) -> bool:
        """Whether blocks loop over tiles. Not in larger clusters, as how many fit at once differs between cards."""
        return self.cluster_k == 1 and self.cluster_size <= 2

    def for_split(self, split_k: int) -> "Tile":
        """This tile with as many blocks along K as keep to the order of split_sum.cuh. A workspace takes the rest."""
        sizes = (k for k in range(self.cluster_k, 0, -1) if k == split_k or (split_k % k == 0 and k.bit_count() == 1))
        return self if (blocks := next(sizes)) == self.cluster_k else replace(self, cluster_k=blocks)
