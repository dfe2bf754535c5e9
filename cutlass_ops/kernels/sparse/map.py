"""The programs that build a sparse convolution's map. See map.cuh and sort.cuh."""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.gpu import Gpu
from ...problems.sparse_maps import LinkLayout, Rule
from ...runtime.arguments import Address, Argument, Scalar, Struct, joined, pack
from ..common.primitives import Divisor, ceil_div, divisor, round_up
from ..program import Program
from . import tables
from .tables import MOST_THREADS, Count, GridScan, Rows, RowsSpec, Table, TableSpec, add_launch

_DIGIT_BITS, _ITEM_BYTES = 9, 8
_DIGITS = 1 << _DIGIT_BITS
_WARPS = _DIGITS // 32
_MOST_SORTING_BLOCKS, _FEWEST_ITEMS_PER_WARP = 128, 128
"""Limits on the radix sort's grid, since each block reads the counts of all."""


class Grid(Struct):
    cpp_name = "cutlass_ops::sparse::Grid"
    _fields_ = (("sides", c_int * 3), ("axes", c_int), ("batches", c_int))


class RuleAxis(Struct):
    cpp_name = "cutlass_ops::sparse::RuleAxis"
    _fields_ = (("stride", Divisor), ("taps", c_int), ("dilation", c_int), ("padding", c_int))


class RuleParams(Struct):
    cpp_name = "cutlass_ops::sparse::Rule"
    _fields_ = (("axes", RuleAxis * 3), ("divides", c_int), ("other", Grid))


class SitesParams(Struct):
    cpp_name = "cutlass_ops::sparse::SitesParams"
    _fields_ = (
        ("rows", Rows),
        ("grid", Grid),
        ("rule", RuleParams),
        ("table", Table),
        ("scan", GridScan),
        ("found", c_void_p),
    )


class LinkParams(Struct):
    cpp_name = "cutlass_ops::sparse::LinkParams"
    _fields_ = (
        ("targets", Rows),
        ("grid", Grid),
        ("rule", RuleParams),
        ("sources", Table),
        ("source_count", Count),
        *((name, c_void_p) for name in ("items", "neighbours", "order", "masks", "target_rows", "source_rows")),
        ("groups", c_void_p),
        *((name, c_int) for name in ("target_capacity", "source_capacity", "log2_taps_per_bit")),
    )


class SortParams(Struct):
    cpp_name = "cutlass_ops::sparse::SortParams"
    _fields_ = (
        *((name, c_void_p) for name in ("from", "to", "counts")),
        ("count", Count),
        ("items_per_warp", c_int),
        ("shift", c_int),
    )


