"""The voxels of points in NumPy. They are those of the kernels, number for number."""

import numpy as np

from ..problems.voxels import VoxelGrid
from .segments import distinct_sites, sorted_rows


def extent(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of the finite positions. If there is none, they are inf and -inf."""
    finite = positions[np.isfinite(positions).all(axis=1)]
    return finite.min(axis=0, initial=np.inf), finite.max(axis=0, initial=-np.inf)


def located(points: np.ndarray, batch: np.ndarray | None, grid: VoxelGrid) -> np.ndarray:
    """Each point's site, as int32 [point, 1 + axes]. The batch is -1 for a point that lies in no voxel."""
    sites, is_inside = np.empty((1 + len(grid.sides), len(points)), np.int32), np.ones(len(points), bool)
    for axis, (low, high, size, side) in enumerate(zip(*grid[:4], strict=True)):
        at = points[:, axis].astype(points.dtype.name if grid.follows_spconv else np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            cells = ((at - low) / size).astype(np.float64, copy=False)
            is_inside &= (cells >= 0) & (cells < side) if grid.follows_spconv else (at >= low) & (at < high)
            sites[1 + axis] = np.minimum(cells, side - 1)
    sites[0] = np.where(is_inside, 0 if batch is None else batch, -1)
    return sites.T


def _grouped_points(
    points: np.ndarray, point_to_voxel: np.ndarray, voxels: int, places: int, pads_with_mean: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's first points as float32 [voxel, place, column], and how many it has of them."""
    starts, rows = sorted_rows(point_to_voxel, voxels)
    sizes = np.diff(starts)
    counts, owners = np.minimum(sizes, places), np.repeat(np.arange(voxels), sizes)
    place = np.arange(starts[-1]) - starts[owners]
    fitting = np.flatnonzero(place < places)
    groups = np.zeros((voxels, places, points.shape[1]), points.dtype.name)
    groups.reshape(-1, points.shape[1])[(owners * places + place)[fitting]] = points.take(rows[fitting], axis=0)
    if pads_with_mean:
        means = groups.sum(axis=1, keepdims=True, dtype=np.float64) / counts[:, None, None]
        np.copyto(groups, means, where=np.arange(places)[:, None] >= counts[:, None, None])
    return groups.astype(np.float32, copy=False), counts.astype(np.int32)


def groups(points: np.ndarray, grid: VoxelGrid, most: int, places: int, pads_with_mean: bool) -> tuple[np.ndarray, ...]:
    """For the first `most` voxels: their first points, their sites reversed, and how many points each lists.

    Then each point's voxel, or -1.
    """
    coords, point_to_voxel = distinct_sites(located(points, None, grid), grid.sides, most)
    listed, counts = _grouped_points(points, point_to_voxel, len(coords), places, pads_with_mean)
    return listed, coords[:, :0:-1].copy(), counts, point_to_voxel
