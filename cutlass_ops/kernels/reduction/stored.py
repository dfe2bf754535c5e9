"""The kernel that reduces the lines of an array in scratch memory. See stored.cuh."""

import functools
from ctypes import c_int

from ...problems.arrays import Operand
from ...problems.dtypes import DType
from ...problems.epilogue import Partials
from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Strided, VectorGrid, ceil_div, strided, vector_count, vector_grid
from ..program import Program, kernel_source
from .partials import QUAD, PartialsType, pack_partials

_THREADS = 128

_SOURCE = """#include "reduction/stored.cuh"
using namespace cutlass_ops;

extern "C" __global__ __launch_bounds__({threads}, 1) void {name}(
    __grid_constant__ reduction::StoredParams const params,
    __grid_constant__ reduction::PartialsParams const partials) {{
  reduction::reduce_stored<{element.cpp}, {partials.cpp}>(params, partials);
}}
"""


class StoredParams(Struct):
    cpp_name = "cutlass_ops::reduction::StoredParams"
    _fields_ = (("values", Strided), ("indices", Strided), ("segments", VectorGrid), ("positions", c_int))


@functools.cache
def _kernel(element: DType, partials: PartialsType, gpu: Gpu) -> Kernel:
    name = f"{partials.label}_{element}_to_{partials.output}"
    text = _SOURCE.format(name=name, threads=_THREADS, element=element, partials=partials)
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def add_stored_reduction(program: Program, values: Operand, indices: Operand | None, partials: Partials) -> None:
    """Adds the launch that reduces each segment of some contiguous lines. `indices` go with the values."""
    segments = partials.outputs[0]
    params = pack(
        StoredParams,
        values=strided(values),
        indices=strided(indices) if indices else pack(Strided),
        segments=vector_grid(segments, partials.kept),
        positions=values.positions,
    )
    kernel = _kernel(values.dtype, PartialsType.of(partials, values.dtype), program.gpu)
    blocks = ceil_div(QUAD * vector_count(segments, partials.kept), _THREADS)
    moved = sum(own.distinct_bytes for own in (values, *partials.outputs))
    program.launches.append(Launch(kernel, blocks, (params, pack_partials(partials)), bytes_moved=moved))
