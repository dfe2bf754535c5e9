"""The steps from points to voxels, on the GPU and on the reference back end."""

import contextlib
from collections.abc import Iterator
from ctypes import sizeof
from typing import Any

import numpy as np

from ..dispatch.operands import Operands
from ..frontends import transfers
from ..kernels.sparse import voxels as programs
from ..kernels.sparse.tables import Status
from ..problems.arrays import ArraySpec
from ..problems.dtypes import float32, int32
from ..problems.sparse_maps import batch_limit
from ..problems.voxels import VoxelGrid
from ..reference import voxels as reference
from ..runtime import mailbox
from .program_runner import Held, MixedProgramRunner, runner_for, runs_on_host
from .segment_building import DistinctSites, check_batch, distinct_on_gpu, distinct_on_host

Extent = tuple[tuple[float, ...], tuple[float, ...]]


def _check_batch(batch: np.ndarray, grid: VoxelGrid) -> None:
    limit = batch_limit(grid.sides)
    check_batch(batch, limit, f"in a grid of {grid.sides} voxels it must lie between 0 and {limit - 1}")


class _OnHost:
    def __init__(self, operands: Operands) -> None:
        points, batch = operands.arrays
        self._points, self._model = transfers.to_host(points, "points"), operands.arrays[operands.lead]
        self._batch = None if batch is None else transfers.to_host(batch, "batch")

    def extent(self, axes: int) -> Extent:
        """The least and the greatest of the finite positions. If there is none, they are inf and -inf."""
        low, high = reference.extent(self._points[:, :axes])
        return tuple(low.tolist()), tuple(high.tolist())

    def voxels(self, grid: VoxelGrid, most: int) -> DistinctSites:
        """The first `most` voxels."""
        if self._batch is not None:
            _check_batch(self._batch, grid)
        return distinct_on_host(reference.located(self._points, self._batch, grid), grid.sides, most, self._model)

    def groups(self, voxels: DistinctSites, places: int, pads_with_mean: bool) -> tuple[Any, ...]:
        """The first points of each voxel as float32 [voxel, place, column], and how many it has of them."""
        numbers, count = transfers.to_host(voxels.site_of_row, "voxels"), voxels.segments.out_count
        found = reference.grouped_points(self._points, numbers, count, places, pads_with_mean)
        return tuple(transfers.like(own, self._model) for own in found)


class _OnGpu:
    """The same steps as _OnHost."""

    def __init__(self, operands: Operands, runner: MixedProgramRunner) -> None:
        runner.refuse_capture("voxelize")
        self._runner, self._points, self._batch = runner, runner.given(0), operands.arrays[1]
        self._count, self._columns = self._points.spec.shape

    def extent(self, axes: int) -> Extent:
        runner, points, of_warps = self._runner, self._points, (programs.Extent * programs.MEASURING_WARPS)()
        address = runner.scratch(sizeof(of_warps))
        runner.run(programs.measuring, (points.rows, axes), (points.address, address), self._count)
        low, high = np.frombuffer(runner.read(of_warps, address)).reshape(len(of_warps), 2, -1).transpose(1, 2, 0)
        return tuple(low[:axes].min(axis=1).tolist()), tuple(high[:axes].max(axis=1).tolist())

    def voxels(self, grid: VoxelGrid, most: int) -> DistinctSites:
        runner, points, axes = self._runner, self._points, len(grid.sides)
        batch = None if self._batch is None else runner.given(1)
        verdict = batch and mailbox.borrow(runner.device)
        spec = ArraySpec.dense((self._count, 1 + axes), int32)
        sites = Held(runner.scratch(4 * (1 + axes) * points.rows.capacity), spec)
        runner.run(
            programs.locating,
            (points.rows, batch and batch.rows, axes, grid.follows_spconv),
            (points.address, batch.address if batch else 0, sites.address, verdict.address if verdict else 0),
            self._count,
            *programs.grid_scalars(batch_limit(grid.sides), grid),
        )
        if verdict:
            verdict.seal(runner.stream)
        voxels, self._map_address, _ = distinct_on_gpu(runner, sites, grid.sides, most)
        if verdict and verdict.read(Status()).is_bad:
            _check_batch(transfers.to_host(self._batch, "batch"), grid)
        return voxels

    def groups(self, voxels: DistinctSites, places: int, pads_with_mean: bool) -> tuple[Any, ...]:
        runner, count = self._runner, voxels.segments.out_count
        groups, counts = runner.new((count, places, self._columns), float32), runner.new((count,), int32)
        facts = self._points.rows, voxels.segments.layout, places, self._columns, pads_with_mean
        addresses = self._points.address, self._map_address, groups.address, counts.address
        runner.run(programs.grouping, facts, addresses, self._count)
        return runner.result(groups), runner.result(counts)


@contextlib.contextmanager
def voxel_builder(operands: Operands) -> Iterator[_OnHost | _OnGpu]:
    """Gives the steps for the back end in use. The operands are the points, and the batch or None."""
    if runs_on_host(operands):
        yield _OnHost(operands)
        return
    with runner_for(operands) as runner:
        yield _OnGpu(operands, runner)
