"""The programs that turn points into voxels. See voxels.cuh. Most share the slots and scalars of distinct.py."""

from ctypes import c_double, c_int, c_void_p

from ...problems.gpu import Gpu
from ...problems.sparse_maps import MOST_AXES, SegmentLayout
from ...runtime.arguments import Address, Scalar, Struct, joined, pack
from ..program import Program
from .distinct import CLAIMS, FIRST_OWN_SCALAR, FIRST_OWN_SLOT, MAP, SITES, ClaimsSpec, SiteClaims
from .segments import SegmentMapParams, pack_segment_map
from .tables import Rows, RowsSpec, add_clearing, add_launch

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
        ("axes", VoxelAxis * MOST_AXES),
        ("claims", SiteClaims),
        ("follows_spconv", c_int),
    )


class GroupParams(Struct):
    cpp_name = "cutlass_ops::sparse::GroupParams"
    _fields_ = (
        ("points", Rows),
        ("voxels", SegmentMapParams),
        *((name, c_void_p) for name in ("groups", "counts", "sites", "reversed_sites")),
        *((name, c_int) for name in ("places", "columns", "axes", "pads_with_mean")),
    )


def measuring(gpu: Gpu, points: RowsSpec, axes: int) -> Program:
    """The program that measures points. Slots: the points, and an Extent for each of MEASURING_WARPS."""
    program, params = Program(gpu), pack(ExtentParams, points=points.pack(0, 0), of_warps=Address(1, 0), axes=axes)
    add_launch(program, "measure_extent", ExtentParams, params, 32 * MEASURING_WARPS)
    return program


def claiming(gpu: Gpu, claims: ClaimsSpec, points: RowsSpec, batch: RowsSpec | None, follows_spconv: bool) -> Program:
    """The program that writes each point's site, and then does what `distinct.claiming` does.

    Its own slots: the points and the batch. Its own scalars: the grid's low bounds, its high ones, and a voxel's sides.
    """

    def axis(first: int) -> dict[str, Scalar]:
        return {name: Scalar(first + i * axes, wide=True) for i, name in enumerate(("low", "high", "size"))}

    program, axes = Program(gpu), claims.axes
    slots = range(FIRST_OWN_SCALAR, FIRST_OWN_SCALAR + axes)
    params = pack(
        LocateParams,
        points=points.pack(FIRST_OWN_SLOT, 0),
        batch=batch.pack(FIRST_OWN_SLOT + 1, 0) if batch else pack(Rows),
        axes=joined([*[pack(VoxelAxis)] * (MOST_AXES - axes), *(pack(VoxelAxis, **axis(slot)) for slot in slots)]),
        claims=claims.pack(),
        follows_spconv=follows_spconv,
    )
    add_clearing(program, claims.table, CLAIMS)
    add_launch(program, "claim_voxels", LocateParams, params, max(1, points.capacity))
    return program


def grouping(
    gpu: Gpu, claims: ClaimsSpec, layout: SegmentLayout, points: RowsSpec, places: int, columns: int, pads: bool
) -> Program:
    """The program that lists each voxel's first points. If it `pads`, their mean fills the other places.

    Its own slots: the points, the lists, the voxels' sites reversed, and the lists' lengths.
    """
    names = enumerate(("groups", "reversed_sites", "counts"), FIRST_OWN_SLOT + 1)
    arrays = {"sites": Address(SITES, 0), **{name: Address(slot, 0) for slot, name in names}}
    sizes = {"places": places, "columns": columns, "axes": claims.axes, "pads_with_mean": pads}
    given = {"points": points.pack(FIRST_OWN_SLOT, 0), "voxels": pack_segment_map(MAP, layout)}
    program, params = Program(gpu), pack(GroupParams, **given, **arrays, **sizes)
    if layout.targets:
        add_launch(program, "group_points", GroupParams, params, layout.targets * columns)
    return program
