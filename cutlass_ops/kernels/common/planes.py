"""The bfloat16 planes of float32 factors. The Python side of planes.cuh."""

from ctypes import c_int, c_void_p
from typing import NamedTuple

from ...dtypes import bfloat16
from ...problem import SCRATCH_SLOT, Operand
from ...runtime.arguments import Address, Argument, Struct, pack
from ..arithmetic import PLANES, Arithmetic
from ..program import Program
from .convert import Sink, add_conversion, with_batches_of
from .primitives import round_up
from .repack import reserve_copy, without_broadcast_batches

_DEPTH = 64
_MOST_SUMMARIES, _SUMMARY_BYTES = 256, 4
_SINK = Sink("planes", "planes::Sink", width=8, threads=512, most_blocks=_MOST_SUMMARIES)


class Gate(Struct):
    cpp_name = "cutlass_ops::planes::Gate"
    _fields_ = (("a_summaries", c_void_p), ("b_summaries", c_void_p), ("a_count", c_int), ("b_count", c_int))


class GateSource(NamedTuple):
    """What a gated kernel's source has more."""

    parameter: str = ""
    check: str = ""


def gate_source(is_gated: bool, arithmetic: Arithmetic) -> GateSource:
    if not is_gated:
        return GateSource()
    check = f"\n  if ({'!' * arithmetic.of_planes}gate.planes_suffice()) return;"
    return GateSource(",\n    __grid_constant__ planes::Gate const gate", check)


def depth_of_planes(k: int) -> int:
    return PLANES * round_up(k, _DEPTH)


def _split(program: Program, factor: Operand, is_second: bool) -> tuple[Operand, Address, int]:
    source = without_broadcast_batches(factor)
    target = reserve_copy(program, factor.name, bfloat16, (*source.shape[:-1], depth_of_planes(factor.positions)))
    summaries = Address(SCRATCH_SLOT, program.reserve(_MOST_SUMMARIES * _SUMMARY_BYTES))
    count = add_conversion(program, source, target, _SINK, target.positions // PLANES, summaries, is_second)
    program.copies.append(f"{factor.name}: it is cut into three bfloat16 planes")
    return with_batches_of(factor, target), summaries, count


def split(program: Program, a: Operand, b: Operand) -> tuple[Operand, Operand, Argument]:
    """The planes of two factors [outer, inner, rows, k], and the gate that knows whether they suffice."""
    a, a_summaries, a_count = _split(program, a, is_second=False)
    b, b_summaries, b_count = _split(program, b, is_second=True)
    return a, b, pack(Gate, a_summaries=a_summaries, b_summaries=b_summaries, a_count=a_count, b_count=b_count)
