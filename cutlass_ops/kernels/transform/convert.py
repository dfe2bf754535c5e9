"""K-major copies of operands, in another type or form. See convert.cuh."""

import functools
from ctypes import c_int, c_void_p
from dataclasses import dataclass, replace

from ...problems.arrays import FULL_ALIGNMENT, Operand, alignment_of
from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ...problems.symbolic import gcd
from ...runtime.arguments import Address, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import (
    Folds,
    Pdl,
    Strided,
    VectorGrid,
    ceil_div,
    folding,
    is_vectorised,
    pack_folds,
    pack_pdl,
    strided,
    vector_count,
    vector_grid,
)
from ..gather.indices import Indices, pack_picks
from ..program import Program, kernel_source
from .repack import reserve_copy, without_broadcast_batches

NOT_K_MAJOR = "tensor cores read this type only along k"

_MOST_ELEMENTS = 64  # of a thread, as each takes a register
_MOST_BLOCKS = 1 << 20

_SOURCE = """#include "transform/bf16x3_copy.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({sink.threads}, {blocks_per_sm})
void {name}(__grid_constant__ ConvertParams const params) {{
  convert<{source.cpp}, {folding}, {sink.cpp}, {lanes}, {lines}, {vectorised:d}, {picked:d}>(params);
}}
"""


class ConvertParams(Struct):
    cpp_name = "cutlass_ops::ConvertParams"
    _fields_ = (
        ("source", Strided),
        ("target", Strided),
        ("source_folds", Folds),
        ("grid", VectorGrid),
        ("lines", c_int),
        ("positions", c_int),
        ("summaries", c_void_p),
        ("pdl", Pdl),
        ("picks", Indices),
    )


@dataclass(frozen=True)
class Sink:
    label: str
    cpp: str
    width: int
    threads: int = 256
    most_blocks: int = _MOST_BLOCKS


def cast_sink(dtype: DType, line_bytes: int = FULL_ALIGNMENT) -> Sink:
    """The sink that casts to a dtype, for target lines that are a multiple of `line_bytes` apart."""
    width = alignment_of(line_bytes) // dtype.size
    return Sink(f"{dtype}x{width}", f"CastSink<{dtype.cpp}, {width}>", width)


@functools.cache
def _kernel(
    source: DType, folding: str, sink: Sink, lanes: int, lines: int, vectorised: bool, picked: bool, gpu: Gpu
) -> Kernel:
    name = f"convert_{source}_to_{sink.label}" + "_transposed" * (lanes > 1) + "_by_element" * (not vectorised)
    name += "_picked" * picked
    text = _SOURCE.format(
        name=name,
        source=source,
        folding=folding,
        sink=sink,
        lanes=lanes,
        lines=lines,
        vectorised=vectorised,
        picked=picked,
        blocks_per_sm=1 + vectorised,
    )
    return Kernel(kernel_source(name, text, gpu), sink.threads)


def _lanes_and_lines(source: Operand, sink: Sink) -> tuple[int, int]:
    """How many threads share a band of lines, and how many lines each takes."""
    if not source.is_column_major:
        return 1, 1
    in_order, most = source.transposed, min(_MOST_ELEMENTS // sink.width, FULL_ALIGNMENT // source.dtype.size)
    lines = gcd(most, in_order.line_alignment // source.dtype.size) if in_order.has_contiguous_lines else 1
    if in_order.run_length < in_order.positions:
        lines = gcd(lines, in_order.run_length)
    return (8 if lines * source.dtype.size >= 4 else 16), lines


def add_conversion(
    program: Program, source: Operand, target: Operand, sink: Sink, depth: int, summaries: Address | None = None
) -> int:
    """Adds a launch that feeds `depth` elements of each line, zeros past its end, to a sink. Returns its grid size."""
    lanes, lines = _lanes_and_lines(source, sink)
    vectorised = is_vectorised(source.transposed, lines) if lanes > 1 else is_vectorised(source, sink.width)
    units = replace(source, shape=(*source.shape[:-2], ceil_div(source.lines, lanes * lines), depth))
    params = pack(
        ConvertParams,
        source=strided(source),
        target=strided(target),
        grid=vector_grid(units, sink.width),
        lines=source.lines,
        positions=source.positions,
        summaries=summaries,
        source_folds=pack_folds(source.folds),
        pdl=pack_pdl(program),
        picks=pack_picks(source),
    )
    blocks = min(sink.most_blocks, ceil_div(vector_count(units, sink.width) * lanes, sink.threads))
    kernel = _kernel(source.dtype, folding(source), sink, lanes, lines, vectorised, bool(source.picks), program.gpu)
    program.launches.append(
        Launch(kernel, blocks, (params,), bytes_moved=source.distinct_bytes + target.distinct_bytes)
    )
    return blocks


def with_batches_of(operand: Operand, copy: Operand) -> Operand:
    return replace(copy, shape=(*operand.shape[:-2], *copy.shape[-2:]))


def converted(program: Program, operand: Operand, dtype: DType, reason: str) -> Operand:
    """A K-major copy of an operand [outer, inner, rows, k]."""
    source = without_broadcast_batches(operand)
    target = reserve_copy(program, operand.name, dtype, source.shape)
    add_conversion(program, source, target, cast_sink(dtype), operand.positions)
    program.copies.append(f"{operand.name}: {reason}")
    return with_batches_of(operand, target)


def embedded(
    program: Program, operand: Operand, dtype: DType, conjugate: bool = False, conjugate_other: bool = False
) -> Operand:
    """The real [outer, inner, 2 x rows, 2 x k] that stands for an operand of the complex `dtype`.

    It can stand for the operand's conjugate, and can conjugate the product's other operand too.
    """
    source = without_broadcast_batches(operand)
    target = reserve_copy(
        program, operand.name, dtype.real, (*source.shape[:-2], 2 * source.lines, 2 * source.positions)
    )
    cpp = f"EmbeddingSink<{dtype.real.cpp}, {conjugate:d}, {conjugate_other:d}>"
    sink = Sink(f"embedded_{dtype}", cpp, FULL_ALIGNMENT // dtype.size)
    add_conversion(program, source, target, sink, operand.positions)
    program.copies.append(f"{operand.name}: it becomes a real matrix of twice the size")
    return with_batches_of(operand, target)
