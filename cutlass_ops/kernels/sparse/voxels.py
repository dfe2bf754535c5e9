"""The programs that turn points into voxels. See voxels.cuh.

The first slot has the points, and the first scalar counts them.
"""

from ctypes import c_double, c_int, c_void_p

from ...problems.gpu import Gpu
from ...problems.sparse_maps import MOST_AXES, SegmentLayout
from ...problems.voxels import VoxelGrid
from ...runtime.arguments import Address, Scalar, Struct, joined, pack
from ..program import Program
from .map import Grid, SitesSpec, limits
from .segments import SegmentMapParams, pack_segment_map
from .tables import Rows, RowsSpec, add_launch

MEASURING_WARPS = 512


class Extent(Struct):
    cpp_name = "cutlass_ops::sparse::Extent"
    _fields_ = (("low", c_double * MOST_AXES), ("high", c_double * MOST_AXES))


class ExtentParams(Struct):
    cpp_name = "cutlass_ops::sparse::ExtentParams"
    _fields_ = (("points", Rows), ("of_warps", c_void_p), ("axes", c_int))


class VoxelAxis(Struct):
    cpp_name = "cutlass_ops::sparse::VoxelAxis"
    _fields_ = tuple((name, c_double * 2) for name in ("low", "high", "size"))


class LocateParams(Struct):
    cpp_name = "cutlass_ops::sparse::LocateParams"
    _fields_ = (
        ("points", Rows),
        ("batch", Rows),
        ("grid", Grid),
        ("axes", VoxelAxis * MOST_AXES),
        ("sites", c_void_p),
        ("status", c_void_p),
        ("follows_spconv", c_int),
    )


class GroupParams(Struct):
    cpp_name = "cutlass_ops::sparse::GroupParams"
    _fields_ = (
        ("points", Rows),
        ("voxels", SegmentMapParams),
        ("groups", c_void_p),
        ("counts", c_void_p),
        *((name, c_int) for name in ("places", "columns", "pads_with_mean")),
    )


def measuring(gpu: Gpu, points: RowsSpec, axes: int) -> Program:
    """The program that writes an Extent for each of MEASURING_WARPS to its second slot."""
    program, params = Program(gpu), pack(ExtentParams, points=points.pack(0, 0), of_warps=Address(1, 0), axes=axes)
    add_launch(program, "measure_extent", ExtentParams, params, 32 * MEASURING_WARPS)
    return program


def grid_scalars(batches: int, grid: VoxelGrid) -> tuple[float, ...]:
    """The scalars of `locating` after the first."""
    return *limits(batches, grid.sides), *grid.low, *grid.high, *grid.size


def locating(gpu: Gpu, points: RowsSpec, batch: RowsSpec | None, axes: int, follows_spconv: bool) -> Program:
    """The program that gives each point its site. Further slots: the batch, the sites, and a zeroed Status."""

    def axis(first: int) -> dict[str, Scalar]:
        return {name: Scalar(first + i * axes, wide=True) for i, name in enumerate(("low", "high", "size"))}

    slots = range(2 + MOST_AXES, 2 + MOST_AXES + axes)
    params = pack(
        LocateParams,
        points=points.pack(0, 0),
        batch=batch.pack(1, 0) if batch else pack(Rows),
        grid=SitesSpec(points, axes).pack_grid(),
        axes=joined([*[pack(VoxelAxis)] * (MOST_AXES - axes), *(pack(VoxelAxis, **axis(slot)) for slot in slots)]),
        sites=Address(2, 0),
        status=Address(3, 0),
        follows_spconv=follows_spconv,
    )
    program = Program(gpu)
    if points.capacity:
        add_launch(program, "locate_points", LocateParams, params, points.capacity)
    return program


def grouping(
    gpu: Gpu, points: RowsSpec, layout: SegmentLayout, places: int, columns: int, pads_with_mean: bool
) -> Program:
    """The program that lists each voxel's first points. Further slots: the voxels' map, the lists and their lengths."""
    arrays = {"voxels": pack_segment_map(1, layout), "groups": Address(2, 0), "counts": Address(3, 0)}
    sizes = {"places": places, "columns": columns, "pads_with_mean": pads_with_mean}
    program, params = Program(gpu), pack(GroupParams, points=points.pack(0, 0), **arrays, **sizes)
    if layout.targets:
        add_launch(program, "group_points", GroupParams, params, layout.targets * columns)
    return program
