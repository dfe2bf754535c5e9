"""Launches the kernel that writes the taps of a Gaussian. See gaussian.cuh."""

import functools
import math
from ctypes import c_double, c_int, c_void_p

from ...problems.arrays import SCRATCH_SLOT, Operand
from ...problems.convolution import spatial
from ...problems.dtypes import DType
from ...problems.filters import GaussianTaps
from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import address_of
from ..program import Program, kernel_source

_THREADS = 128

_SOURCE = """#include "filter/gaussian.cuh"
using namespace cutlass_ops::filter;

extern "C" __global__ __launch_bounds__({threads}) void {name}(__grid_constant__ GaussianParams const params) {{
  gaussian_taps<{dtype.cpp}, {threads}>(params);
}}
"""


class GaussianParams(Struct):
    cpp_name = "cutlass_ops::filter::GaussianParams"
    _fields_ = (("taps", c_void_p), ("sigma", c_double), ("radius", c_int), ("order", c_int))


@functools.cache
def _kernel(dtype: DType, gpu: Gpu) -> Kernel:
    name = f"gaussian_taps_{dtype}"
    return Kernel(kernel_source(name, _SOURCE.format(name=name, dtype=dtype, threads=_THREADS), gpu), _THREADS)


def written(program: Program, taps: GaussianTaps) -> Operand:
    """The taps in scratch memory."""
    count = math.prod(spatial(taps))
    stored = Operand(
        taps.name, SCRATCH_SLOT, taps.dtype, taps.shape, taps.strides, offset=program.reserve(count * taps.dtype.size)
    )
    params = pack(GaussianParams, taps=address_of(stored), sigma=taps.sigma, radius=count // 2, order=taps.order)
    program.launches.append(Launch(_kernel(taps.dtype, program.gpu), 1, (params,), bytes_moved=stored.distinct_bytes))
    return stored
