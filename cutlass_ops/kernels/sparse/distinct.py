"""The programs that merge the rows which have the same site. See distinct.cuh.

They share their slots: the sites, the memory of their claims, a mailbox, the number of each row's site, and the map of
segments. They share their scalars too: the number of rows, the `limits` of the grid, and the most sites to keep.
"""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.gpu import Gpu
from ...problems.sparse_maps import SegmentLayout
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ..program import Program
from . import tables
from .segments import SegmentMapParams, SegmentSort, pack_segment_map, reserve_segment_sort
from .sites import SCALARS_PER_GRID, Grid, pack_grid
from .tables import TASK_THREADS, GridScan, Rows, RowsSpec, Table, TableSpec

SITES, CLAIMS, MAILBOX, NUMBERS, MAP, FIRST_OWN_SLOT = range(6)
_MOST_SITES, FIRST_OWN_SCALAR = 1 + SCALARS_PER_GRID, 2 + SCALARS_PER_GRID


class SiteClaims(Struct):
    cpp_name = "cutlass_ops::sparse::SiteClaims"
    _fields_ = (("rows", Rows), ("grid", Grid), ("table", Table), ("slots", c_void_p), ("mailbox", c_void_p))


class MergeParams(Struct):
    cpp_name = "cutlass_ops::sparse::MergeParams"
    _fields_ = (
        ("progress", c_void_p),
        ("claims", SiteClaims),
        ("scan", GridScan),
        ("numbers", c_void_p),
        ("segments", SegmentSort),
        ("most_sites", c_int),
    )


class ListParams(Struct):
    cpp_name = "cutlass_ops::sparse::ListParams"
    _fields_ = (("rows", Rows), ("distinct", Rows), ("grid", Grid), ("segments", SegmentMapParams))


class ClaimsSpec(NamedTuple):
    """The shape of some sites. The memory of their claims is a hash table, and then each row's slot."""

    rows: RowsSpec
    axes: int

    @property
    def table(self) -> TableSpec:
        return TableSpec(3 * self.rows.capacity // 2)

    @property
    def size(self) -> int:
        return self.table.size + 4 * self.rows.capacity

    def pack(self) -> Argument:
        sites = {"rows": self.rows.pack(SITES, 0), "grid": pack_grid(self.axes, 1)}
        claims = {"table": self.table.pack(CLAIMS), "slots": Address(CLAIMS, self.table.size)}
        return pack(SiteClaims, **sites, **claims, mailbox=Address(MAILBOX, 0))


def claiming(gpu: Gpu, claims: ClaimsSpec) -> Program:
    """The program that counts the distinct sites, and writes its Status to the mailbox."""
    program = Program(gpu)
    tables.add_clearing(program, claims.table, CLAIMS)
    tables.add_launch(program, "claim_sites", SiteClaims, claims.pack(), max(1, claims.rows.capacity))
    return program


def merging(gpu: Gpu, claims: ClaimsSpec, layout: SegmentLayout) -> Program:
    """The program that numbers the claimed sites, and sorts the rows by them."""
    program = Program(gpu)
    fields = {
        "claims": claims.pack(),
        "scan": tables.reserve_scan(program, layout.sources, TASK_THREADS),
        "numbers": Address(NUMBERS, 0),
        "segments": reserve_segment_sort(program, MAP, layout),
    }
    tables.add_tasks(program, "merge_sites", MergeParams, layout.sources, **fields, most_sites=Count(_MOST_SITES))
    return program


def listing(gpu: Gpu, claims: ClaimsSpec, layout: SegmentLayout) -> Program:
    """The program that writes the distinct sites to a slot of its own. A scalar of its own counts them."""
    distinct = RowsSpec.of_sites(layout.targets, claims.axes).pack(FIRST_OWN_SLOT, FIRST_OWN_SCALAR)
    sites = {"rows": claims.rows.pack(SITES, 0), "distinct": distinct, "grid": pack_grid(claims.axes, 1)}
    program, params = Program(gpu), pack(ListParams, **sites, segments=pack_segment_map(MAP, layout))
    if layout.targets:
        tables.add_launch(program, "list_sites", ListParams, params, layout.targets)
    return program
