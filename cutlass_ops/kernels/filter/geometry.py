"""Gives a convolution of one channel the axes that its kernels have, and packs them. See geometry.cuh."""

import math
from ctypes import c_double, c_int, c_int64, c_void_p
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...problems.arrays import Operand
from ...problems.convolution import Convolution, Window
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue
from ...problems.filters import CONSTANT_SLOT, Filter
from ...problems.gpu import Gpu
from ...runtime.arguments import Argument, Scalar, Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..architectures import architecture_of
from ..common.primitives import Divisor, Pdl, address_of, divisor, pack_pdl
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..program import Program, kernel_source

THREADS = 256
_AXES = 4

_SOURCE = """#include "filter/{header}.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::filter;

using Pixels = {types.pixels};
using Weights = {types.weights};
{types.finish.function.definition}using Finish = {types.finish.cpp};

extern "C" __global__ __launch_bounds__({threads}, {blocks_per_sm}) void {name}(
    __grid_constant__ FilterParams const params, __grid_constant__ {own} const own,
    __grid_constant__ Finish::Params const epilogue) {{
  {call}(params, own, epilogue);
}}
"""


class FilterAxis(Struct):
    cpp_name = "cutlass_ops::filter::FilterAxis"
    _fields_ = (
        *((name, c_int) for name in ("size", "outputs", "taps", "stride", "padding")),
        *((name, c_int64) for name in ("pitch", "tap_pitch")),
    )


class FilterParams(Struct):
    cpp_name = "cutlass_ops::filter::FilterParams"
    _fields_ = (
        ("axes", FilterAxis * 3),
        *((name, c_void_p) for name in ("image", "weights")),
        *((name, c_int64) for name in ("group_pitch", "volume_pitch", "weights_group_pitch")),
        *((name, Divisor) for name in ("planes", "volumes")),
        *((name, c_int) for name in ("border", "skips_zeros")),
        ("constant", c_double * 2),
        ("pdl", Pdl),
    )


class Axis(NamedTuple):
    size: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    padding: int = 0
    pitch: int = 0
    tap_pitch: int = 0

    @property
    def slides(self) -> bool:
        return (self.size, self.taps, self.stride, self.padding) != (self.outputs, 1, 1, 0)


class KernelTypes(NamedTuple):
    """What a kernel is compiled for."""

    label: str
    pixels: str
    weights: str
    is_transposed: bool
    finish: EpilogueType

    def kernel(self, name: str, gpu: Gpu, shared_bytes: int = 0, **parts: object) -> Kernel:
        name = f"{name}_{self.label}{'_transposed' * self.is_transposed}_to_{self.finish.label}"
        text = _SOURCE.format(name=name, types=self, threads=THREADS, **parts)
        return Kernel(kernel_source(name, text, gpu), THREADS, shared_bytes)


def _with_four_axes(tensor: Operand) -> Operand:
    """As [group, four axes], without the channel. Axes of length 1 are added in front."""
    group, *shape, _ = tensor.shape
    group_stride, *strides, _ = tensor.strides
    missing = _AXES - len(shape)
    return replace(tensor, shape=(group, *[1] * missing, *shape), strides=(group_stride, *[0] * missing, *strides))


