"""The reduction that ends each plane's product, and the launch that rebuilds the result. See rebuild.cuh."""

from ctypes import c_double, c_int, c_uint32, c_void_p
from dataclasses import replace

from ...problems.arrays import Operand
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.expression import Expression, Node, Type
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Launch
from ..common.primitives import Divisor, Strided, ceil_div, divisor, strided
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..program import Program
from .common import THREADS, kernel, moduli_for
from .guard import Guard
from .moduli import LIMBS, MOST, WIDE_LIMB_BITS, wide_limbs

_RESULTS_PER_THREAD = 4
_RESIDUE = Expression(
    (Node("acc", Type.INT64), Node("argument", Type.INT64, source=0), Node("residue", Type.INT64, (0, 1))),
    (2,),
    "residue",
)


class RebuildParams(Struct):
    cpp_name = "cutlass_ops::residues::RebuildParams"
    _fields_ = (
        ("residues", Strided),
        *((name, c_void_p) for name in ("of_lines", "of_positions")),
        *((name, c_int) for name in ("first_line", "first_position")),
        ("vectors_per_line", Divisor),
        ("vectors", c_uint32),
        ("weights", c_double * LIMBS * MOST * 2),
        ("product", c_double * LIMBS),
        ("inverse", c_double),
    )


def reducing(out: Operand, reducers: Operand) -> Epilogue:
    """The epilogue that stores each plane's sums as residues, given an int64 [1, plane, 1, 1] for each plane."""
    return Epilogue(out, function=_RESIDUE, scalars=Scalars.ONES, arguments=(replace(reducers, shape=out.shape),))


def add_rebuild(
    program: Program, residues: Operand, corner: tuple[int, int], guard: Guard, dtype: DType, epilogue: Epilogue
) -> None:
    """Adds the launch for the panel at this corner of a result [1, 1, line, position], which is in memory order."""
    moduli, finish = moduli_for(dtype), EpilogueType.of(epilogue, dtype, _RESULTS_PER_THREAD)
    panel = epilogue.map(lambda own: own.cut(-2, corner[0], residues.lines).cut(-1, corner[1], residues.positions))
    per_line = ceil_div(panel.out.positions, _RESULTS_PER_THREAD)
    weights = ([moduli.weight(own, part) for own in moduli.values] for part in range(moduli.parts))
    params = pack(
        RebuildParams,
        residues=strided(residues),
        of_lines=guard.of_lines.address(),
        of_positions=guard.of_positions.address(),
        first_line=corner[0],
        first_position=corner[1],
        vectors_per_line=divisor(per_line),
        vectors=per_line * panel.out.lines,
        weights=tuple(tuple(tuple(wide_limbs(own)) for own in of_part) for of_part in weights),
        product=tuple(wide_limbs(moduli.product)),
        inverse=(1 << WIDE_LIMB_BITS) / moduli.product,
    )
    own = kernel(
        f"rebuild_{dtype}_to_{finish.label}",
        "rebuild",
        f"rebuild<{dtype.cpp}, {len(moduli.values)}, Finish>",
        ("RebuildParams", "Finish::Params", "Gate"),
        2,
        program.gpu,
        f"{finish.function.definition}using Finish = {finish.cpp};\n",
    )
    arguments = params, pack_epilogue(epilogue, dtype), guard.gate.argument
    blocks = ceil_div(per_line * panel.out.lines, THREADS)
    program.launches.append(Launch(own, blocks, arguments, bytes_moved=residues.distinct_bytes + bytes_moved(panel)))