class SitesSpec(NamedTuple):
    """The shape of an array of coordinates, and the grid that they lie in."""

    rows: RowsSpec
    sides: tuple[int, ...]
    batches: int

    @property
    def table(self) -> TableSpec:
        """The sites' hash table. It is mostly empty, since most look-ups miss, and only then is a miss quick."""
        return TableSpec(3 * self.rows.capacity + 1)

    def table_of_touched(self, rule: Rule) -> TableSpec:
        return TableSpec(5 * self.rows.capacity * rule.most_touched // 4)

    def pack_grid(self, sides: tuple[int, ...] | None = None) -> Argument:
        return pack(Grid, sides=(1, 1, *(sides or self.sides))[-3:], axes=len(self.sides), batches=self.batches)

    def pack_rule(self, rule: Rule, other_sides: tuple[int, ...]) -> Argument:
        axes = [(1, 1, 0, 1)] * 2 + list(zip(rule.taps, rule.strides, rule.paddings, rule.dilations, strict=True))
        packed = (pack(RuleAxis, taps=t, stride=divisor(s), padding=p, dilation=d) for t, s, p, d in axes[-3:])
        return pack(RuleParams, axes=joined(packed), divides=rule.divides, other=self.pack_grid(other_sides))


def _sites_params(sites: SitesSpec, table: Argument, **more: object) -> Argument:
    return pack(SitesParams, rows=sites.rows.pack(0, 0), grid=sites.pack_grid(), table=table, **more)


def entering(gpu: Gpu, sites: SitesSpec) -> Program:
    """The program that enters coordinates into their hash table.

    Slots: the coordinates, their table, and the Status that says if one is bad. Scalar: their number.
    """
    program = Program(gpu)
    tables.add_clearing(program, sites.table, 1, 2)
    if sites.rows.capacity:
        params = _sites_params(sites, sites.table.pack(1, 2))
        add_launch(program, "enter_sites", SitesParams, params, sites.rows.capacity)
    return program


def claiming(gpu: Gpu, sites: SitesSpec, rule: Rule, other_sides: tuple[int, ...]) -> Program:
    """The program that enters the sites which some coordinates touch into a hash table.

    Slots: the coordinates, and the table of what they touch, whose status counts that. Scalar: their number.
    """
    program, table = Program(gpu), sites.table_of_touched(rule)
    tables.add_clearing(program, table, 1)
    params = _sites_params(sites, table.pack(1), rule=sites.pack_rule(rule, other_sides))
    add_launch(program, "claim_outputs", SitesParams, params, sites.rows.capacity)
    return program


def listing(gpu: Gpu, sites: SitesSpec, rule: Rule, other_sides: tuple[int, ...]) -> Program:
    """The program that lists the sites found by `claiming`. It takes one slot more, for their coordinates."""
    program, count = Program(gpu), sites.rows.capacity
    scan, packed_rule = tables.reserve_scan(program, count), sites.pack_rule(rule, other_sides)
    table = sites.table_of_touched(rule).pack(1)
    params = _sites_params(sites, table, rule=packed_rule, scan=scan, found=Address(2, 0))
    add_launch(program, "count_outputs", SitesParams, params, count)
    tables.add_sum_of_blocks(program, scan)
    add_launch(program, "list_outputs", SitesParams, params, count)
    return program


def _add_sort(program: Program, items: Address, capacity: int, bits: int) -> Address:
    """Adds the launches of a radix sort, and returns where the sorted items lie."""
    per_warp = max(_FEWEST_ITEMS_PER_WARP, round_up(ceil_div(capacity, _MOST_SORTING_BLOCKS * _WARPS), 32))
    threads = ceil_div(capacity, per_warp * _WARPS) * _DIGITS
    other, counts = (program.reserve_address(size) for size in (_ITEM_BYTES * capacity, 4 * threads))
    for shift in range(0, bits, _DIGIT_BITS):
        pointers = {"from": items, "to": other, "counts": counts}
        params = pack(SortParams, **pointers, count=Scalar(0, wide=True), items_per_warp=per_warp, shift=shift)
        for name in ("count_digits", "move_by_digit"):
            add_launch(program, name, SortParams, params, threads, _DIGITS)
        items, other = other, items
    return items


def linking(gpu: Gpu, targets: SitesSpec, sources: SitesSpec, rule: Rule, layout: LinkLayout) -> Program:
    """The program that links each target to its sources, tap by tap.

    Slots: the targets' coordinates, the sources' table, and the links. Scalars: their numbers.
    """

    def params(items: Address) -> Argument:
        return pack(
            LinkParams,
            targets=targets.rows.pack(0, 0),
            grid=targets.pack_grid(),
            rule=targets.pack_rule(rule, sources.sides),
            sources=sources.table.pack(1),
            source_count=Scalar(1, wide=True),
            items=items,
            **{name: Address(2, 4 * part.start, range(4 * len(part))) for name, part in layout.parts.items()},
            target_capacity=layout.targets,
            source_capacity=layout.sources,
            log2_taps_per_bit=layout.taps_per_bit.bit_length() - 1,
        )

    program, bits = Program(gpu), ceil_div(layout.taps, layout.taps_per_bit)
    items = program.reserve_address(_ITEM_BYTES * layout.targets)
    if layout.targets:
        add_launch(program, "rank_masks", LinkParams, params(items), layout.targets)
        items = _add_sort(program, items, layout.targets, bits)
    if layout.length:
        add_launch(program, "link_in_order", LinkParams, params(items), max(layout.targets, layout.sources))
    if layout.targets:
        add_launch(program, "order_groups", LinkParams, params(items), (bits + 1) * MOST_THREADS, MOST_THREADS)
    return program
