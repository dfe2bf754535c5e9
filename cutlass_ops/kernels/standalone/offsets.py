"""The launch that turns a grouped product into NaN if its offsets are bad. See offsets.cuh."""

import functools
from ctypes import c_int

from ...problems.gpu import Gpu
from ...problems.groups import RaggedProblem
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Strided, strided
from ..gather.indices import Indices, pack_indices
from ..program import Program, kernel_source

_THREADS = 128

_SOURCE = """#include "standalone/offsets.cuh"

extern "C" __global__ void check_offsets(__grid_constant__ cutlass_ops::OffsetCheckParams const params) {
  cutlass_ops::check_offsets(params);
}
"""


class OffsetCheckParams(Struct):
    cpp_name = "cutlass_ops::OffsetCheckParams"
    _fields_ = (
        ("ends", Indices),
        ("out", Strided),
        *((name, c_int) for name in ("positions", "element_bytes", "is_integer")),
    )


@functools.cache
def _kernel(gpu: Gpu) -> Kernel:
    return Kernel(kernel_source("check_offsets", _SOURCE, gpu), _THREADS)


def add_offset_check(program: Program, problem: RaggedProblem) -> None:
    """Adds the check of a grouped product's offsets. It belongs after the launches that write the result."""
    out = problem.out
    params = pack(
        OffsetCheckParams,
        ends=pack_indices(problem.ends, out.lines),
        out=strided(out),
        positions=out.positions,
        element_bytes=out.dtype.size,
        is_integer=out.dtype.is_integer,
    )
    program.launches.append(Launch(_kernel(program.gpu), 1, (params,)))
