"""Voxelisation in NumPy. Voxels come in the order of their first points, so the order is the same on every run."""

from typing import NamedTuple

import numpy as np


class Voxels(NamedTuple):
    """The voxels that some points occupy."""

    coords: np.ndarray
    """int32 [voxel, axis], in the points' own axis order."""
    point_to_voxel: np.ndarray
    """int64 [point]: the row of each point's voxel, or -1."""

    def earliest(self, count: int) -> "Voxels":
        """The first `count` voxels. The points of the others get -1."""
        return Voxels(self.coords[:count], np.where(self.point_to_voxel < count, self.point_to_voxel, -1))


def voxelize(positions: np.ndarray, low: np.ndarray, voxel_size: np.ndarray, sides: tuple[int, ...]) -> Voxels:
    """Puts each point in the voxel floor((position - low) / voxel_size), unless that is not finite or not in `sides`.

    The arithmetic has the arguments' own dtype, which decides the voxel of a point near a face.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        cells = np.floor((positions - low) / voxel_size)
    inside = np.flatnonzero(((cells >= 0) & (cells < np.array(sides))).all(axis=1))
    sites = cells[inside].astype(np.int32)
    keys = np.ravel_multi_index(tuple(sites.T), sides)
    _, first_points, key_of_point = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_points)
    point_to_voxel = np.full(len(positions), -1, np.int64)
    point_to_voxel[inside] = np.argsort(order)[key_of_point]
    return Voxels(sites[first_points[order]], point_to_voxel)


def grouped_points(points: np.ndarray, voxels: Voxels, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's first `most` points as [voxel, most, column], padded with zeros, and how many it has of them."""
    rows = np.flatnonzero(voxels.point_to_voxel >= 0)
    rows = rows[np.argsort(voxels.point_to_voxel[rows], kind="stable")]
    owners = voxels.point_to_voxel[rows]
    counts = np.bincount(owners, minlength=len(voxels.coords))
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[owners]
    fits = places < most
    groups = np.zeros((len(counts), most, points.shape[1]), points.dtype)
    groups[owners[fits], places[fits]] = points[rows[fits]]
    return groups, np.minimum(counts, most).astype(np.int32)
