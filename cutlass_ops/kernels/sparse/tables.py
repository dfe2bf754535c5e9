"""Lays out hash tables and scans, and launches this folder's kernels. See table.cuh, scan.cuh and tasks.cuh."""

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
TASK_THREADS, _TASK_BLOCKS_PER_SM, _FEWEST_TASK_BLOCKS = 512, 2, 32
_PROGRESS_BYTES = 256

_SOURCE = """#include "sparse/hash_table.cuh"
#include "sparse/map.cuh"
#include "sparse/pairs.cuh"
#include "sparse/tap_groups.cuh"
#include "sparse/voxels.cuh"

extern "C" __global__ __launch_bounds__({threads}, {blocks}) void {name}(__grid_constant__ {params} const params) {{
  cutlass_ops::wait_for_previous_kernel();
  cutlass_ops::sparse::{name}(params);
}}
"""


class ProgressParams(Struct):
    cpp_name = "cutlass_ops::sparse::ProgressParams"
    _fields_ = (("progress", c_void_p),)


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
    _fields_ = tuple((name, c_int) for name in ("is_bad", "claimed", "reporting_blocks", "unused"))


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

    @classmethod
    def of_sites(cls, capacity: int, axes: int) -> "RowsSpec":
        """Coordinates as our kernels write them."""
        return cls(capacity, (4 * (1 + axes), 4), 4)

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

    def pack(self, slot: int, offset: int = 0) -> Argument:
        keys, entries = (Address(slot, offset + sizeof(Status) + skipped) for skipped in (0, 8 * (self.slots + 1)))
        return pack(Table, status=Address(slot, offset), keys=keys, entries=entries, slots=self.slots)


def addresses_of_parts(slot: int, parts: dict[str, range], offset: int = 0) -> dict[str, Address]:
    """Points to the parts of a map's array."""
    return {name: Address(slot, offset + 4 * part.start, (0, 4 * len(part))) for name, part in parts.items()}


@functools.cache
def _kernel(name: str, params: type[Struct], threads: int, gpu: Gpu, blocks_per_sm: int = 1) -> Kernel:
    text = _SOURCE.format(name=name, params=params.cpp_name, threads=threads, blocks=blocks_per_sm)
    return Kernel(kernel_source(name, text, gpu), threads)


def add_launch(
    program: Program, name: str, params: type[Struct], packed: Argument, count: int, threads: int = THREADS
) -> None:
    """Adds a launch of one of this folder's kernels, with at least `count` threads."""
    program.launches.append(Launch(_kernel(name, params, threads, program.gpu), ceil_div(count, threads), (packed,)))


def add_tasks(program: Program, name: str, params: type[Struct], count: int, **fields: object) -> None:
    """Adds a kernel that works through a queue of tasks. `count` is about the most threads that it can keep busy."""
    gpu, progress = program.gpu, program.reserve_address(_PROGRESS_BYTES)
    add_launch(program, "reset_progress", ProgressParams, pack(ProgressParams, progress=progress), 1, 32)
    kernel = _kernel(name, params, TASK_THREADS, gpu, _TASK_BLOCKS_PER_SM)
    blocks = min(max(ceil_div(count, TASK_THREADS), _FEWEST_TASK_BLOCKS), _TASK_BLOCKS_PER_SM * gpu.sm_count)
    program.launches.append(Launch(kernel, blocks, (pack(params, progress=progress, **fields),)))


def add_clearing(program: Program, table: TableSpec, slot: int) -> None:
    add_launch(program, "clear", Table, table.pack(slot), table.slots + 1)


def reserve_scan(program: Program, count: int, threads: int = THREADS) -> Argument:
    blocks = ceil_div(count, threads)
    return pack(GridScan, of_blocks=program.reserve_address(4 * blocks), blocks=blocks)


def add_sum_of_blocks(program: Program, scan: Argument) -> None:
    add_launch(program, "add_up", GridScan, scan, MOST_THREADS, MOST_THREADS)
