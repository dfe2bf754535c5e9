"""What the launches of a product by residues share. See common.cuh."""

import ctypes
import functools
from ctypes import c_float, c_int, c_void_p
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT
from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ...runtime.arguments import Address, Struct
from ...runtime.launch import Kernel
from ..common.primitives import round_up
from ..program import Program, kernel_source
from .moduli import COMPLEX, REAL, Moduli

THREADS, REGION = 256, 128

_SOURCE = """#include "residues/{header}.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::residues;

{definitions}
extern "C" __global__ __launch_bounds__(kThreads, {blocks_per_sm}) void {name}(
    {parameters}) {{
  {function}({arguments});
}}
"""


class Line(Struct):
    cpp_name = "cutlass_ops::residues::Line"
    _fields_ = (("norms", c_float * 2), ("errors", c_float * 2), ("shift", c_int))


class GateParams(Struct):
    cpp_name = "cutlass_ops::residues::Gate"
    _fields_ = (("failures", c_void_p), ("has_failed", c_void_p), ("regions_across", c_int), ("most_failures", c_int))


class Facts(NamedTuple):
    """Scratch memory for a `Line` for each line of an operand, padded to whole regions."""

    offset: int
    lines: int

    @classmethod
    def reserve(cls, program: Program, lines: int) -> "Facts":
        lines = round_up(lines, REGION)
        return cls(program.reserve(lines * ctypes.sizeof(Line)), lines)

    def address(self, first: int = 0) -> Address:
        size = ctypes.sizeof(Line)
        return Address(SCRATCH_SLOT, self.offset + first * size, (0, (self.lines - first) * size))


def moduli_for(dtype: DType) -> Moduli:
    return COMPLEX if dtype.is_complex else REAL


@functools.cache
def kernel(
    name: str, header: str, function: str, types: tuple[str, ...], blocks_per_sm: int, gpu: Gpu, definitions: str = ""
) -> Kernel:
    """The kernel that passes its arguments, which have these types, to a function."""
    text = _SOURCE.format(
        name=name,
        header=header,
        function=function,
        definitions=definitions,
        blocks_per_sm=blocks_per_sm,
        parameters=",\n    ".join(f"__grid_constant__ {own} const p{index}" for index, own in enumerate(types)),
        arguments=", ".join(f"p{index}" for index in range(len(types))),
    )
    return Kernel(kernel_source(name, text, gpu), THREADS)
