"""The programs of the hash table. See hash_table.cuh.

Slots: the table's memory; the keys; the values, given or found; and which keys are missing.
Scalars: the number of keys, and of items.
"""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...problems.gpu import Gpu
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ..common.primitives import round_up
from ..program import Program
from . import tables
from .tables import GridScan, Rows, RowsSpec, Table, TableSpec, add_launch

_MEMORY, _KEYS, _VALUES, _IS_MISSING = range(4)


class Words(Struct):
    cpp_name = "cutlass_ops::sparse::Words"
    _fields_ = (("base", c_void_p), ("is_wide", c_int))


class HashParams(Struct):
    cpp_name = "cutlass_ops::sparse::HashParams"
    _fields_ = (
        ("table", Table),
        ("item_keys", Words),
        ("item_values", Words),
        ("last_writers", c_void_p),
        ("size", c_int),
        ("capacity", c_int),
        ("has_float_values", c_int),
        ("keys", Rows),
        ("values", Rows),
        ("scan", GridScan),
        ("found", Words),
        ("is_missing", c_void_p),
    )


class HashSpec(NamedTuple):
    """A hash table's capacity and types. Its memory holds the slots, then the items' keys, values and last writers."""

    capacity: int
    key_size: int
    value_size: int
    has_float_values: bool

    @property
    def table(self) -> TableSpec:
        return TableSpec(2 * self.capacity + 1)

    @property
    def offsets(self) -> tuple[int, ...]:
        """The byte offsets of the items' keys, values and last writers, and of the end."""
        offsets = [round_up(self.table.size, 8)]
        for size in (self.key_size, self.value_size, 4):
            offsets.append(offsets[-1] + round_up(size * self.capacity, 8))
        return tuple(offsets)

    def pack(self, keys: RowsSpec | None = None, **more: object) -> Argument:
        item_keys, item_values, last_writers, _ = (Address(_MEMORY, offset) for offset in self.offsets)
        return pack(
            HashParams,
            table=self.table.pack(_MEMORY),
            item_keys=pack(Words, base=item_keys, is_wide=self.key_size == 8),
            item_values=pack(Words, base=item_values, is_wide=self.value_size == 8),
            last_writers=last_writers,
            size=Count(1),
            capacity=self.capacity,
            has_float_values=self.has_float_values,
            keys=keys.pack(_KEYS, 0) if keys else pack(Rows),
            **more,
        )


def _program(gpu: Gpu, params: Argument, count: int, *names: str) -> Program:
    program = Program(gpu)
    for name in names if count else ():
        add_launch(program, name, HashParams, params, count)
    return program


def clearing(gpu: Gpu, spec: HashSpec) -> Program:
    program = Program(gpu)
    tables.add_clearing(program, spec.table, _MEMORY)
    return program


def claiming(gpu: Gpu, spec: HashSpec, keys: RowsSpec) -> Program:
    """The program that claims slots for keys.

    The table's status must start as zeros. It then counts the new keys, or at least one too many.
    """
    return _program(gpu, spec.pack(keys), keys.capacity, "claim_keys")


def withdrawing(gpu: Gpu, spec: HashSpec) -> Program:
    return _program(gpu, spec.pack(), spec.table.slots + 1, "withdraw_claims")


def adding(gpu: Gpu, spec: HashSpec, keys: RowsSpec) -> Program:
    program = Program(gpu)
    scan = tables.reserve_scan(program, keys.capacity)
    add_launch(program, "count_new_keys", HashParams, params := spec.pack(keys, scan=scan), keys.capacity)
    tables.add_sum_of_blocks(program, scan)
    add_launch(program, "add_items", HashParams, params, keys.capacity)
    return program


def writing(gpu: Gpu, spec: HashSpec, keys: RowsSpec, values: RowsSpec, reports_missing: bool) -> Program:
    is_missing = Address(_IS_MISSING, 0) if reports_missing else None
    params = spec.pack(keys, values=values.pack(_VALUES, 0), is_missing=is_missing)
    return _program(gpu, params, keys.capacity, "elect_writers", "write_values")


def looking_up(gpu: Gpu, spec: HashSpec, keys: RowsSpec) -> Program:
    found = pack(Words, base=Address(_VALUES, 0), is_wide=spec.value_size == 8)
    return _program(gpu, spec.pack(keys, found=found, is_missing=Address(_IS_MISSING, 0)), keys.capacity, "look_up")


def numbering(gpu: Gpu, spec: HashSpec) -> Program:
    return _program(gpu, spec.pack(), spec.capacity, "number_items")
