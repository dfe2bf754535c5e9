"""The Python side of block_update.cuh."""

import functools
import itertools
import math
from collections.abc import Iterator
from ctypes import c_double, c_int, c_int64, c_void_p
from dataclasses import replace
from typing import Any, NamedTuple

from ...blocks import BlockUpdate, matrix_count
from ...problem import FULL_ALIGNMENT, Gpu, Operand
from ...runtime.arguments import Address, Argument, Scalar, Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..program import Program, kernel_source
from .indices import Indices, pack_indices
from .primitives import Divisor, address_of, ceil_div, divisor
from .repack import readable_input

_THREADS, _LINES_PER_THREAD, _BLOCKS_PER_SM = 128, 2, 7
_MOST_THREADS = 1 << 30
_CAPACITIES = (1, 64, 384)
"""Of a table. Two of the largest fill a kernel's arguments."""

_SOURCE = """#include "common/block_update.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::blocks;

extern "C" __global__ __launch_bounds__({threads}, {per_sm}) void {name}(
    __grid_constant__ UpdateParams const params, __grid_constant__ Table<{capacities[0]}> const weights,
    __grid_constant__ Table<{capacities[1]}> const added) {{
  {function}(params, weights, added);
}}
"""


class Stack(Struct):
    cpp_name = "cutlass_ops::blocks::Stack"
    _fields_ = (
        ("base", c_void_p),
        *((name, c_int64) for name in ("matrix_stride", "line_stride", "position_stride")),
        ("lines", c_int),
        ("positions", c_int),
    )


class TableHead(Struct):
    cpp_name = "cutlass_ops::blocks::TableHead"
    _fields_ = (("first", c_int), ("count", c_int))


class UpdateParams(Struct):
    cpp_name = "cutlass_ops::blocks::UpdateParams"
    _fields_ = (
        *((name, Indices) for name in ("weight_indices", "rows", "columns")),
        ("lanes", Divisor),
        ("lines_at_once", Divisor),
        ("alpha", c_double * 2),
        ("found", c_void_p),
    )


class _Table(NamedTuple):
    argument: Argument
    capacity: int
    stacks: tuple[Operand, ...]


def _pack_stack(stack: Operand) -> Argument:
    strides = dict(zip(("matrix_stride", "line_stride", "position_stride"), stack.strides, strict=True))
    return pack(Stack, base=address_of(stack), lines=stack.lines, positions=stack.positions, **strides)


def _tables(stacks: tuple[Operand, ...]) -> Iterator[_Table]:
    capacity = next((size for size in _CAPACITIES if size >= len(stacks)), _CAPACITIES[-1])
    for first in range(0, len(stacks), capacity):
        own = stacks[first : first + capacity]
        entries = [*map(_pack_stack, own), *[pack(Stack)] * (capacity - len(own))]
        yield _Table(joined((pack(TableHead, first=first, count=matrix_count(own)), *entries), 8), capacity, own)


@functools.cache
def _kernel(name: str, function: str, capacities: tuple[int, int], gpu: Gpu, starts_early: bool = True) -> Kernel:
    text = _SOURCE.format(name=name, threads=_THREADS, per_sm=_BLOCKS_PER_SM, function=function, capacities=capacities)
    return Kernel(kernel_source(name, text, gpu), _THREADS, starts_early=starts_early)


def _params(job: BlockUpdate, **others: Any) -> Argument:
    places = {"rows": pack_indices(job.rows), "columns": pack_indices(job.columns)}
    which = pack_indices(job.weight_indices, matrix_count(job.weights))
    return pack(UpdateParams, weight_indices=which, **places, **others)


def _threads_per_block(job: BlockUpdate) -> tuple[int, int]:
    """Along a line of the matrices, and across."""
    count, *sides, _ = job.sizes
    (lines, positions), most = sides[:: -1 if job.weights[0].is_column_major else 1], max(1, _MOST_THREADS // count)
    lanes = min(most, ceil_div(positions * job.weights[0].dtype.size, FULL_ALIGNMENT))
    return lanes, min(most // lanes, ceil_div(lines, _LINES_PER_THREAD))


def add_update(program: Program, job: BlockUpdate) -> None:
    """One launch, unless a list is longer than a table."""
    if 0 in job.sizes[:3] or not job.weights:
        return
    which, rows, columns = (readable_input(program, indices) for indices in job.indices)
    blocks = tuple(readable_input(program, stack) for stack in job.blocks)
    job = replace(job, blocks=blocks, weight_indices=which, rows=rows, columns=columns)
    weight, block, (lanes, lines) = job.weights[0].dtype, blocks[0].dtype, _threads_per_block(job)
    params = _params(job, lanes=divisor(lanes), lines_at_once=divisor(lines), alpha=Scalar(0, wide=True))
    function = f"update<{weight.cpp}, {block.cpp}, {job.value_type.cpp}, {_LINES_PER_THREAD}>"
    weight_tables = list(_tables(job.weights))
    for weights, added in itertools.product(weight_tables, _tables(blocks)):
        name, capacities = f"block_update_{block}_to_{weight}", (weights.capacity, added.capacity)
        kernel = _kernel(name, function, capacities, program.gpu)
        moved = sum(math.prod(stack.shape) for stack in added.stacks) * (block.size + 2 * weight.size)
        grid = ceil_div(matrix_count(added.stacks) * lanes * lines, _THREADS)
        arguments = params, weights.argument, added.argument
        program.launches.append(Launch(kernel, grid, arguments, bytes_moved=moved // len(weight_tables)))


def add_screen(program: Program, job: BlockUpdate, found: Address) -> None:
    which, rows, columns = (readable_input(program, indices) for indices in job.indices)
    params = _params(replace(job, weight_indices=which, rows=rows, columns=columns), found=found)
    for weights, added in itertools.product(_tables(job.weights), _tables(job.blocks)):
        if count := matrix_count(added.stacks):
            kernel = _kernel("screen_blocks", "screen", (weights.capacity, added.capacity), program.gpu, False)
            arguments = params, weights.argument, added.argument
            program.launches.append(Launch(kernel, ceil_div(count, _THREADS), arguments))
