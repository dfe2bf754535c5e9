"""spconv's voxel generators. They take the steps of `voxelize`, with spconv's arithmetic and caps."""

import math
from typing import Any

import numpy as np
import torch

from ..dispatch.op import Op
from ..ops import checks
from ..problems.sparse_maps import LONGEST_SIDE
from ..problems.voxels import VoxelGrid
from ..reference import voxels as reference
from ..sparse.voxel_building import VoxelBuilder, with_builder
from . import tensorview
from .sites import untraced

_MOST_VOXELS, _MOST_PER_VOXEL = 2**31 - 1, 1 << 20


def _floats(name: str, given: Any, lengths: tuple[int, ...]) -> np.ndarray:
    """A list of finite numbers as float32, in which spconv keeps them."""
    values = given.tolist() if hasattr(given, "tolist") else given
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {given!r}; pass a list of numbers") from None
    if array.ndim != 1 or len(array) not in lengths or not np.isfinite(array).all():
        raise ValueError(f"{name} is {values!r}, and must be {' or '.join(map(str, lengths))} finite numbers")
    return array


class _VoxelGenerator:
    """The grid and the caps of a voxel generator. Its arguments go x, y, z, and its results go z, y, x."""

    _axes: tuple[int, ...]

    def __init__(
        self,
        vsize_xyz: Any,
        coors_range_xyz: Any,
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        size = _floats("vsize_xyz", vsize_xyz, self._axes)
        self.ndim = len(size)
        low, high = _floats("coors_range_xyz", coors_range_xyz, (2 * self.ndim,)).reshape(2, -1)
        if size.min() <= 0:
            raise ValueError(f"vsize_xyz is {vsize_xyz}, and every size must be positive")
        with np.errstate(over="ignore"):
            sides = np.floor(((high - low) / size).astype(float) + 0.5)  # np.round takes halves to even
        if sides.min() < 1 or sides.max() > LONGEST_SIDE or math.prod(map(int, sides)) >= 2**63:
            raise ValueError(
                f"coors_range_xyz is {coors_range_xyz}, which with vsize_xyz {vsize_xyz} gives a grid of "
                f"{sides.tolist()} voxels. Pass the lower bounds and then the upper ones, for 1 to 2^30 voxels along "
                "each axis and fewer than 2^63 in all"
            )
        self._grid = VoxelGrid(
            tuple(low.tolist()), tuple(high.tolist()), tuple(size.tolist()), tuple(map(int, sides)), True
        )
        self.grid_size, self.vsize = list(self._grid.sides[::-1]), size[::-1].tolist()
        self.coors_range = low[::-1].tolist() + high[::-1].tolist()
        self.num_point_features = checks.count("num_point_features", num_point_features, self.ndim, _MOST_PER_VOXEL)
        self.max_num_voxels = checks.count("max_num_voxels", max_num_voxels, 1, _MOST_VOXELS)
        self.max_num_points_per_voxel = checks.count(
            "max_num_points_per_voxel", max_num_points_per_voxel, 1, _MOST_PER_VOXEL
        )

    def _check_points(self, points: Any) -> None:
        if str(points.dtype).removeprefix("torch.") not in ("float32", "float64"):
            raise TypeError(f"the points have dtype {points.dtype}; cast them to float32 or float64")
        if points.shape[1:] != (self.num_point_features,):
            raise ValueError(
                f"the points have shape {tuple(points.shape)}, and with num_point_features {self.num_point_features} "
                f"must be [N, {self.num_point_features}]"
            )

    def _on_host(self, points: np.ndarray, pads_with_mean: bool) -> tuple[np.ndarray, ...]:
        """Each voxel's points, its coordinates and its number of points, and then each point's voxel."""
        return reference.groups(points, self._grid, self.max_num_voxels, self.max_num_points_per_voxel, pads_with_mean)


class Point2VoxelCPU3d(_VoxelGenerator):
    """The voxel generator for `cumm.tensorview` arrays. It never touches CUDA, so forked workers may use it."""

    _axes = (3,)

    def _wrapped(self, points: Any, pads_with_mean: bool) -> tuple[tensorview.Tensor, ...]:
        if not hasattr(points, "numpy_view"):  # the real cumm's tensors pass too
            raise TypeError(f"points is of type {type(points).__name__}; pass cumm.tensorview.from_numpy(points)")
        self._check_points(array := points.numpy_view())
        return tuple(map(tensorview.Tensor, self._on_host(array, pads_with_mean)[:3]))

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[tensorview.Tensor, ...]:
        """Returns each voxel's points padded with zeros, its coordinates, and its number of points."""
        return self._wrapped(points, False)

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[tensorview.Tensor, ...]:
        """Returns each voxel's points padded with their mean, its coordinates, and its number of points."""
        return self._wrapped(points, True)


class PointToVoxel(_VoxelGenerator):
    """The voxel generator for torch tensors. It computes on `device`, and on the CPU never touches CUDA."""

    _axes = (2, 3, 4)

    def __init__(
        self,
        vsize_xyz: Any,
        coors_range_xyz: Any,
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        super().__init__(vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel)
        self.device = torch.device(device)

    def __call__(self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> tuple[Any, ...]:
        """Returns each voxel's points, its coordinates, and its number of points."""
        return self._voxels(pc, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Any, ...]:
        """Returns each voxel's points, its coordinates and its number of points, and each point's voxel or -1."""
        *voxels, voxel_of_point = self._voxels(pc, empty_mean)
        return *voxels, voxel_of_point.long()

    def _voxels(self, pc: torch.Tensor, empty_mean: bool) -> tuple[Any, ...]:
        if not isinstance(pc, torch.Tensor):
            raise TypeError(f"pc is of type {type(pc).__name__}; pass a torch tensor")
        self._check_points(pc)
        if self.device.type == "cpu":
            return tuple(map(torch.from_numpy, self._on_host(pc.numpy(force=True), empty_mean)))
        return self._on_device(pc.to(self.device), empty_mean)

    @untraced
    def _on_device(self, points: torch.Tensor, pads_with_mean: bool) -> tuple[Any, ...]:
        def build(builder: VoxelBuilder) -> tuple[Any, ...]:
            return builder.groups(self._grid, self.max_num_voxels, self.max_num_points_per_voxel, pads_with_mean)

        return with_builder(_OP, points, None, self.ndim, build)


_OP = Op.of_inputs(PointToVoxel, "pc", "batch")
