"""Splits float32 operands into three bfloat16 components each (BF16x3). See bf16x3_copy.cuh."""

import math
from ctypes import c_int, c_int64, c_void_p
from dataclasses import replace
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.convolution import as_rows_of_pixels
from ...problems.dtypes import bfloat16
from ...runtime.arguments import Address, Argument, Struct, pack
from ..arithmetic import BF16X3_COMPONENTS
from ..common.primitives import round_up
from ..gate import Gate, GateType
from ..gather.im2col import Im2col
from ..gather.mapped_rows import MappedRows, Neighbours
from ..program import Program
from .convert import Sink, add_conversion, with_batches_of
from .repack import reserve_copy, without_broadcast_batches
from .tensors import with_pitch

DEPTH = 64
_MOST_BANDS = 16
"""Of 32 in each operand. With more to compute again, tensor cores would save nothing."""
_MOST_SUMMARIES, _SUMMARY_BYTES = 256, 16
_SINK = Sink("planes", "bf16x3::Sink", width=8, threads=512, most_blocks=_MOST_SUMMARIES)  # the label names kernels


class Summaries(Struct):
    cpp_name = "cutlass_ops::bf16x3::Summaries"
    _fields_ = (("of_blocks", c_void_p), ("elements", c_int64), ("count", c_int))


class GateParams(Struct):
    cpp_name = "cutlass_ops::bf16x3::Gate"
    _fields_ = (("of_lines", Summaries), ("of_positions", Summaries), ("k", c_int), ("most_bands", c_int))


def split_depth(k: int) -> int:
    return BF16X3_COMPONENTS * round_up(k, DEPTH)


class SplitOperand(NamedTuple):
    operand: Operand
    summaries: Argument


def _of_matrix(program: Program, operand: Operand) -> SplitOperand:
    source = without_broadcast_batches(operand)
    target = reserve_copy(program, operand.name, bfloat16, (*source.shape[:-1], split_depth(operand.positions)))
    of_blocks = Address(SCRATCH_SLOT, program.reserve(_MOST_SUMMARIES * _SUMMARY_BYTES))
    count = add_conversion(program, source, target, _SINK, target.positions // BF16X3_COMPONENTS, of_blocks)
    program.copies.append(f"{operand.name}: it is cut into three bfloat16 planes")
    summaries = pack(Summaries, of_blocks=of_blocks, elements=math.prod(source.shape), count=count)
    return SplitOperand(with_batches_of(operand, target), summaries)


def _shared(program: Program, matrix: Operand) -> SplitOperand:
    """A matrix is split once for all the products that read it: a convolution's phases, or its groups of taps."""
    if (_SINK, matrix) not in program.made:
        program.made[_SINK, matrix] = _of_matrix(program, matrix)
    return program.made[_SINK, matrix]


def _of_im2col(program: Program, im2col: Im2col) -> SplitOperand:
    """Splits an im2col operand's image along its channels."""
    image = im2col.tensor
    split = _shared(program, as_rows_of_pixels(image))
    components = with_pitch(split.operand, (*image.shape[:-1], split.operand.positions), *split.operand.strides[1:3])
    geometry = im2col.outputs, im2col.taps, im2col.windows
    if not im2col.is_column_major:
        return split._replace(operand=Im2col.of(components, *geometry, components.positions))
    along_pixels = Im2col.of(components, *geometry, im2col.depth).transposed
    shape = (*im2col.shape[:-1], split_depth(im2col.positions))
    return split._replace(operand=replace(along_pixels, shape=shape, channels=im2col.channels))


def _of_mapped_rows(program: Program, rows: MappedRows) -> SplitOperand:
    components = _shared(program, rows.features)
    return components._replace(operand=rows.with_split_features(components.operand, split_depth(rows.positions)))


def _split(program: Program, operand: Operand) -> SplitOperand:
    if isinstance(operand, MappedRows):
        return _of_mapped_rows(program, operand)
    return _of_im2col(program, operand) if isinstance(operand, Im2col) else _of_matrix(program, operand)


def can_split(operand: Operand) -> bool:
    return not isinstance(operand, Im2col | Neighbours) or (
        operand.depth % DEPTH == 0 and split_depth(operand.positions) < 2**31 - 1024
    )


def split(program: Program, a: Operand, b: Operand) -> tuple[SplitOperand, SplitOperand]:
    """The BF16x3 splits of two operands [outer, inner, rows, k]."""
    before = len(program.launches)
    first = _split(program, a)
    with program.independent(len(program.launches) > before):
        return first, first if a.has_memory_of(b) else _split(program, b)


def gate(lines: SplitOperand, positions: SplitOperand, k: int, by_bands: bool) -> Gate:
    """The gate for the operands that give a result's lines and its positions."""
    params = pack(
        GateParams, of_lines=lines.summaries, of_positions=positions.summaries, k=k, most_bands=_MOST_BANDS * by_bands
    )
    return Gate(GateType("bf16x3::Gate"), params)
