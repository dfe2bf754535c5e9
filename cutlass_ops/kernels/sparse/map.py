"""The programs that build a sparse convolution's map. See map.cuh.

Their scalars are the inputs' number and the `limits` of their grid, and then the same for the outputs.
"""

from ctypes import c_void_p

from ...problems.arrays import SCRATCH_SLOT
from ...problems.gpu import Gpu
from ...problems.sparse_maps import LinkLayout, Rule
from ...runtime.arguments import Address, Argument, Count, Struct, joined, pack
from ..common.primitives import round_up
from ..program import Program
from . import tables
from .links import LinkSet, LinkSets, reserve_link_sets
from .sites import SCALARS_PER_GRID, Grid, RuleParams, pack_grid, pack_rule
from .tables import TASK_THREADS, GridScan, Rows, RowsSpec, Table, TableSpec

_SCALARS_PER_SIDE = 1 + SCALARS_PER_GRID


class Sites(Struct):
    cpp_name = "cutlass_ops::sparse::Sites"
    _fields_ = (("rows", Rows), ("grid", Grid), ("table", Table))


class TouchParams(Struct):
    cpp_name = "cutlass_ops::sparse::TouchParams"
    _fields_ = (("inputs", Sites), ("rule", RuleParams), ("output_grid", Grid), ("mailbox", c_void_p))


class MapParams(Struct):
    cpp_name = "cutlass_ops::sparse::MapParams"
    _fields_ = (
        ("progress", c_void_p),
        ("sides", Sites * 2),
        ("rules", RuleParams * 2),
        ("directions", LinkSets),
        ("touched", Table),
        ("scan", GridScan),
        ("owned_counts", c_void_p),
        ("verdict", c_void_p),
    )


def table_of_touched(inputs: RowsSpec, rule: Rule) -> TableSpec:
    """The table of the outputs that some inputs touch. `rule` leads from an output to its inputs."""
    return TableSpec(5 * inputs.capacity * rule.reversed.most_touched // 4)


def _pack_sites(side: int, slot: int, rows: RowsSpec, axes: int, table: Argument) -> Argument:
    count = side * _SCALARS_PER_SIDE
    return pack(Sites, rows=rows.pack(slot, count), grid=pack_grid(axes, count + 1), table=table)


def _reserve_sites(program: Program, side: int, slot: int, rows: RowsSpec, axes: int) -> Argument:
    table = TableSpec(3 * rows.capacity + 1)  # most look-ups miss, and a miss is quick only in a mostly empty table
    return _pack_sites(side, slot, rows, axes, table.pack(SCRATCH_SLOT, program.reserve(table.size)))


def claiming(gpu: Gpu, inputs: RowsSpec, rule: Rule) -> Program:
    """The program that counts a map's outputs. Slots: the inputs, their `table_of_touched`, and a mailbox."""
    program, table, axes = Program(gpu), table_of_touched(inputs, rule), len(rule.taps)
    params = pack(
        TouchParams,
        inputs=_pack_sites(0, 0, inputs, axes, table.pack(1)),
        rule=pack_rule(rule.reversed),
        output_grid=pack_grid(axes, _SCALARS_PER_SIDE + 1),
        mailbox=Address(2, 0),
    )
    tables.add_clearing(program, table, 1)
    tables.add_launch(program, "claim_outputs", TouchParams, params, inputs.capacity)
    return program


def submanifold_linking(gpu: Gpu, inputs: RowsSpec, rule: Rule, layout: LinkLayout) -> Program:
    """The program that builds a submanifold map. Slots: the inputs, 0 or a zeroed Status, and the links."""
    program = Program(gpu)
    fields = {
        "sides": joined(2 * [_reserve_sites(program, 0, 0, inputs, len(rule.taps))]),
        "rules": pack_rule(rule),
        "directions": reserve_link_sets(program, [LinkSet(Address(2, 0), layout, Count(0))]),
    }
    tables.add_tasks(program, "build_map", MapParams, inputs.capacity, **fields, verdict=Address(1, 0))
    return program


def linking(gpu: Gpu, inputs: RowsSpec, rule: Rule, forward: LinkLayout) -> Program:
    """The program that builds any other map, after `claiming`.

    Slots: the inputs, 0 or a zeroed Status, the links backwards and forwards, the outputs, and the table of those.
    """
    program, axes, outputs = Program(gpu), len(rule.taps), RowsSpec.of_sites(forward.targets, len(rule.taps))
    directions = (
        LinkSet(Address(2, 0), forward.reversed, Count(0)),
        LinkSet(Address(3, 0), forward, Count(_SCALARS_PER_SIDE)),
    )
    fields = {
        "sides": joined([_reserve_sites(program, 0, 0, inputs, axes), _reserve_sites(program, 1, 4, outputs, axes)]),
        "rules": joined([pack_rule(rule.reversed), pack_rule(rule)]),
        "directions": reserve_link_sets(program, directions),
        "touched": table_of_touched(inputs, rule).pack(5),
        "scan": tables.reserve_scan(program, inputs.capacity, TASK_THREADS),
        "owned_counts": program.reserve_address(4 * round_up(inputs.capacity, TASK_THREADS)),
    }
    threads = inputs.capacity + outputs.capacity
    tables.add_tasks(program, "build_map", MapParams, threads, **fields, verdict=Address(1, 0))
    return program
