"""Lays out hash tables and prefix sums, and launches this folder's kernels. See table.cuh and scan.cuh."""

import functools
from ctypes import c_int, c_int64, c_void_p, sizeof
from typing import NamedTuple

from ...problems.arrays import ArraySpec
from ...problems.gpu import Gpu
from ...problems.sparse_maps import capacity_for
from ...runtime.arguments import Address, Argument, Count, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import ceil_div
from ..program import Program, kernel_source

THREADS, MOST_THREADS = 256, 1024

_SOURCE = """#include "sparse/hash_table.cuh"
#include "sparse/pairs.cuh"
#include "sparse/voxels.cuh"

extern "C" __global__ __launch_bounds__({threads}, 1) void {name}(__grid_constant__ {params} const params) {{
  cutlass_ops::wait_for_previous_kernel();
  cutlass_ops::sparse::{name}(params);
}}
"""


class Rows(Struct):
    cpp_name = "cutlass_ops::sparse::Rows"
    _fields_ = (
        ("base", c_void_p),
        ("row_stride", c_int64),
        ("column_stride", c_int64),
        ("count", c_int),
        ("is_wide", c_int),
        ("column_stride_per_row", c_int),
    )


class Status(Struct):
    cpp_name = "cutlass_ops::sparse::Status"
    _fields_ = (("is_bad", c_int), ("claimed", c_int))


class Table(Struct):
    cpp_name = "cutlass_ops::sparse::Table"
    _fields_ = (("status", c_void_p), ("keys", c_void_p), ("entries", c_void_p), ("slots", c_int))


class GridScan(Struct):
    cpp_name = "cutlass_ops::sparse::GridScan"
    _fields_ = (("of_blocks", c_void_p), ("blocks", c_int))


class RowsSpec(NamedTuple):
    """All that a plan depends on about a matrix or vector with elements of 32 or 64 bits."""

    capacity: int
    strides: tuple[int, ...]
    item_size: int
    has_dense_columns: bool = False
    """As in the result of `nonzero`. Their stride follows from the number of rows, so `strides` leaves it out."""

    @classmethod
    def of(cls, spec: ArraySpec) -> "RowsSpec":
        rows, strides = spec.shape[0], spec.strides
        has_dense_columns = strides == (spec.item_size, rows * spec.item_size)
        return cls(capacity_for(rows), strides[:1] if has_dense_columns else strides, spec.item_size, has_dense_columns)

    def pack(self, slot: int, count: int) -> Argument:
        """Packs the rows for a kernel. `count` is the number of the scalar that says how many there are."""
        row_stride, column_stride, *_ = *self.strides, 0
        steps = {"row_stride": row_stride, "column_stride": column_stride}
        steps["column_stride_per_row"] = self.item_size * self.has_dense_columns
        return pack(Rows, base=Address(slot, 0), **steps, count=Count(count), is_wide=self.item_size == 8)


class TableSpec(NamedTuple):
    """A hash table's size. A table is one block of memory, which starts with its Status."""

    slots: int

    @property
    def size(self) -> int:
        return sizeof(Status) + 12 * (self.slots + 1)

    def pack(self, slot: int, status_slot: int | None = None) -> Argument:
        status = Address(slot if status_slot is None else status_slot, 0)
        keys, entries = (Address(slot, sizeof(Status) + skipped) for skipped in (0, 8 * (self.slots + 1)))
        return pack(Table, status=status, keys=keys, entries=entries, slots=self.slots)


def addresses_of_parts(slot: int, parts: dict[str, range]) -> dict[str, Address]:
    """Points to the parts of a map's array."""
    return {name: Address(slot, 4 * part.start, range(4 * len(part))) for name, part in parts.items()}


@functools.cache
def _kernel(name: str, params: type[Struct], threads: int, gpu: Gpu) -> Kernel:
    return Kernel(kernel_source(name, _SOURCE.format(name=name, params=params.cpp_name, threads=threads), gpu), threads)


def add_launch(
    program: Program, name: str, params: type[Struct], packed: Argument, count: int, threads: int = THREADS
) -> None:
    """Adds a launch of one of this folder's kernels, with at least `count` threads."""
    program.launches.append(Launch(_kernel(name, params, threads, program.gpu), ceil_div(count, threads), (packed,)))


def add_clearing(program: Program, table: TableSpec, *slots: int) -> None:
    add_launch(program, "clear", Table, table.pack(*slots), table.slots + 1)


def reserve_scan(program: Program, count: int) -> Argument:
    blocks = ceil_div(count, THREADS)
    return pack(GridScan, of_blocks=program.reserve_address(4 * blocks), blocks=blocks)


def add_sum_of_blocks(program: Program, scan: Argument) -> None:
    add_launch(program, "add_up", GridScan, scan, MOST_THREADS, MOST_THREADS)
