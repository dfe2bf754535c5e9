"""Scratch memory for finding the targets that several additions meet in. repeats.cuh has the method."""

from ctypes import c_void_p

from ...problems.arrays import SCRATCH_SLOT
from ...runtime.arguments import Address, Argument, Struct, pack
from ..program import Program


class Claims(Struct):
    cpp_name = "cutlass_ops::Claims"
    _fields_ = (("table", c_void_p), ("slot_count", c_void_p))


def reserve(program: Program, size: int) -> Address:
    return Address(SCRATCH_SLOT, program.reserve(size), range(size))


def reserve_claims(program: Program, targets: int) -> Argument:
    return pack(Claims, table=reserve(program, 4 * targets), slot_count=reserve(program, 4))
