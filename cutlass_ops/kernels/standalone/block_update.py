"""The launches that add blocks into matrices, and that check their indices. See block_update.cuh."""

import functools
import itertools
import math
from collections.abc import Iterator
from ctypes import c_double, c_float, c_int, c_int64, c_void_p, sizeof
from dataclasses import replace
from typing import Any, NamedTuple

from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.blocks import BlockUpdate, matrix_count
from ...problems.gpu import Gpu
from ...runtime.arguments import Address, Argument, Scalar, Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Divisor, address_of, ceil_div, divisor
from ..epilogue.repeats import Claims, reserve_claims
from ..gather.indices import Indices, pack_indices
from ..program import Program, kernel_source
from ..transform.repack import readable_input

_THREADS, _LINES_PER_THREAD, _BLOCKS_PER_SM = 128, 2, 7
_MOST_THREADS = 1 << 30
_CELL_SIDE = 8
_CAPACITIES = (1, 64, 336)
"""The capacities that a table of matrices is compiled for. Two of the largest fill a kernel's arguments."""
_IN_MEMORY = 0
"""The capacity that stands for a table in scratch memory."""

_SOURCE = """#include "standalone/block_update.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::blocks;

extern "C" __global__ __launch_bounds__({threads}, {per_sm}) void {name}(
    __grid_constant__ UpdateParams const params, __grid_constant__ MatrixTable<{capacities[0]}> const weights,
    __grid_constant__ MatrixTable<{capacities[1]}> const added) {{
  {function}(params, weights, added);
}}
"""


class Stack(Struct):
    cpp_name = "cutlass_ops::blocks::Stack"
    _fields_ = (
        ("base", c_void_p),
        *((name, c_int64) for name in ("matrix_stride", "line_stride", "position_stride", "first_cell")),
        ("lines", c_int),
        ("positions", c_int),
    )


class TableHead(Struct):
    cpp_name = "cutlass_ops::blocks::TableHead"
    _fields_ = (("first", c_int), ("count", c_int))


class StoredTable(Struct):
    cpp_name = "cutlass_ops::blocks::MatrixTable<0>"
    _fields_ = (("first", c_int), ("count", c_int), ("stacks", c_void_p))


class Slot(Struct):
    cpp_name = "cutlass_ops::blocks::Slot"
    _fields_ = (
        ("totals", c_float * _CELL_SIDE**2),
        ("first_line", c_void_p),
        ("line_stride", c_int64),
        ("position_stride", c_int64),
        ("word", c_int),
    )


class UpdateParams(Struct):
    cpp_name = "cutlass_ops::blocks::UpdateParams"
    _fields_ = (
        *((name, Indices) for name in ("weight_indices", "rows", "columns")),
        ("lanes", Divisor),
        ("lines_at_once", Divisor),
        ("alpha", c_double * 2),
        ("found", c_void_p),
        ("claims", Claims),
        ("slots", c_void_p),
    )


class _Table(NamedTuple):
    argument: Argument
    capacity: int
    matrices: int
    elements: int


_NO_MATRICES = _Table(joined((pack(TableHead), pack(Stack))), 1, 0, 0)


