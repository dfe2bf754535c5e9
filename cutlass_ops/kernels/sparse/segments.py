"""The program that sorts rows into segments. See segments.cuh."""

from ctypes import c_int, c_void_p

from ...problems.gpu import Gpu
from ...problems.sparse_maps import SegmentLayout
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ..program import Program
from .sort import add_sort, reserve_items
from .tables import Rows, RowsSpec, add_launch, addresses_of_parts


class SegmentMapParams(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentMap"
    _fields_ = (
        *((name, c_void_p) for name in ("counts", "starts", "rows", "segments")),
        *((name, c_int) for name in ("target_capacity", "source_capacity")),
    )


class SegmentParams(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentParams"
    _fields_ = (
        ("numbers", Rows),
        ("map", SegmentMapParams),
        ("items", c_void_p),
        ("status", c_void_p),
        ("segment_count", c_int),
    )


def pack_segment_map(slot: int, layout: SegmentLayout) -> Argument:
    capacities = {"target_capacity": layout.targets, "source_capacity": layout.sources}
    return pack(SegmentMapParams, **addresses_of_parts(slot, layout.parts), **capacities)


def segmenting(gpu: Gpu, numbers: RowsSpec, layout: SegmentLayout) -> Program:
    """The program that builds a map of segments.

    Slots: each row's segment, the map, and 0 or a zeroed Status. Scalars: the numbers of rows and of segments.
    """

    def params(items: Address) -> Argument:
        arrays = {"numbers": numbers.pack(0, 0), "map": pack_segment_map(1, layout), "status": Address(2, 0)}
        return pack(SegmentParams, **arrays, items=items, segment_count=Count(1))

    program = Program(gpu)
    items = reserve_items(program, layout.sources)
    if layout.sources:
        add_launch(program, "key_rows", SegmentParams, params(items), layout.sources)
        items = add_sort(program, items, Count(0), layout.sources, layout.targets.bit_length())
    add_launch(program, "list_segments", SegmentParams, params(items), max(layout.sources, layout.targets + 1))
    return program