@dataclass(frozen=True)
class Geometry:
    convolution: Convolution
    along: Axis
    across: Axis
    deep: Axis
    volumes: Axis
    epilogue: Epilogue
    """Over [group, plane, line, position], in memory order."""
    is_transposed: bool

    @classmethod
    def of(cls, convolution: Convolution) -> "Geometry":
        """The convolution is a forward one, with no flip or dilation, and one input and output in each group."""
        image, weights, out = map(_with_four_axes, (convolution.a, convolution.b, convolution.out))
        windows = [Window()] * (_AXES - len(convolution.windows)) + list(convolution.windows)
        axes = {
            i: Axis(
                image.shape[i],
                out.shape[i],
                weights.shape[i],
                stride,
                padding,
                *(x.strides[i] for x in (image, weights)),
            )
            for i, (stride, _, padding) in enumerate(windows, 1)
        }

        def distance(index: int) -> float:
            return abs(axes[index].pitch) or math.inf

        order = sorted(axes, key=lambda i: (-axes[i].taps, not axes[i].slides, distance(i)))
        if isinstance(convolution, Filter) and convolution.upsampling > 1:
            order.sort(key=_AXES.__ne__)
        along, across, deep, volumes = order
        is_transposed = distance(across) < distance(along)
        last = (along, across) if is_transposed else (across, along)
        epilogue = convolution.epilogue.map(
            lambda x: _with_four_axes(x).with_axes([0, volumes, deep, *last]).merged(1, -3)
        )
        return cls(convolution, axes[along], axes[across], axes[deep], axes[volumes], epilogue, is_transposed)

    @property
    def planes(self) -> int:
        return self.convolution.groups * self.volumes.outputs * self.deep.outputs

    @property
    def upsampling(self) -> int:
        return self.convolution.upsampling if isinstance(self.convolution, Filter) else 1

    @property
    def weight_type(self) -> DType:
        accumulator_type = self.convolution.accumulator_type
        return accumulator_type if self.convolution.b.dtype.is_complex else accumulator_type.real

    @property
    def bytes_moved(self) -> int:
        return self.convolution.a.distinct_bytes + bytes_moved(self.epilogue)

    def cycles_per_product(self, gpu: Gpu) -> float:
        """Of an SM, with plain multiply-adds."""
        rates, accumulator_type = architecture_of(gpu), self.convolution.accumulator_type
        rate = rates.float32_rate / (2 if accumulator_type.is_integer else 1)
        if accumulator_type.real.size == 8:
            rate = rate / 4 if accumulator_type.is_integer else min(rate / 2, rates.float64_rate)
        return (1 + accumulator_type.is_complex) * (1 + self.weight_type.is_complex) / rate

    def kernel_types(self, widest: int) -> KernelTypes:
        """Results are stored in vectors of `widest` if they can be, and else singly, which takes few kernels."""
        own, (image, weights) = self.convolution, (self.convolution.a, self.convolution.b)
        finish = EpilogueType.of(self.epilogue, own.accumulator_type, widest)
        return KernelTypes(
            f"{image.dtype}_{weights.dtype}",
            f"Elements<{image.dtype.cpp}, {own.accumulator_type.cpp}, {image.is_conjugated:d}>",
            f"Elements<{weights.dtype.cpp}, {self.weight_type.cpp}, {weights.is_conjugated or own.conjugates_b:d}>",
            self.is_transposed,
            finish if finish.width == widest else EpilogueType.of(self.epilogue, own.accumulator_type, 1),
        )

    def add_launch(
        self, program: Program, kernel: Kernel, blocks: int, own: Argument, cycles_per_product: float
    ) -> None:
        if blocks >= 2**31:
            raise ValueError(f"the problem is too large: it needs {blocks:,} blocks, and the limit is 2^31")
        job, axes = self.convolution, (self.along, self.across, self.deep)
        of_filter = (
            {"skips_zeros": job.skips_zeros, "constant": Scalar(CONSTANT_SLOT, True)} if isinstance(job, Filter) else {}
        )
        params = pack(
            FilterParams,
            axes=joined(pack(FilterAxis, **axis._asdict()) for axis in axes),
            image=address_of(job.a),
            weights=address_of(job.b),
            group_pitch=job.a.strides[0],
            volume_pitch=self.volumes.pitch,
            weights_group_pitch=job.b.strides[0],
            planes=divisor(self.deep.outputs),
            volumes=divisor(self.volumes.outputs),
            border=job.border,
            pdl=pack_pdl(program),
            **of_filter,
        )
        arguments = params, own, pack_epilogue(self.epilogue, job.accumulator_type)
        flops = 2 * math.prod(job.sizes) // self.upsampling
        peak = 2 * program.gpu.sm_count * program.gpu.clock_hz / cycles_per_product
        program.launches.append(Launch(kernel, blocks, arguments, flops, self.bytes_moved, peak))