def _cell_count(stack: Operand) -> int:
    return stack.shape[0] * (stack.lines // _CELL_SIDE + 2) * (stack.positions // _CELL_SIDE + 2)


def _pack_stack(stack: Operand, first_cell: int) -> Argument:
    fields = dict(zip(("matrix_stride", "line_stride", "position_stride"), stack.strides, strict=True))
    fields.update(first_cell=first_cell, lines=stack.lines, positions=stack.positions)
    return pack(Stack, base=address_of(stack), **fields)


def _tables(stacks: tuple[Operand, ...]) -> Iterator[_Table]:
    capacity = next((size for size in _CAPACITIES if size >= len(stacks)), _CAPACITIES[-1])
    packed = list(map(_pack_stack, stacks, itertools.accumulate(map(_cell_count, stacks), initial=0)))
    for first in range(0, len(stacks), capacity):
        own = stacks[first : first + capacity]
        entries = [*packed[first : first + capacity], *[pack(Stack)] * (capacity - len(own))]
        count, elements = matrix_count(own), sum(math.prod(stack.shape) for stack in own)
        yield _Table(joined((pack(TableHead, first=first, count=count), *entries), 8), capacity, count, elements)


@functools.cache
def _kernel(name: str, function: str, capacities: tuple[int, int], gpu: Gpu, starts_early: bool = True) -> Kernel:
    per_sm = _BLOCKS_PER_SM - 2 * (_IN_MEMORY in capacities)  # an entry from memory is kept in registers
    text = _SOURCE.format(name=name, threads=_THREADS, per_sm=per_sm, function=function, capacities=capacities)
    return Kernel(kernel_source(name, text, gpu), _THREADS, starts_early=starts_early)


def _table_of_weights(program: Program, job: BlockUpdate) -> _Table:
    """Any block may go into any weight, so each launch needs them all. A long list is first stored in memory."""
    parts = list(_tables(job.weights)) or [_NO_MATRICES]
    if len(parts) == 1:
        return parts[0]
    count = len(job.weights)
    whole = pack(StoredTable, count=count, stacks=program.reserve_address(count * sizeof(Stack)))
    kernel = _kernel("store_matrix_table", "store_table", (_CAPACITIES[-1], _IN_MEMORY), program.gpu)
    for part in parts:
        grid = ceil_div(part.matrices, _THREADS)
        program.launches.append(Launch(kernel, grid, (pack(UpdateParams), part.argument, whole)))
    return _Table(whole, _IN_MEMORY, count, sum(part.elements for part in parts))


def _params(job: BlockUpdate, **others: Any) -> Argument:
    places = {"rows": pack_indices(job.rows), "columns": pack_indices(job.columns)}
    which = pack_indices(job.weight_indices, matrix_count(job.weights))
    return pack(UpdateParams, weight_indices=which, **places, **others)


class _Passes:
    """Adds launches over all of a job's blocks."""

    def __init__(self, program: Program, job: BlockUpdate, **fields: Any) -> None:
        self._program, self._job, self._fields = program, job, fields
        self._weights, self._blocks = _table_of_weights(program, job), list(_tables(job.blocks))

    def _threads_per_block(self, lines_per_thread: int) -> tuple[int, int]:
        """A block's threads along a line of the matrices, and across their lines."""
        (count, *sides, _), weight = self._job.sizes, self._job.weights[0]
        (lines, positions), most = sides[:: -1 if weight.is_column_major else 1], max(1, _MOST_THREADS // count)
        lanes = min(most, ceil_div(positions * weight.dtype.size, FULL_ALIGNMENT))
        return lanes, min(most // lanes, ceil_div(lines, lines_per_thread))

    def add(self, name: str, function: str, lines_per_thread: int, bytes_per_element: int = 0) -> None:
        """Adds one pass over the blocks. That is one launch, unless their list is longer than a table."""
        lanes, lines = self._threads_per_block(lines_per_thread)
        params = _params(self._job, lanes=divisor(lanes), lines_at_once=divisor(lines), **self._fields)
        for added in self._blocks:
            kernel = _kernel(name, function, (self._weights.capacity, added.capacity), self._program.gpu)
            moved = added.elements * bytes_per_element
            grid = ceil_div(added.matrices * lanes * lines, _THREADS)
            arguments = params, self._weights.argument, added.argument
            self._program.launches.append(Launch(kernel, grid, arguments, bytes_moved=moved))


def _reserve_cells(program: Program, job: BlockUpdate) -> dict[str, Any]:
    """The scratch memory in which overlapping blocks are totalled for 16-bit weights, as fields of UpdateParams."""
    cells = sum(map(_cell_count, job.weights))
    reached = (stack.shape[0] * math.prod(side // _CELL_SIDE + 3 for side in stack.shape[1:]) for stack in job.blocks)
    slots = min(cells, sum(reached) // 2)
    return {"claims": reserve_claims(program, cells), "slots": program.reserve_address(slots * sizeof(Slot))}


def add_update(program: Program, job: BlockUpdate) -> None:
    if 0 in job.sizes[:3] or not job.weights:
        return
    which, rows, columns = (readable_input(program, indices) for indices in job.indices)
    blocks = tuple(readable_input(program, stack) for stack in job.blocks)
    job = replace(job, blocks=blocks, weight_indices=which, rows=rows, columns=columns)
    weight, block = job.weights[0].dtype, blocks[0].dtype
    fields = _reserve_cells(program, job) if weight.size == 2 else {}
    passes = _Passes(program, job, alpha=Scalar(0, wide=True), **fields)
    for step in ("claim", "find") if fields else ():
        passes.add(f"{step}_cells_{weight}", f"{step}<{weight.cpp}>", _CELL_SIDE)
    function = f"update<{weight.cpp}, {block.cpp}, {job.value_type.cpp}, {_LINES_PER_THREAD}>"
    passes.add(f"block_update_{block}_to_{weight}", function, _LINES_PER_THREAD, block.size + 2 * weight.size)
    if fields:
        finish = _kernel(f"finish_cells_{weight}", f"finish<{weight.cpp}>", (1, 1), program.gpu)
        grid, unread = 2 * _BLOCKS_PER_SM * program.gpu.sm_count, _NO_MATRICES.argument
        program.launches.append(Launch(finish, grid, (_params(job, **fields), unread, unread)))


def add_index_check(program: Program, job: BlockUpdate, found: Address) -> None:
    which, rows, columns = (readable_input(program, indices) for indices in job.indices)
    params = _params(replace(job, weight_indices=which, rows=rows, columns=columns), found=found)
    weights = _table_of_weights(program, job)
    for added in _tables(job.blocks):
        if added.matrices:
            kernel = _kernel(
                "check_block_indices", "check_indices", (weights.capacity, added.capacity), program.gpu, False
            )
            arguments = params, weights.argument, added.argument
            program.launches.append(Launch(kernel, ceil_div(added.matrices, _THREADS), arguments))
