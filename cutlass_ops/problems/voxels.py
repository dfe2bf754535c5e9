"""The grid that points are sorted into, as plain data."""

from typing import NamedTuple


class VoxelGrid(NamedTuple):
    """A point lies in the voxel floor((position - low) / size), in float64, if low <= position < high.

    If rounding puts such a point past the last voxel, it counts as lying in the last.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    size: tuple[float, ...]
    sides: tuple[int, ...]
    follows_spconv: bool = False
    """spconv computes in the points' own dtype, ignores `high`, and drops a point that is past the last voxel."""
