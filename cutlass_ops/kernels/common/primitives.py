"""The small structs that every kernel takes, such as strided arrays and divisors. See primitives.cuh."""

import math
from collections.abc import Iterable
from ctypes import c_int, c_int64, c_uint32, c_uint64, c_void_p

from ...problems.arrays import FULL_ALIGNMENT, MOST_FOLDS, Operand
from ...runtime.arguments import Address, Argument, Struct, joined, pack
from ..program import Program

SMALLEST_CP_ASYNC = 4
"""The fewest bytes that one cp.async moves."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Divisor(Struct):
    cpp_name = "cutlass_ops::Divisor"
    _fields_ = (("value", c_uint32), ("multiplier", c_uint32), ("shift", c_uint32))


def divisor(value: int) -> Argument:
    """Packs a fast divisor: Granlund and Montgomery's reciprocal, rounded up, without its implicit top bit."""
    shift = (value - 1).bit_length()
    return pack(Divisor, value=value, multiplier=(1 << 32 + shift) // value + 1 - (1 << 32), shift=shift)


class Strided(Struct):
    cpp_name = "cutlass_ops::Strided"
    _fields_ = (
        ("base", c_void_p),
        ("outer_batch_stride", c_int64),
        ("inner_batch_stride", c_int64),
        ("line_stride", c_int64),
        ("position_stride", c_int64),
    )


def address_of(operand: Operand, further_bytes: int = 0) -> Address:
    start, stop = operand.bounds
    return Address(operand.slot, operand.offset, (start, stop + further_bytes))


def strided(part: Operand, further_bytes: int = 0) -> Argument:
    """Packs an operand's address and strides. A kernel may reach `further_bytes` past it, for split-K's other parts."""
    outer, inner, line, position = part.strides
    return pack(
        Strided,
        base=address_of(part, further_bytes),
        outer_batch_stride=outer,
        inner_batch_stride=inner,
        line_stride=line,
        position_stride=position,
    )


class FoldParams(Struct):
    cpp_name = "cutlass_ops::Fold"
    _fields_ = (("period", Divisor), ("jump", c_int64))


class Folds(Struct):
    cpp_name = "cutlass_ops::Folds"
    _fields_ = (("folds", FoldParams * MOST_FOLDS),)


def pack_folds(folds: Iterable[tuple[int, int]]) -> Argument:
    return pack(Folds, folds=joined(pack(FoldParams, period=divisor(period), jump=jump) for period, jump in folds))


def folding(part: Operand) -> str:
    """The C++ type that applies an operand's folds to its addresses."""
    axis = ("outer_batch", "inner_batch", "line", "position")[part.folded_axis]
    return f"Folding<{len(part.folds)}, &Place::{axis}>" if part.folds else "Folding<>"


def is_vectorised(part: Operand, width: int) -> bool:
    """Whether `width` adjacent elements of an operand can be moved in one access."""
    return part.has_contiguous_lines and part.line_alignment >= min(width * part.dtype.size, FULL_ALIGNMENT)


class Pdl(Struct):
    cpp_name = "cutlass_ops::Pdl"
    _fields_ = (("runs_beside_previous", c_int),)


def pack_pdl(program: Program) -> Argument:
    """Packs the PDL (programmatic dependent launch) argument of the launch that is added next."""
    return pack(Pdl, runs_beside_previous=program.next_is_independent)


class VectorGrid(Struct):
    cpp_name = "cutlass_ops::VectorGrid"
    _fields_ = (("count", c_uint64), ("vectors_per_line", c_uint32), ("lines", c_uint32), ("inner_batches", c_uint32))


def vector_count(part: Operand, width: int) -> int:
    return math.prod(part.shape[:-1]) * ceil_div(part.positions, width)


def vector_grid(part: Operand, width: int) -> Argument:
    return pack(
        VectorGrid,
        count=vector_count(part, width),
        vectors_per_line=ceil_div(part.positions, width),
        lines=part.lines,
        inner_batches=part.shape[1],
    )
