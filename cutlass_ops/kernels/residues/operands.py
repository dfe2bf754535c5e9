"""The launches that make an operand's int8 planes. See operands.cuh."""

import math
from ctypes import c_double, c_int, c_uint32, c_void_p

from ...problems.arrays import Operand
from ...problems.dtypes import int8
from ...runtime.arguments import Address, Argument, Struct, pack
from ...runtime.launch import Launch
from ..common.primitives import Divisor, Pdl, Strided, divisor, pack_pdl, round_up, strided
from ..gate import Gate
from ..program import Program
from ..transform.repack import reserve_copy
from .common import REGION, THREADS, Facts, kernel, moduli_for
from .moduli import LIMBS, MOST

CHUNK, LINES_PER_BLOCK = 128, THREADS // 8
_STEPS_PER_TYPICAL = 24
"""Steps of the magnitudes in a line's root mean square, at most. Fewer are coarse, and more saturate too soon."""


class OperandParams(Struct):
    cpp_name = "cutlass_ops::residues::OperandParams"
    _fields_ = (
        ("source", Strided),
        ("planes", Strided),
        ("facts", c_void_p),
        ("lines", c_int),
        ("positions", c_int),
        ("pdl", Pdl),
    )


class MeasureParams(Struct):
    cpp_name = "cutlass_ops::residues::MeasureParams"
    _fields_ = (("largest_norm", c_double), ("steps_per_unit", c_double), ("failures", c_void_p))


class SplitParams(Struct):
    cpp_name = "cutlass_ops::residues::SplitParams"
    _fields_ = (
        ("chunks", Divisor),
        ("reducers", c_void_p),
        ("moduli", c_int * MOST),
        ("multipliers", c_uint32 * MOST),
        ("fractions", c_uint32 * LIMBS * 2 * MOST),
    )


def reserve_planes(program: Program, source: Operand, count: int) -> Operand:
    shape = (1, count, round_up(source.lines, REGION), round_up(source.positions, CHUNK))
    return reserve_copy(program, source.name, int8, shape)


def _packed(program: Program, source: Operand, planes: Operand, facts: Address) -> Argument:
    sizes = {"lines": source.lines, "positions": source.positions}
    return pack(
        OperandParams, source=strided(source), planes=strided(planes), facts=facts, pdl=pack_pdl(program), **sizes
    )


def magnitudes(program: Program, source: Operand, facts: Facts, failures: Address) -> Operand:
    """Adds the launch that measures a matrix [1, 1, line, k], and returns the planes of its magnitudes."""
    dtype, moduli = source.dtype, moduli_for(source.dtype)
    planes = reserve_planes(program, source, moduli.parts)
    steps = _STEPS_PER_TYPICAL * math.sqrt(source.positions) / moduli.largest_norm
    own = pack(MeasureParams, largest_norm=moduli.largest_norm, steps_per_unit=steps, failures=failures)
    types = "OperandParams", "MeasureParams"
    program.launches.append(
        Launch(
            kernel(f"measure_{dtype}", "operands", f"measure<{dtype.cpp}>", types, 2, program.gpu),
            planes.lines // LINES_PER_BLOCK,
            (_packed(program, source, planes, facts.address()), own),
            bytes_moved=2 * source.distinct_bytes + planes.distinct_bytes,
        )
    )
    return planes


def residues(program: Program, source: Operand, facts: Address, reducers: Address, gate: Gate) -> Operand:
    """Adds the launch that splits a measured matrix, and returns its planes. It also fills `reducers`."""
    dtype, moduli = source.dtype, moduli_for(source.dtype)
    planes = reserve_planes(program, source, moduli.planes)
    fractions = (moduli.fractions(own) for own in moduli.values)
    own = pack(
        SplitParams,
        chunks=divisor(planes.positions // CHUNK),
        reducers=reducers,
        moduli=moduli.values,
        multipliers=tuple(map(moduli.multiplier, moduli.values)),
        fractions=tuple((tuple(own[:LIMBS]), tuple(own[LIMBS:])) for own in fractions),
    )
    name = f"split_{'conj_' * source.is_conjugated}{dtype}_to_residues"
    function = f"split<{dtype.cpp}, {source.is_conjugated:d}, {len(moduli.values)}>"
    program.launches.append(
        Launch(
            kernel(
                name, "operands", function, ("OperandParams", "SplitParams", "Gate"), 3 // moduli.parts, program.gpu
            ),
            planes.lines // LINES_PER_BLOCK * planes.positions // CHUNK,
            (_packed(program, source, planes, facts), own, gate.argument),
            bytes_moved=source.distinct_bytes + planes.distinct_bytes,
        )
    )
    program.copies.append(f"{source.name}: it becomes {moduli.planes} int8 planes of residues")
    return planes
