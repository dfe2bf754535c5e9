"""Scratch memory for finding the targets that several additions meet in. repeats.cuh has the algorithm."""

from ctypes import c_void_p

from ...runtime.arguments import Argument, Struct, pack
from ..program import Program


class Claims(Struct):
    cpp_name = "cutlass_ops::Claims"
    _fields_ = (("table", c_void_p), ("slot_count", c_void_p))


def reserve_claims(program: Program, targets: int) -> Argument:
    return pack(Claims, table=program.reserve_address(4 * targets), slot_count=program.reserve_address(4))
