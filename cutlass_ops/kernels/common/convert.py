"""K-major copies of factors, in another type or form. The Python side of convert.cuh."""

import functools
from ctypes import c_int, c_void_p
from dataclasses import dataclass, replace

from ...dtypes import DType
from ...problem import FULL_ALIGNMENT, Gpu, Operand
from ...runtime.arguments import Address, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..program import Program, kernel_source
from .primitives import Strided, VectorGrid, ceil_div, strided, vector_count, vector_grid
from .repack import reserve_copy, without_broadcast_batches

NOT_K_MAJOR = "tensor cores read this type only along k"

_TRANSPOSING_LANES = 8
_MOST_ELEMENTS = 64  # of a thread, as each takes a register
_MOST_BLOCKS = 1 << 20

_SOURCE = """#include "common/planes.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({sink.threads}, {blocks_per_sm})
void {name}(__grid_constant__ ConvertParams const params) {{
  convert<{source.cpp}, {sink.cpp}, {transposing:d}, {lines}, {vectorised:d}>(params);
}}
"""


class ConvertParams(Struct):
    cpp_name = "cutlass_ops::ConvertParams"
    _fields_ = (
        ("source", Strided),
        ("target", Strided),
        ("grid", VectorGrid),
        ("lines", c_int),
        ("positions", c_int),
        ("summaries", c_void_p),
        ("runs_beside_previous", c_int),
    )


@dataclass(frozen=True)
class Sink:
    label: str
    cpp: str
    width: int
    threads: int = 256
    most_blocks: int = _MOST_BLOCKS


@functools.cache
def _kernel(source: DType, sink: Sink, transposing: bool, lines: int, vectorised: bool, gpu: Gpu) -> Kernel:
    name = f"convert_{source}_to_{sink.label}" + "_transposed" * transposing + "_by_element" * (not vectorised)
    text = _SOURCE.format(
        name=name,
        source=source,
        sink=sink,
        transposing=transposing,
        lines=lines,
        vectorised=vectorised,
        blocks_per_sm=1 + vectorised,
    )
    return Kernel(kernel_source(name, text, gpu), sink.threads)


def add_conversion(
    program: Program,
    source: Operand,
    target: Operand,
    sink: Sink,
    depth: int,
    summaries: Address | None = None,
    runs_beside_previous: bool = False,
) -> int:
    """Feed `depth` elements of each line, zeros past its end, to the sink. Returns the number of blocks."""
    size, transposing = source.dtype.size, source.is_column_major
    lanes, lines = (
        (_TRANSPOSING_LANES, min(_MOST_ELEMENTS // sink.width, FULL_ALIGNMENT // size)) if transposing else (1, 1)
    )
    in_order, run = (source.transposed, lines) if transposing else (source, sink.width)
    vectorised = in_order.has_contiguous_lines and in_order.line_alignment >= min(run * size, FULL_ALIGNMENT)
    units = replace(source, shape=(*source.shape[:-2], ceil_div(source.lines, lanes * lines), depth))
    params = pack(
        ConvertParams,
        source=strided(source),
        target=strided(target),
        grid=vector_grid(units, sink.width),
        lines=source.lines,
        positions=source.positions,
        summaries=summaries,
        runs_beside_previous=runs_beside_previous,
    )
    blocks = min(sink.most_blocks, ceil_div(vector_count(units, sink.width) * lanes, sink.threads))
    kernel = _kernel(source.dtype, sink, transposing, lines, vectorised, program.gpu)
    program.launches.append(
        Launch(kernel, blocks, (params,), bytes_moved=source.distinct_bytes + target.distinct_bytes)
    )
    return blocks


def with_batches_of(factor: Operand, copy: Operand) -> Operand:
    return replace(copy, shape=(*factor.shape[:-2], *copy.shape[-2:]))


def converted(program: Program, factor: Operand, dtype: DType, reason: str) -> Operand:
    """A K-major copy of a factor [outer, inner, rows, k]."""
    source = without_broadcast_batches(factor)
    target = reserve_copy(program, factor.name, dtype, source.shape)
    sink = Sink(dtype.name, f"CastSink<{dtype.cpp}>", FULL_ALIGNMENT // dtype.size)
    add_conversion(program, source, target, sink, factor.positions)
    program.copies.append(f"{factor.name}: {reason}")
    return with_batches_of(factor, target)


def embedded(program: Program, factor: Operand, dtype: DType) -> Operand:
    """The real [outer, inner, 2 x rows, 2 x k] that stands for a factor of the complex `dtype`."""
    source = without_broadcast_batches(factor)
    target = reserve_copy(
        program, factor.name, dtype.real, (*source.shape[:-2], 2 * source.lines, 2 * source.positions)
    )
    sink = Sink(f"embedded_{dtype}", f"EmbeddingSink<{dtype.real.cpp}>", FULL_ALIGNMENT // dtype.size)
    add_conversion(program, source, target, sink, factor.positions)
    program.copies.append(f"{factor.name}: it becomes a real matrix of twice the size")
    return with_batches_of(factor, target)
