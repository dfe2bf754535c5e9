"""The cost and the launch of the kernel that resamples along one axis. See polyphase.cuh."""

import functools
import math
from ctypes import c_int, c_int64, c_uint32
from dataclasses import dataclass

from ...problems.gpu import Gpu
from ...runtime.arguments import Struct, pack
from ...runtime.launch import Kernel
from ..common.overlap import slowest
from ..common.primitives import Divisor, ceil_div, divisor, round_up
from ..program import Program
from .geometry import THREADS, Geometry, KernelTypes

_OUTPUTS, _LANES = 8, 32
_CYCLES_PER_LOAD, _LATENCY_CYCLES = 2, 40


class PolyphaseParams(Struct):
    cpp_name = "cutlass_ops::filter::PolyphaseParams"
    _fields_ = (
        *((name, c_int) for name in ("upsampling", "most_taps")),
        ("spacing", Divisor),
        ("pixel_step", c_int64),
        *((name, Divisor) for name in ("threads_along", "lines")),
        ("threads", c_uint32),
    )


@functools.cache
def _kernel(types: KernelTypes, is_contiguous: bool, gpu: Gpu) -> Kernel:
    call = f"polyphase<{_OUTPUTS}, Pixels, Weights, {types.is_transposed:d}, {is_contiguous:d}, Finish>"
    return types.kernel(
        "polyphase",
        gpu,
        header="polyphase",
        own="PolyphaseParams",
        call=call,
        blocks_per_sm=3 if types.finish.value.size == 4 else 2,
    )


@dataclass(frozen=True)
class Polyphase:
    """It takes a filter along one axis with a border of zeros, at any rates."""

    geometry: Geometry
    gpu: Gpu
    name = "polyphase"

    @property
    def _most_taps(self) -> int:
        return ceil_div(self.geometry.along.taps, self.geometry.upsampling)

    @property
    def _spacing(self) -> int:
        """Whole periods of the phases, and enough of them that a warp's outputs are neighbours."""
        geometry, along = self.geometry, self.geometry.along
        period = geometry.upsampling // math.gcd(geometry.upsampling, along.stride)
        return round_up(1 if geometry.is_transposed else min(_LANES, ceil_div(along.outputs, _OUTPUTS)), period)

    @property
    def _threads_along(self) -> int:
        outputs = self.geometry.along.outputs
        return min(outputs, ceil_div(outputs, _OUTPUTS * self._spacing) * self._spacing)

    @property
    def _threads(self) -> int:
        return self._threads_along * self.geometry.across.outputs * self.geometry.planes

    @property
    def seconds(self) -> float:
        geometry, gpu = self.geometry, self.gpu
        scatter = 1 if geometry.is_transposed else min(_LANES, geometry.along.stride / geometry.upsampling)
        per_tap = _OUTPUTS * (_CYCLES_PER_LOAD * max(1, scatter) / _LANES + geometry.cycles_per_product(gpu))
        cycles = self._most_taps * slowest(2, self._threads / gpu.sm_count * per_tap, _LATENCY_CYCLES)
        return slowest(2, cycles / gpu.clock_hz, geometry.bytes_moved / gpu.bytes_per_second)

    def add(self, program: Program) -> None:
        geometry, gpu = self.geometry, program.gpu
        if self._threads >= 2**31:
            raise ValueError(f"the problem is too large: it needs {self._threads:,} threads, and the limit is 2^31")
        own = pack(
            PolyphaseParams,
            upsampling=geometry.upsampling,
            most_taps=self._most_taps,
            spacing=divisor(self._spacing),
            pixel_step=self._spacing * geometry.along.stride // geometry.upsampling,
            threads_along=divisor(self._threads_along),
            lines=divisor(geometry.across.outputs),
            threads=self._threads,
        )
        kernel = _kernel(geometry.kernel_types(1), geometry.along.pitch == geometry.convolution.a.dtype.size, gpu)
        blocks = ceil_div(self._threads, THREADS)
        geometry.add_launch(program, kernel, blocks, own, geometry.cycles_per_product(gpu))
