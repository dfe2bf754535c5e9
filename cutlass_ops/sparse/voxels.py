"""Turns points into voxels."""

import functools
import math
import reprlib
from typing import Any, NamedTuple

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..frontends.registry import is_traced
from ..ops import checks
from ..problems.sparse_maps import LONGEST_SIDE
from ..problems.voxels import VoxelGrid
from .merging import DistinctSites
from .pooling import check_reduction, pool
from .voxel_building import VoxelBuilder, with_builder

_AXES = 3
_RELATIVE_SLACK, _MOST_SLACK = 1e-6, 1e-2
"""How near a range must be to a whole number of voxels to count as that. 70.4 / 0.05 is just over 1408."""

Vector = tuple[float, ...]


class Voxels(NamedTuple):
    """The voxels that some points occupy, in the order of their first points."""

    coords: Any
    """int32 [V, 4]: the batch, and then the site in the points' own axis order."""
    features: Any
    """[V, C]: all columns of each voxel's points, reduced."""
    spatial_shape: tuple[int, ...]
    point_to_voxel: Any
    """int32 [N]: each point's row of `coords`, or -1 for a point that is outside the bounds or not finite."""
    origin: Vector
    """The position of the grid's lowest corner."""


def _vector(name: str, given: Any) -> Vector:
    values = given.tolist() if hasattr(given, "tolist") else given
    try:
        vector = tuple(map(float, values)) if isinstance(values, list | tuple) else (float(values),) * _AXES
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} is {reprlib.repr(values)}; pass a number, or one for each of 3 axes") from None
    if len(vector) != _AXES or not all(map(math.isfinite, vector)):
        raise ValueError(f"{name} is {reprlib.repr(values)}, and must be a finite number, or one for each of 3 axes")
    return vector


def _bounds(given: Any) -> tuple[Vector, Vector]:
    pair = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError(f"bounds is {reprlib.repr(pair)}; pass (low, high), each a number or one for each of 3 axes")
    low, high = _vector("bounds[0]", pair[0]), _vector("bounds[1]", pair[1])
    if not all(map(float.__lt__, low, high)):
        raise ValueError(f"bounds is {(low, high)}, and each low bound must lie below its high one")
    return low, high


@functools.lru_cache(64)
def _grid(low: Vector, high: Vector, size: Vector, are_given: bool) -> VoxelGrid:
    """The grid within bounds that are given, or else round the points' own extent, which includes `high`."""
    spans = [min((top - bottom) / step, 2 * LONGEST_SIDE) for bottom, top, step in zip(low, high, size, strict=True)]
    if are_given:
        sides = tuple(max(1, math.ceil(span - min(_RELATIVE_SLACK * span, _MOST_SLACK))) for span in spans)
    else:
        sides = tuple(math.floor(span) + 1 for span in spans)
    if max(sides) > LONGEST_SIDE or math.prod(sides) >= 2**63:
        raise ValueError(
            f"voxel_size is {size}, and the {'bounds' if are_given else 'points'} reach from {low} to {high}, but a "
            "grid may have at most 2^30 voxels along an axis and fewer than 2^63 in all; pass larger voxels, or "
            "narrower bounds"
        )
    return VoxelGrid(low, high if are_given else (math.inf,) * _AXES, size, sides)


def voxelize(points: Any, voxel_size: Any, *, bounds: Any = None, batch: Any = None, reduce: str = "mean") -> Voxels:
    """Puts each point in the voxel floor((position - low) / voxel_size), and reduces each voxel's points.

    It waits for the GPU. The voxels have the same order and the same bits on every run.

    Args:
        points: float32 or float64 [N, 3 + features].
        voxel_size: a number, or one for each axis.
        bounds: (low, high), with `high` excluded. Without them, the grid just holds all finite points.
        batch: int32 or int64 [N], the sample of each point. Without it, all are in sample 0.
        reduce: "mean", "sum", "max" or "first".
    """
    if is_traced():
        keywords = {"voxel_size": voxel_size, "bounds": bounds, "reduce": reduce}
        return dispatcher.trace(voxelize, {"points": points, "batch": batch}, keywords)
    check_reduction(reduce)
    if min(size := _vector("voxel_size", voxel_size)) <= 0:
        raise ValueError(f"voxel_size is {size}, and must be positive")
    bounded = None if bounds is None else _grid(*_bounds(bounds), size, are_given=True)
    points = np.array(points, np.float64) if isinstance(points, list | tuple) else points

    def build(builder: VoxelBuilder) -> tuple[VoxelGrid, DistinctSites]:
        if not (grid := bounded):
            low, high = builder.extent(_AXES)
            if low > high:  # no point is finite
                low = high = (0.0,) * _AXES
            grid = _grid(low, high, size, are_given=False)
        return grid, builder.voxels(grid)

    grid, (coords, point_to_voxel, segments) = with_builder(_OP, points, checks.as_indices(batch), _AXES, build)
    return Voxels(coords, pool(points, segments, reduce), grid.sides, point_to_voxel, grid.low)


_OP = Op.of_inputs(voxelize, "points", "batch")
