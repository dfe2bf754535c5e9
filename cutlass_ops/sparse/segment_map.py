"""A map that puts rows into segments of any length, such as the points of a voxel or the voxels of a sample."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ..problems.sparse_maps import SegmentLayout


@dataclass(eq=False, repr=False, slots=True)
class SegmentMap:
    """Which of `out_count` segments each of `in_count` rows belongs to, if any. Pooling takes it like a KernelMap."""

    in_count: int
    out_count: int
    array: Any
    layout: SegmentLayout

    @property
    def layouts(self) -> Hashable:
        return self.layout

    @property
    def links(self) -> tuple[Any, Any]:
        """The arrays that the kernels read, forwards and backwards."""
        return self.array, self.array
