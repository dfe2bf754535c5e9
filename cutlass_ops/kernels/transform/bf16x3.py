"""Splits float32 operands into three bfloat16 components each (BF16x3). See bf16x3.cuh."""

from ctypes import c_int, c_void_p
from dataclasses import replace
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.convolution import as_rows_of_pixels
from ...problems.dtypes import bfloat16
from ...runtime.arguments import Address, Argument, Struct, pack
from ..arithmetic import PLANES, Arithmetic
from ..common.primitives import round_up
from ..gather.im2col import Im2col
from ..gather.mapped_rows import MappedRows, Neighbours
from ..program import Program
from .convert import Sink, add_conversion, with_batches_of
from .repack import reserve_copy, without_broadcast_batches
from .tensors import with_pitch

DEPTH = 64
_MOST_SUMMARIES, _SUMMARY_BYTES = 256, 4
_SINK = Sink("planes", "planes::Sink", width=8, threads=512, most_blocks=_MOST_SUMMARIES)


class Gate(Struct):
    cpp_name = "cutlass_ops::planes::Gate"
    _fields_ = (("a_summaries", c_void_p), ("b_summaries", c_void_p), ("a_count", c_int), ("b_count", c_int))


class GateSource(NamedTuple):
    """The parameter and the early return that a gated kernel's source adds."""

    parameter: str = ""
    check: str = ""


def gate_source(is_gated: bool, arithmetic: Arithmetic) -> GateSource:
    if not is_gated:
        return GateSource()
    check = f"\n  if ({'!' * arithmetic.of_planes}gate.planes_suffice()) return;"
    return GateSource(",\n    __grid_constant__ planes::Gate const gate", check)


def depth_of_planes(k: int) -> int:
    return PLANES * round_up(k, DEPTH)


class _Planes(NamedTuple):
    factor: Operand
    summaries: Address
    summary_count: int


def _of_matrix(program: Program, factor: Operand) -> _Planes:
    source = without_broadcast_batches(factor)
    target = reserve_copy(program, factor.name, bfloat16, (*source.shape[:-1], depth_of_planes(factor.positions)))
    summaries = Address(SCRATCH_SLOT, program.reserve(_MOST_SUMMARIES * _SUMMARY_BYTES))
    count = add_conversion(program, source, target, _SINK, target.positions // PLANES, summaries)
    program.copies.append(f"{factor.name}: it is cut into three bfloat16 planes")
    return _Planes(with_batches_of(factor, target), summaries, count)


def _of_patches(program: Program, patches: Im2col) -> _Planes:
    """Splits an im2col operand's image along its channels, once for all the phases that read it."""
    image = patches.tensor
    if (_SINK, image) not in program.made:
        program.made[_SINK, image] = _of_matrix(program, as_rows_of_pixels(image))
    matrix, *summary = program.made[_SINK, image]
    cut = with_pitch(matrix, (*image.shape[:-1], matrix.positions), *matrix.strides[1:3])
    if not patches.is_column_major:
        return _Planes(Im2col.of(cut, patches.outputs, patches.taps, patches.windows, cut.positions), *summary)
    along_pixels = Im2col.of(cut, patches.outputs, patches.taps, patches.windows, patches.depth).transposed
    shape = (*patches.shape[:-1], depth_of_planes(patches.positions))
    return _Planes(replace(along_pixels, shape=shape, channels=patches.channels), *summary)


def _of_mapped_rows(program: Program, rows: MappedRows) -> _Planes:
    cut = _of_matrix(program, rows.features)
    return cut._replace(factor=rows.with_planes(cut.factor, depth_of_planes(rows.positions)))


def _split(program: Program, factor: Operand) -> _Planes:
    if isinstance(factor, MappedRows):
        return _of_mapped_rows(program, factor)
    return _of_patches(program, factor) if isinstance(factor, Im2col) else _of_matrix(program, factor)


def can_split(factor: Operand) -> bool:
    return not isinstance(factor, Im2col | Neighbours) or (
        factor.depth % DEPTH == 0 and depth_of_planes(factor.positions) < 2**31 - 1024
    )


def split(program: Program, a: Operand, b: Operand) -> tuple[Operand, Operand, Argument]:
    """The BF16x3 splits of two operands [outer, inner, rows, k], and the gate that knows whether they suffice."""
    before = len(program.launches)
    a, a_summaries, a_count = _split(program, a)
    with program.independent(len(program.launches) > before):
        b, b_summaries, b_count = _split(program, b)
    return a, b, pack(Gate, a_summaries=a_summaries, b_summaries=b_summaries, a_count=a_count, b_count=b_count)
