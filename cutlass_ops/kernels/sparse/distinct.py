"""The programs that merge the rows which have the same site. See distinct.cuh.

Their first slots are the sites and the memory of their claims. Their first scalars are the number of rows and the
`limits` of the grid.
"""

from ctypes import c_void_p
from typing import NamedTuple

from ...problems.gpu import Gpu
from ...problems.sparse_maps import SegmentLayout
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ..program import Program
from . import tables
from .segments import SegmentSort, reserve_segment_sort
from .sites import SCALARS_PER_GRID, Grid, pack_grid
from .tables import TASK_THREADS, GridScan, Rows, RowsSpec, Table, TableSpec


class SiteClaims(Struct):
    cpp_name = "cutlass_ops::sparse::SiteClaims"
    _fields_ = (("rows", Rows), ("grid", Grid), ("table", Table), ("slots", c_void_p), ("mailbox", c_void_p))


class MergeParams(Struct):
    cpp_name = "cutlass_ops::sparse::MergeParams"
    _fields_ = (
        ("progress", c_void_p),
        ("claims", SiteClaims),
        ("scan", GridScan),
        ("distinct", Rows),
        ("numbers", c_void_p),
        ("segments", SegmentSort),
    )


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

    def pack(self, mailbox: Address | None = None) -> Argument:
        sites = {"rows": self.rows.pack(0, 0), "grid": pack_grid(self.axes, 1)}
        return pack(SiteClaims, **sites, table=self.table.pack(1), slots=Address(1, self.table.size), mailbox=mailbox)


def claiming(gpu: Gpu, claims: ClaimsSpec) -> Program:
    """The program that counts the distinct sites. A third slot is a mailbox for its Status."""
    program = Program(gpu)
    tables.add_clearing(program, claims.table, 1)
    tables.add_launch(program, "claim_sites", SiteClaims, claims.pack(Address(2, 0)), claims.rows.capacity)
    return program


def merging(gpu: Gpu, claims: ClaimsSpec, layout: SegmentLayout) -> Program:
    """The program that lists the claimed sites, as many as a last scalar says.

    Further slots: those sites, the number of each row's site, and the map of segments.
    """
    program, count = Program(gpu), 1 + SCALARS_PER_GRID
    fields = {
        "claims": claims.pack(),
        "scan": tables.reserve_scan(program, layout.sources, TASK_THREADS),
        "distinct": RowsSpec.of_sites(layout.targets, claims.axes).pack(2, count),
        "numbers": Address(3, 0),
        "segments": reserve_segment_sort(program, 4, layout, Count(count)),
    }
    tables.add_tasks(program, "merge_sites", MergeParams, layout.sources, **fields)
    return program
