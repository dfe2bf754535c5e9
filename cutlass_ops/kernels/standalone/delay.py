"""Launches a kernel that keeps the GPU busy for a given time. See delay.cuh."""

from ctypes import c_int64

from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel, Launch
from ..program import kernel_source

_SOURCE = """#include "standalone/delay.cuh"

extern "C" __global__ void delay(cutlass_ops::DelayParams const params) { cutlass_ops::delay(params); }
"""


class DelayParams(Struct):
    cpp_name = "cutlass_ops::DelayParams"
    _fields_ = (("cycles", c_int64),)


def delay(seconds: float, gpu: Gpu) -> Launch:
    kernel = Kernel(kernel_source("delay", _SOURCE, gpu), threads=32, starts_early=False)
    return Launch(kernel, 1, (pack(DelayParams, cycles=int(seconds * gpu.clock_hz)),))
