"""The programs that build a sparse convolution's map. See map.cuh.

Their scalars are the number of rows, the `limits` of the rows' grid, and those of the other grid. So a plan serves
every spatial shape, which some models take from each sample.
"""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.gpu import Gpu
from ...problems.sparse_maps import MOST_AXES, LinkLayout, Rule
from ...runtime.arguments import Address, Argument, Count, Struct, counts, joined, pack
from ..common.primitives import Divisor, ceil_div, divisor
from ..program import Program
from . import tables
from .sort import add_sort, reserve_items
from .tables import MOST_THREADS, GridScan, Rows, RowsSpec, Table, TableSpec, add_launch

_PER_GRID = 1 + MOST_AXES
_ROW_COUNT, _OWN_GRID, _OTHER_GRID, _OTHER_COUNT = 0, 1, 1 + _PER_GRID, 1 + 2 * _PER_GRID


def limits(batches: int, sides: tuple[int, ...]) -> tuple[int, ...]:
    """The scalars that describe a grid."""
    return batches, *(1,) * (MOST_AXES - len(sides)), *sides


class Grid(Struct):
    cpp_name = "cutlass_ops::sparse::Grid"
    _fields_ = (("batches", c_int), ("sides", c_int * MOST_AXES), ("axes", c_int))


class RuleAxis(Struct):
    cpp_name = "cutlass_ops::sparse::RuleAxis"
    _fields_ = (("stride", Divisor), ("taps", c_int), ("dilation", c_int), ("padding", c_int))


class RuleParams(Struct):
    cpp_name = "cutlass_ops::sparse::Rule"
    _fields_ = (("axes", RuleAxis * MOST_AXES), ("divides", c_int), ("other", Grid))


class SitesParams(Struct):
    cpp_name = "cutlass_ops::sparse::SitesParams"
    _fields_ = (
        ("rows", Rows),
        ("grid", Grid),
        ("rule", RuleParams),
        ("table", Table),
        ("scan", GridScan),
        *((name, c_void_p) for name in ("found", "first_outputs", "numbers")),
        ("most_outputs", c_int),
    )


class LinkParams(Struct):
    cpp_name = "cutlass_ops::sparse::LinkParams"
    _fields_ = (
        ("targets", Rows),
        ("grid", Grid),
        ("rule", RuleParams),
        ("sources", Table),
        *((name, c_void_p) for name in ("items", "neighbours", "order", "masks", "target_rows", "source_rows")),
        ("groups", c_void_p),
        *((name, c_int) for name in ("source_count", "target_capacity", "source_capacity", "log2_taps_per_bit")),
    )


class SitesSpec(NamedTuple):
    """The shape of an array of coordinates."""

    rows: RowsSpec
    axes: int

    @property
    def table(self) -> TableSpec:
        """The sites' hash table. It is mostly empty, since most look-ups miss, and only then is a miss quick."""
        return TableSpec(3 * self.rows.capacity + 1)

    def table_of_touched(self, rule: Rule) -> TableSpec:
        return TableSpec(5 * self.rows.capacity * rule.most_touched // 4)

    def pack_grid(self, first: int = _OWN_GRID) -> Argument:
        return pack(Grid, batches=Count(first), sides=counts(range(first + 1, first + _PER_GRID)), axes=self.axes)

    def pack_rule(self, rule: Rule) -> Argument:
        axes = [(1, 1, 0, 1)] * (MOST_AXES - self.axes) + list(zip(*rule[:4], strict=True))
        packed = (pack(RuleAxis, taps=t, stride=divisor(s), padding=p, dilation=d) for t, s, p, d in axes)
        return pack(RuleParams, axes=joined(packed), divides=rule.divides, other=self.pack_grid(_OTHER_GRID))


def _sites_params(sites: SitesSpec, table: Argument, **more: object) -> Argument:
    return pack(SitesParams, rows=sites.rows.pack(0, _ROW_COUNT), grid=sites.pack_grid(), table=table, **more)


def entering(gpu: Gpu, sites: SitesSpec) -> Program:
    """The program that enters coordinates into their hash table.

    Slots: the coordinates, their table, and the Status that says if one is bad.
    """
    program = Program(gpu)
    tables.add_clearing(program, sites.table, 1, 2)
    if sites.rows.capacity:
        params = _sites_params(sites, sites.table.pack(1, 2))
        add_launch(program, "enter_sites", SitesParams, params, sites.rows.capacity)
    return program


def claiming(gpu: Gpu, sites: SitesSpec, rule: Rule) -> Program:
    """The program that enters the sites which some coordinates touch into a hash table.

    Slots: the coordinates, and the table of what they touch, whose status counts that.
    """
    program, table = Program(gpu), sites.table_of_touched(rule)
    tables.add_clearing(program, table, 1)
    params = _sites_params(sites, table.pack(1), rule=sites.pack_rule(rule))
    add_launch(program, "claim_outputs", SitesParams, params, sites.rows.capacity)
    return program


def listing(gpu: Gpu, sites: SitesSpec, rule: Rule, numbers_rows: bool) -> Program:
    """The program that lists the sites found by `claiming`. It takes one slot more, for their coordinates.

    If it `numbers_rows`, a fourth slot gets the number of each row's site, or -1 if that is not below a last scalar.
    """
    program, count = Program(gpu), sites.rows.capacity
    scan, table = tables.reserve_scan(program, count), sites.table_of_touched(rule).pack(1)
    fields = {"rule": sites.pack_rule(rule), "scan": scan, "found": Address(2, 0)}
    if numbers_rows:
        first_outputs = program.reserve_address(4 * count)
        fields.update(first_outputs=first_outputs, numbers=Address(3, 0), most_outputs=Count(_OTHER_COUNT))
    params = _sites_params(sites, table, **fields)
    add_launch(program, "count_outputs", SitesParams, params, count)
    tables.add_sum_of_blocks(program, scan)
    add_launch(program, "list_outputs", SitesParams, params, count)
    if numbers_rows:
        add_launch(program, "number_rows", SitesParams, params, count)
    return program


def linking(gpu: Gpu, targets: SitesSpec, sources: SitesSpec, rule: Rule, layout: LinkLayout) -> Program:
    """The program that links each target to its sources, tap by tap.

    Slots: the targets' coordinates, the sources' table, and the links. A last scalar counts the sources.
    """

    def params(items: Address) -> Argument:
        return pack(
            LinkParams,
            targets=targets.rows.pack(0, _ROW_COUNT),
            grid=targets.pack_grid(),
            rule=targets.pack_rule(rule),
            sources=sources.table.pack(1),
            source_count=Count(_OTHER_COUNT),
            items=items,
            **tables.addresses_of_parts(2, layout.parts),
            target_capacity=layout.targets,
            source_capacity=layout.sources,
            log2_taps_per_bit=layout.taps_per_bit.bit_length() - 1,
        )

    program, bits = Program(gpu), ceil_div(layout.taps, layout.taps_per_bit)
    items = reserve_items(program, layout.targets)
    if layout.targets:
        add_launch(program, "rank_masks", LinkParams, params(items), layout.targets)
        items = add_sort(program, items, Count(_ROW_COUNT), layout.targets, bits)
    if layout.length:
        add_launch(program, "link_in_order", LinkParams, params(items), max(layout.targets, layout.sources))
    if layout.targets:
        add_launch(program, "order_groups", LinkParams, params(items), (bits + 1) * MOST_THREADS, MOST_THREADS)
    return program
