"""The program that sorts rows into segments. See segments.cuh."""

from ctypes import c_int, c_void_p

from ...problems.gpu import Gpu
from ...problems.sparse_maps import SegmentLayout
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ..program import Program
from .sort import Sort, reserve_sort
from .tables import Rows, RowsSpec, add_tasks, addresses_of_parts


class SegmentMapParams(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentMap"
    _fields_ = (
        *((name, c_void_p) for name in ("counts", "starts", "rows", "segments")),
        *((name, c_int) for name in ("target_capacity", "source_capacity")),
    )


class SegmentSort(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentSort"
    _fields_ = (("map", SegmentMapParams), ("sort", Sort))


class SegmentParams(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentParams"
    _fields_ = (
        ("progress", c_void_p),
        ("numbers", Rows),
        ("segments", SegmentSort),
        ("verdict", c_void_p),
        ("segment_count", c_int),
    )


def pack_segment_map(slot: int, layout: SegmentLayout) -> Argument:
    capacities = {"target_capacity": layout.targets, "source_capacity": layout.sources}
    return pack(SegmentMapParams, **addresses_of_parts(slot, layout.parts), **capacities)


def reserve_segment_sort(program: Program, slot: int, layout: SegmentLayout) -> Argument:
    """The first scalar counts the rows."""
    sort = reserve_sort(program, Count(0), layout.sources)
    return pack(SegmentSort, map=pack_segment_map(slot, layout), sort=sort)


def segmenting(gpu: Gpu, numbers: RowsSpec, layout: SegmentLayout) -> Program:
    """The program that builds a map of segments.

    Slots: each row's segment, the map, and a zeroed Status. Scalars: the numbers of rows and of segments.
    """
    program = Program(gpu)
    fields = {
        "numbers": numbers.pack(0, 0),
        "segments": reserve_segment_sort(program, 1, layout),
        "segment_count": Count(1),
    }
    add_tasks(program, "sort_into_segments", SegmentParams, max(layout), **fields, verdict=Address(2, 0))
    return program
