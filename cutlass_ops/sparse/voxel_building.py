"""The steps from points to voxels, on the GPU and on the reference back end."""

from collections.abc import Callable
from ctypes import sizeof
from typing import Any, TypeVar

import numpy as np

from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..kernels.sparse import voxels as programs
from ..kernels.sparse.distinct import ClaimsSpec
from ..kernels.sparse.sites import limits
from ..kernels.sparse.tables import RowsSpec
from ..ops import checks
from ..problems.dtypes import float32, int32
from ..problems.sparse_maps import MOST_ROWS, batch_limit
from ..problems.voxels import VoxelGrid
from ..reference import voxels as reference
from .merging import DistinctSites, Merge, distinct_on_host
from .program_runner import Held, ProgramRunner, with_runner
from .segment_building import batch_rows, check_batch

_Result = TypeVar("_Result")
Extent = tuple[tuple[float, ...], tuple[float, ...]]


def _check(operands: Operands, axes: int) -> None:
    spec = checks.matrix("points", operands.specs()[0])
    if spec.dtype not in ("float32", "float64"):
        raise TypeError(
            f"points has dtype {spec.dtype}, and must be float32 or float64; {checks.cast('points', 'float32')}"
        )
    checks.aligned_elements("points", spec)
    if spec.shape[1] < axes or spec.shape[0] > MOST_ROWS:
        raise ValueError(f"points has shape {spec.shape}, and must be [N, {axes} + features], with N at most 2^29")
    if operands.arrays[1] is not None and (given := batch_rows(operands, 1)) != spec.shape[0]:
        raise ValueError(f"batch has {given} numbers, but there are {spec.shape[0]} points")


def _check_batch(batch: np.ndarray, grid: VoxelGrid) -> None:
    limit = batch_limit(grid.sides)
    check_batch(batch, limit, f"in a grid of {grid.sides} voxels it must lie between 0 and {limit - 1}")


class _OnHost:
    def __init__(self, points: Any, batch: Any, model: Any) -> None:
        self._points, self._model = transfers.to_host(points, "points"), model
        self._batch = None if batch is None else transfers.to_host(batch, "batch")

    def extent(self, axes: int) -> Extent:
        """The least and the greatest of the finite positions. If there is none, they are inf and -inf."""
        low, high = reference.extent(self._points[:, :axes])
        return tuple(low.tolist()), tuple(high.tolist())

    def voxels(self, grid: VoxelGrid) -> DistinctSites:
        if self._batch is not None:
            _check_batch(self._batch, grid)
        sites = reference.located(self._points, self._batch, grid)
        return distinct_on_host(sites, grid.sides, self._model)

    def groups(self, grid: VoxelGrid, most: int, places: int, pads_with_mean: bool) -> tuple[Any, ...]:
        """See `reference.voxels.groups`."""
        found = reference.groups(self._points, grid, most, places, pads_with_mean)
        return tuple(transfers.like(own, self._model) for own in found)


class _OnGpu:
    """The same steps as _OnHost."""

    def __init__(self, given_batch: Any, runner: ProgramRunner, points: Held, batch: Held | None) -> None:
        runner.refuse_capture("voxelize")
        self._runner, self._points, self._batch, self._given_batch = runner, points, batch, given_batch
        self._rows, (self._count, self._columns) = points.rows, points.spec.shape

    def extent(self, axes: int) -> Extent:
        runner, points, of_warps = self._runner, self._points, (programs.Extent * programs.MEASURING_WARPS)()
        address = runner.scratch(sizeof(of_warps))
        runner.run(programs.measuring, (self._rows, axes), (points.address, address), self._count)
        low, high = np.frombuffer(runner.read(of_warps, address)).reshape(len(of_warps), 2, -1).transpose(1, 2, 0)
        return tuple(low[:axes].min(axis=1).tolist()), tuple(high[:axes].max(axis=1).tolist())

    def _merged(self, grid: VoxelGrid, most: int) -> Merge:
        runner, batch, sites = self._runner, self._batch, RowsSpec.of_sites(self._rows.capacity, len(grid.sides))
        address, spec = runner.scratch(sites.capacity * sites.strides[0]), ClaimsSpec(sites, len(grid.sides))
        merge = Merge(runner, address, spec, self._count, limits(batch_limit(grid.sides), grid.sides), most)
        facts = self._rows, batch and batch.rows, grid.follows_spconv
        addresses = self._points.address, batch.address if batch else 0
        if merge.claim(programs.claiming, facts, addresses, *grid.low, *grid.high, *grid.size):
            _check_batch(transfers.to_host(self._given_batch, "batch"), grid)
        return merge

    def voxels(self, grid: VoxelGrid) -> DistinctSites:
        return self._merged(grid, MOST_ROWS).distinct_sites()

    def groups(self, grid: VoxelGrid, most: int, places: int, pads_with_mean: bool) -> tuple[Any, ...]:
        runner, merge = self._runner, self._merged(grid, most)
        groups = runner.new((merge.count, places, self._columns), float32)
        sites, counts = runner.new((merge.count, len(grid.sides)), int32), runner.new((merge.count,), int32)
        addresses = self._points.address, groups.address, sites.address, counts.address
        merge.run(programs.grouping, (self._rows, places, self._columns, pads_with_mean), addresses)
        return runner.result(groups), runner.result(sites), runner.result(counts), merge.site_of_row()


VoxelBuilder = _OnHost | _OnGpu


def with_builder(op: Op, points: Any, batch: Any, axes: int, build: Callable[[VoxelBuilder], _Result]) -> _Result:
    """Checks the points and the batch, which may be None, and calls `build` with the steps for the back end in use."""
    return with_runner(
        op,
        [points, batch],
        axes,
        lambda operands: _check(operands, axes),
        lambda model: build(_OnHost(points, batch, model)),
        lambda *given: build(_OnGpu(batch, *given)),
    )
