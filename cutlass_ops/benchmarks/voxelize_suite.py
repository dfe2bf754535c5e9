"""The `voxelize` suite: from points to voxels, beside spconv's GPU generator if that is installed."""

import contextlib
import functools
import importlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from ..sparse import voxelize
from ..spconv.utils import PointToVoxel
from .measurements import OURS, Measurement
from .timing import Candidate, peak_mebibytes, wall_microseconds
from .workload import WorkloadInputs

POINTS = (200_000, 2_000_000, 20_000_000)
_SIZE = 0.125
"""A power of two, so that every arithmetic puts a point in the same voxel."""
_HEIGHT, _COLUMNS, _POINTS_PER_CELL, _PLACES = 64, 4, 1.5, 16


def _scan(count: int) -> tuple[Any, tuple[float, ...]]:
    """Points on a hilly surface, in random order, and its upper bounds. More points cover more ground."""
    side = math.ceil(math.sqrt(count / _POINTS_PER_CELL))
    x, y, _, intensity = torch.rand(_COLUMNS, count, generator=torch.Generator().manual_seed(0)).cuda()
    x, y = (side - 0.5) * x, (side - 0.5) * y
    z = _HEIGHT * (0.5 + 0.25 * (x / 23).sin() * (y / 31).cos() + 0.2 * ((x + y) / 57).sin())
    return torch.stack([_SIZE * x, _SIZE * y, _SIZE * z, intensity], 1), (_SIZE * side, _SIZE * side, _SIZE * _HEIGHT)


def _are_right(points: Any, sites: Any, means: Any) -> bool:
    """Checks voxels, in any order, against torch's distinct rows and float64 sums."""
    expected, numbers, counts = (points[:, :3] / _SIZE).int().unique(dim=0, return_inverse=True, return_counts=True)
    found, places = sites.unique(dim=0, return_inverse=True)
    if len(sites) != len(expected) or not torch.equal(found, expected):
        return False
    sums = points.new_zeros(len(expected), _COLUMNS, dtype=torch.float64).index_add_(0, numbers, points.double())
    return torch.allclose(means.double(), (sums / counts[:, None])[places], rtol=1e-5)


def _means(generator: Any, points: Any) -> tuple[Any, Any]:
    """The sites as x, y, z, and each voxel's mean as detection models compute it."""
    groups, sites, counts = generator(points)
    return sites.flip(1), groups.sum(dim=1) / counts[:, None]


def _rows(count: int, classes: dict[str, Any]) -> Iterator[Measurement]:
    points, high = _scan(count)
    arguments = [_SIZE] * 3, [0, 0, 0, *high], _COLUMNS, count, _PLACES, points.device
    generators = {name: own(*arguments) for name, own in classes.items()}

    def ours(_: int) -> tuple[Any, Any]:
        voxels = voxelize(points, _SIZE, bounds=(0, high))
        return voxels.coords[:, 1:], voxels.features

    def grouped(name: str, _: int) -> Any:
        return generators[name](points)

    def averaged(name: str, _: int) -> Any:
        return _means(generators[name], points)

    grouping: dict[str, Candidate] = {name: functools.partial(grouped, name) for name in generators}
    averaging: dict[str, Candidate] = {name: functools.partial(averaged, name) for name in generators} | {OURS: ours}
    for title, candidates, is_right in (
        ("PointToVoxel", grouping, _are_right(points, *averaged(OURS, 0))),
        ("means by voxelize", averaging, _are_right(points, *ours(0))),
    ):
        yield Measurement(f"{count} points, {title}", "us", wall_microseconds(candidates, calls=3), is_right)
        memory = {OURS: peak_mebibytes(candidates[OURS])}  # spconv's generator holds its buffers between calls
        yield Measurement(f"{count} points, {title}, peak memory", "MiB", memory, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    classes = {OURS: PointToVoxel}
    with contextlib.suppress(ImportError):
        classes["spconv"] = importlib.import_module("spconv.pytorch.utils").PointToVoxel
    for count in POINTS:
        yield from _rows(count, classes)
