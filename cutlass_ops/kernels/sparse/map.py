"""The programs that build a sparse convolution's map. See map.cuh.

Their scalars are the inputs' number and the `limits` of their grid, and then the same for the outputs.
"""

from ctypes import c_int, c_void_p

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


class CheckParams(Struct):
    cpp_name = "cutlass_ops::sparse::CheckParams"
    _fields_ = (("inputs", Sites), ("mailbox", c_void_p))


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
        ("first_side_to_enter", c_int),
    )


def table_of_sites(rows: RowsSpec) -> TableSpec:
    """It is mostly empty, since most look-ups miss, and only then is a miss quick."""
    return TableSpec(3 * rows.capacity + 1)


def table_of_touched(inputs: RowsSpec, rule: Rule) -> TableSpec:
    """The table of the outputs that some inputs touch. `rule` leads from an output to its inputs."""
    return TableSpec(5 * inputs.capacity * rule.reversed.most_touched // 4)


def _pack_sites(side: int, slot: int, rows: RowsSpec, axes: int, table: Argument) -> Argument:
    count = side * _SCALARS_PER_SIDE
    return pack(Sites, rows=rows.pack(slot, count), grid=pack_grid(axes, count + 1), table=table)


def _reserve_sites(program: Program, side: int, slot: int, rows: RowsSpec, axes: int) -> Argument:
    table = table_of_sites(rows)
    return _pack_sites(side, slot, rows, axes, table.pack(SCRATCH_SLOT, program.reserve(table.size)))


def _inputs(program: Program, rows: RowsSpec, axes: int, are_entered: bool) -> Argument:
    if are_entered:
        return _pack_sites(0, 0, rows, axes, table_of_sites(rows).pack(1))
    return _reserve_sites(program, 0, 0, rows, axes)


def checking(gpu: Gpu, inputs: RowsSpec, axes: int) -> Program:
    """The program that enters and checks the inputs. Slots: those, their `table_of_sites`, and a mailbox."""
    program = Program(gpu)
    params = pack(CheckParams, inputs=_inputs(program, inputs, axes, True), mailbox=Address(2, 0))
    tables.add_clearing(program, table_of_sites(inputs), 1)
    tables.add_launch(program, "check_sites", CheckParams, params, max(1, inputs.capacity))
    return program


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


def submanifold_linking(gpu: Gpu, inputs: RowsSpec, rule: Rule, layout: LinkLayout, are_entered: bool) -> Program:
    """The program for a submanifold map. Slots: the inputs, their table if they `are_entered`, and the links."""
    program = Program(gpu)
    fields = {
        "sides": joined(2 * [_inputs(program, inputs, len(rule.taps), are_entered)]),
        "rules": pack_rule(rule),
        "directions": reserve_link_sets(program, [LinkSet(Address(2, 0), layout, Count(0))]),
    }
    tables.add_tasks(program, "build_map", MapParams, inputs.capacity, **fields, first_side_to_enter=are_entered)
    return program


def linking(gpu: Gpu, inputs: RowsSpec, rule: Rule, forward: LinkLayout, are_entered: bool) -> Program:
    """The program that builds any other map, after `claiming`.

    Slots: the inputs, their table if they `are_entered`, the links backwards and forwards, the outputs, and the
    `table_of_touched`.
    """
    program, axes, outputs = Program(gpu), len(rule.taps), RowsSpec.of_sites(forward.targets, len(rule.taps))
    directions = (
        LinkSet(Address(2, 0), forward.reversed, Count(0)),
        LinkSet(Address(3, 0), forward, Count(_SCALARS_PER_SIDE)),
    )
    fields = {
        "sides": joined([_inputs(program, inputs, axes, are_entered), _reserve_sites(program, 1, 4, outputs, axes)]),
        "rules": joined([pack_rule(rule.reversed), pack_rule(rule)]),
        "directions": reserve_link_sets(program, directions),
        "touched": table_of_touched(inputs, rule).pack(5),
        "scan": tables.reserve_scan(program, inputs.capacity, TASK_THREADS),
        "owned_counts": program.reserve_address(4 * round_up(inputs.capacity, TASK_THREADS)),
    }
    threads = inputs.capacity + outputs.capacity
    tables.add_tasks(program, "build_map", MapParams, threads, **fields, first_side_to_enter=are_entered)
    return program
