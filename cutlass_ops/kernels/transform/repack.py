"""Copies of operands that no kernel can read where they lie. See repack.cuh."""

import functools
import math
from collections.abc import Callable
from ctypes import c_int
from dataclasses import replace

from ...problems.arrays import FULL_ALIGNMENT, SCRATCH_SLOT, Operand, dense_strides
from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Strided, VectorGrid, ceil_div, round_up, strided, vector_count, vector_grid
from ..program import Program, kernel_source

_THREADS, _VECTORS_PER_THREAD = 256, 2
_CACHE_LINE = 128

_SOURCE = """#include "transform/repack.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({threads}) void {name}(__grid_constant__ RepackParams const params) {{
  repack<{element_bytes}, {load_bytes}, {vectors}>(params);
}}
"""


class RepackParams(Struct):
    cpp_name = "cutlass_ops::RepackParams"
    _fields_ = (("source", Strided), ("target", Strided), ("grid", VectorGrid), ("positions", c_int))


@functools.cache
def _kernel(element_bytes: int, load_bytes: int, gpu: Gpu) -> Kernel:
    name = f"repack_{8 * element_bytes}bit_by{load_bytes}"
    text = _SOURCE.format(
        name=name, threads=_THREADS, element_bytes=element_bytes, load_bytes=load_bytes, vectors=_VECTORS_PER_THREAD
    )
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def without_broadcast_batches(operand: Operand) -> Operand:
    batch = (extent if stride else 1 for extent, stride in zip(operand.shape[:-2], operand.strides, strict=False))
    return replace(operand, shape=(*batch, operand.lines, operand.positions))


def reserve_copy(program: Program, name: str, dtype: DType, shape: tuple[int, ...]) -> Operand:
    """Scratch memory for matrices whose lines all start on 16 bytes."""
    # TMA reads lines that start on a cache line fastest; short lines would waste too much on that.
    line_bytes = shape[-1] * dtype.size
    pitch = round_up(line_bytes, _CACHE_LINE if line_bytes > 8 * _CACHE_LINE else FULL_ALIGNMENT)
    line_starts = zip(shape, dense_strides(shape[:-1], pitch), strict=False)
    # Even a lone position keeps its stride, or the copy would look column-major.
    strides = (*(stride * (extent > 1) for extent, stride in line_starts), dtype.size)
    return Operand(name, SCRATCH_SLOT, dtype, shape, strides, offset=program.reserve(math.prod(shape[:-1]) * pitch))


def with_line_padding(copy: Operand) -> Operand:
    """A scratch copy, with its lines extended over the zeros that pad them to 16 bytes."""
    lines = copy.in_memory_order
    padded = replace(lines, shape=(*lines.shape[:-1], round_up(lines.positions, FULL_ALIGNMENT // copy.dtype.size)))
    return padded.transposed if copy.is_column_major else padded


def repack(program: Program, operand: Operand, reason: str) -> Operand:
    """An operand's aligned copy in scratch memory. It keeps its memory order, and batch axes stay broadcast."""
    if operand.is_column_major:
        return repack(program, operand.transposed, reason).transposed
    size, source = operand.dtype.size, without_broadcast_batches(operand)
    target = reserve_copy(program, operand.name, operand.dtype, source.shape)

    kernel, width = _kernel(size, source.vector_bytes, program.gpu), FULL_ALIGNMENT // size
    for source_part, target_part in zip(source.parts(), target.parts(), strict=True):
        params = pack(
            RepackParams,
            source=strided(source_part),
            target=strided(target_part),
            grid=vector_grid(target_part, width),
            positions=operand.positions,
        )
        blocks = ceil_div(vector_count(target_part, width), _THREADS * _VECTORS_PER_THREAD)
        program.launches.append(Launch(kernel, blocks, (params,), bytes_moved=2 * target_part.distinct_bytes))
    program.copies.append(f"{operand.name}: {reason}")
    return replace(target, shape=operand.shape, is_conjugated=operand.is_conjugated)


def _copied_if(program: Program, operand: Operand, needs_it: Callable[[Operand], bool], reason: str) -> Operand:
    if operand.picks:
        stored, indices = (_copied_if(program, p, needs_it, reason) for p in (operand.stored, operand.picks.indices))
        return replace(stored.picked(indices, operand.picks.axis), picks=operand.picks._replace(indices=indices))
    return _repack_distinct(program, operand, reason) if needs_it(operand) and 0 not in operand.shape else operand


def with_aligned_elements(program: Program, operand: Operand) -> Operand:
    return _copied_if(program, operand, lambda x: x.element_alignment < x.dtype.size, "its elements are not aligned")


def apart_from_out(program: Program, operand: Operand) -> Operand:
    return _copied_if(program, operand, lambda x: x.overlaps_out, "it overlaps out")


def readable_input(program: Program, operand: Operand) -> Operand:
    return with_aligned_elements(program, apart_from_out(program, operand))


def _repack_distinct(program: Program, operand: Operand, reason: str) -> Operand:
    """Repacks an operand without expanding its broadcast axes, so that a vector stays a vector."""
    distinct = tuple(extent if stride else 1 for extent, stride in zip(operand.shape, operand.strides, strict=True))
    copy = repack(program, replace(operand, shape=distinct), reason)
    strides = tuple(stride * (extent > 1) for extent, stride in zip(distinct, copy.strides, strict=True))
    return replace(copy, shape=operand.shape, strides=strides)
