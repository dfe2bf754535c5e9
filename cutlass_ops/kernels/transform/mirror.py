"""Copies one triangle of a Gram matrix onto the other. See mirror.cuh."""

import functools
import math
from ctypes import c_int

from ...problems.arrays import Operand
from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Divisor, Strided, ceil_div, divisor, strided
from ..program import Program, kernel_source

_THREADS, _SQUARE = 128, 32

_SOURCE = """#include "transform/mirror.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({threads}) void {name}(__grid_constant__ MirrorParams const params) {{
  mirror<{dtype.cpp}, {conjugates:d}, {threads}>(params);
}}
"""


class MirrorParams(Struct):
    cpp_name = "cutlass_ops::MirrorParams"
    _fields_ = (("matrices", Strided), ("squares_per_side", Divisor), ("inner_batches", Divisor), ("side", c_int))


@functools.cache
def _kernel(dtype: DType, conjugates: bool, gpu: Gpu) -> Kernel:
    name = f"mirror_{dtype}" + "_conjugated" * conjugates
    text = _SOURCE.format(name=name, threads=_THREADS, dtype=dtype, conjugates=conjugates)
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def add_mirror(program: Program, matrices: Operand, conjugates: bool) -> None:
    """Adds the launch that completes square matrices from their lower triangles in memory order."""
    matrices, squares = matrices.in_memory_order, ceil_div(matrices.lines, _SQUARE)
    params = pack(
        MirrorParams,
        matrices=strided(matrices),
        squares_per_side=divisor(squares),
        inner_batches=divisor(matrices.shape[1]),
        side=matrices.lines,
    )
    kernel, blocks = _kernel(matrices.dtype, conjugates, program.gpu), math.prod(matrices.shape[:2]) * squares * squares
    program.launches.append(Launch(kernel, blocks, (params,), bytes_moved=matrices.distinct_bytes))
