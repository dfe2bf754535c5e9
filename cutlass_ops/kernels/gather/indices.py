"""Packs the caller's indices, and the operands that they gather. See indices.cuh and picked_lines.cuh."""

from ctypes import c_int, c_int64, c_void_p

from ...problems.arrays import Operand
from ...runtime.arguments import Argument, Struct, pack
from ..common.primitives import Strided, address_of, strided

NOT_GATHERABLE = "its picked rows are not contiguous and aligned, or are multiplied in another form"
_NO_LIMIT = 2**31 - 1


class Indices(Struct):
    cpp_name = "cutlass_ops::Indices"
    _fields_ = (("base", c_void_p), ("stride", c_int64), ("count", c_int), ("limit", c_int), ("is_wide", c_int))


class PickedLinesParams(Struct):
    cpp_name = "cutlass_ops::PickedLinesParams"
    _fields_ = (("stored", Strided), ("picks", Indices), ("positions", c_int))


def pack_indices(indices: Operand, limit: int = 0) -> Argument:
    stride, count, is_wide = indices.strides[-1], indices.positions, indices.dtype.size == 8
    return pack(Indices, base=address_of(indices), stride=stride, count=count, limit=limit, is_wide=is_wide)


def pack_picks(operand: Operand) -> Argument:
    picks = operand.picks
    return pack_indices(picks.indices, _NO_LIMIT if picks.is_trusted else picks.limit) if picks else pack(Indices)


def pack_picked_lines(operand: Operand) -> Argument:
    matrix = operand.in_memory_order
    return pack(PickedLinesParams, stored=strided(matrix), picks=pack_picks(matrix), positions=matrix.positions)
