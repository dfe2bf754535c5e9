"""Sources and arguments of the direct convolution kernels. See direct.cuh."""

import functools
import math
from ctypes import c_int, c_int64, c_uint32, c_void_p
from dataclasses import dataclass, replace

from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Window, as_rows_of_pixels
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue
from ...problems.gpu import Gpu
from ...runtime.arguments import Argument, Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..architectures import architecture_of
from ..common.primitives import (
    Divisor,
    Folds,
    Pdl,
    Strided,
    address_of,
    ceil_div,
    divisor,
    pack_folds,
    pack_pdl,
    strided,
)
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..gather.im2col import Axis, WindowAxis
from ..program import Program, kernel_source

_THREADS = 128
_LONGEST_RUN, _LARGEST_TEAM = 9, 8
_LARGEST_SHARED_STRIDE = 2

_SOURCE = """#include "conv/direct.cuh"
using namespace cutlass_ops;
using namespace cutlass_ops::direct;

using Own = Strip<{accumulator}, {pixel}, {strip.channels}, {strip.outputs}, {strip.taps}, {strip.stride},
                  {strip.inputs}, {strip.is_depthwise:d}, {strip.rows}, {strip.tap_rows}>;
{definitions}
extern "C" __global__ __launch_bounds__({threads}, 1) void {name}(
    __grid_constant__ DirectParams const params, {parameters}) {{
  {call};
}}
"""
_FORWARD_PARAMETERS = "__grid_constant__ ForwardParams const own,\n    __grid_constant__ Finish::Params const epilogue"
_GRADIENT_PARAMETERS = "__grid_constant__ WeightGradientParams const own"


class DirectParams(Struct):
    cpp_name = "cutlass_ops::direct::DirectParams"
    _fields_ = (
        ("axes", WindowAxis * 3),
        *((name, c_int) for name in ("row_outputs", "row_taps", "column_outputs", "column_taps")),
        *((name, c_int) for name in ("pixel_step", "group_inputs", "channels")),
        ("group_outputs", Divisor),
        ("image", c_void_p),
        *((name, c_int64) for name in ("image_stride", "group_stride", "input_stride", "own_channel_stride")),
        ("pdl", Pdl),
    )


class ForwardParams(Struct):
    cpp_name = "cutlass_ops::direct::ForwardParams"
    _fields_ = (
        ("weights", c_void_p),
        *((name, c_int64) for name in ("group_stride", "output_stride", "input_stride")),
        ("tap_strides", c_int64 * 3),
        ("threads", c_uint32),
        *((name, Divisor) for name in ("inner_channels", "outer_channels", "strips_per_image")),
        ("log2_team", c_int),
    )


class WeightGradientParams(Struct):
    cpp_name = "cutlass_ops::direct::WeightGradientParams"
    _fields_ = (
        ("gradient", Strided),
        ("gradient_folds", Folds),
        ("row_pitch", c_int64),
        ("partials", Strided),
        *((name, c_uint32) for name in ("strips", "warps", "splits")),
        ("inputs", Divisor),
        ("channel_bands", Divisor),
        ("log2_lanes", c_int),
    )


def _run_length(axis: Axis) -> int:
    return ceil_div(axis.taps, ceil_div(axis.taps, _LONGEST_RUN))


def can_share_rows(axes: list[Axis]) -> bool:
    """Whether a strip gains from having several rows."""
    return len(axes) > 1 and axes[1].taps > 1 and axes[1].window.stride == axes[1].window.dilation == 1


@dataclass(frozen=True)
class Strip:
    channels: int
    outputs: int
    taps: int
    stride: int
    inputs: int
    is_depthwise: bool
    rows: int
    tap_rows: int

    @classmethod
    def along(
        cls, axes: list[Axis], channels: int, outputs: int, rows: int, inputs: int, is_depthwise: bool
    ) -> "Strip":
        row = axes[0]
        taps, stride = _run_length(row), row.window.stride
        if taps == 1 or row.window.dilation > 1 or stride > _LARGEST_SHARED_STRIDE:
            taps = stride = 1
        return cls(channels, outputs, taps, stride, inputs, is_depthwise, rows, _run_length(axes[1]) if rows > 1 else 1)

    @property
    def reads_filter_along_inputs(self) -> bool:
        """Whether a forward pass or an input gradient loads the filter in vectors of input channels."""
        return self.channels == 1 and self.inputs > 1

    @property
    def span(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def values(self) -> int:
        """How many values a thread holds at once: of pixels, of the filter and of outputs."""
        of_pixels = self.span * (self.channels if self.is_depthwise else self.inputs)
        return of_pixels + (self.tap_rows * self.taps * self.inputs + self.rows * self.outputs) * self.channels


@functools.cache
def _kernel(
    role: str,
    accumulator_type: DType,
    pixel: DType,
    strip: Strip,
    parameters: str,
    call: str,
    gpu: Gpu,
    definitions: str = "",
) -> Kernel:
    rows = f"x{strip.rows}" * (strip.rows > 1)
    name = f"direct_{role}_{pixel}_{strip.channels}x{strip.outputs}{rows}_by{strip.taps}x{strip.inputs}"
    text = _SOURCE.format(
        name=name,
        threads=_THREADS,
        accumulator=accumulator_type.cpp,
        pixel=pixel.cpp,
        strip=strip,
        parameters=parameters,
        call=call,
        definitions=definitions,
    )
    return Kernel(kernel_source(name, text, gpu), _THREADS)


@dataclass(frozen=True)
class DirectWork:
    """The tensors that both direct kernels walk over. A depthwise convolution is one group, of separate channels."""

    image: Operand
    response: Operand
    """The convolution's result, or its gradient."""
    axes: list[Axis]
    strip: Strip
    accumulator_type: DType
    conjugates: bool

    @property
    def channels(self) -> int:
        return self.response.shape[0] * self.response.positions

    @property
    def group_inputs(self) -> int:
        return 1 if self.strip.is_depthwise else self.image.positions

    @property
    def _three_axes(self) -> list[Axis]:
        return [*self.axes, *[Axis(1, 0, 1, 1, Window())] * (3 - len(self.axes))]

    @property
    def _in_strips(self) -> list[Axis]:
        strip = self.strip
        steps = zip(self._three_axes, (strip.outputs, strip.rows, 1), (strip.taps, strip.tap_rows, 1), strict=True)
        return [replace(own, outputs=ceil_div(own.outputs, n), taps=ceil_div(own.taps, t)) for own, n, t in steps]

    @property
    def strips_per_image(self) -> int:
        return math.prod(axis.outputs for axis in self._in_strips)

    @property
    def runs(self) -> int:
        """How many runs of taps one output needs."""
        return self.group_inputs // self.strip.inputs * math.prod(axis.taps for axis in self._in_strips)

    @property
    def team(self) -> int:
        """How many lanes share a strip's inputs, in a forward pass or an input gradient."""
        return (
            math.gcd(_LARGEST_TEAM, self.group_inputs // self.strip.inputs)
            if self.strip.reads_filter_along_inputs
            else 1
        )

    @property
    def has_channels_inside(self) -> bool:
        """Whether neighbouring channels are nearer in memory than neighbouring pixels."""
        group_stride, _, *pitches, channel_stride = map(abs, self.response.strides)
        return (channel_stride or group_stride) < min(filter(None, pitches), default=math.inf)

    @property
    def log2_lanes(self) -> int:
        """Log2 of a weight gradient's lanes along the channels. They read 64 bytes of a pixel, if it has that many."""
        vectors, wanted = self.channels // self.strip.channels, 64 // (self.strip.channels * self.response.dtype.size)
        return (min(vectors, wanted, 32) - 1).bit_length() * self.has_channels_inside

    @property
    def warps_per_split(self) -> int:
        return self.runs * ceil_div(self.channels // self.strip.channels, 1 << self.log2_lanes)

    def _launch(self, program: Program, kernel: Kernel, threads: int, own: tuple[Argument, ...], moved: int) -> None:
        if threads >= 2**31:
            raise ValueError(f"the problem is too large: one image needs {threads} threads, and the limit is 2^31")
        image, (row, column, _), gpu = self.image, self._three_axes, program.gpu
        params = pack(
            DirectParams,
            axes=joined(axis.pack() for axis in self._in_strips),
            row_outputs=row.outputs,
            row_taps=row.taps,
            column_outputs=column.outputs,
            column_taps=column.taps,
            pixel_step=row.window.stride,
            group_inputs=self.group_inputs,
            channels=self.channels,
            group_outputs=divisor(self.response.positions),
            image=address_of(image),
            image_stride=image.strides[1],
            group_stride=image.strides[0],
            **{"own_channel_stride" if self.strip.is_depthwise else "input_stride": image.strides[-1]},
            pdl=pack_pdl(program),
        )
        per_channel = image.shape[1] * self.group_inputs * math.prod(axis.outputs * axis.taps for axis in self.axes)
        peak = 2 * architecture_of(gpu).float32_rate * gpu.sm_count * gpu.clock_hz
        flops, moved = 2 * self.channels * per_channel, moved + image.distinct_bytes
        program.launches.append(Launch(kernel, ceil_div(threads, _THREADS), (params, *own), flops, moved, peak))

    def add_forward(self, program: Program, weights: Operand, epilogue: Epilogue) -> None:
        """Adds the launch of a forward pass or an input gradient, whose epilogue is over rows of pixels."""
        by_pixel = epilogue.out.is_column_major or epilogue.out.positions == 1
        widest = math.gcd(self.strip.outputs, self.axes[0].outputs) if by_pixel else self.strip.channels
        epilogue = epilogue.transposed if by_pixel else epilogue
        finish = EpilogueType.of(epilogue, self.accumulator_type, widest)
        call = f"forward<Own, {weights.dtype.cpp}, {self.conjugates:d}, {by_pixel:d}, Finish>(params, own, epilogue)"
        types = f"{finish.function.definition}using Finish = {finish.cpp};\n"
        kernel = _kernel(
            "conv", self.accumulator_type, self.image.dtype, self.strip, _FORWARD_PARAMETERS, call, program.gpu, types
        )
        vectors = self.channels // self.strip.channels
        threads = self.image.shape[1] * self.strips_per_image * vectors
        inner, outer = (vectors, 1) if self.has_channels_inside else (1, vectors)
        own = pack(
            ForwardParams,
            weights=address_of(weights),
            group_stride=weights.strides[0],
            output_stride=weights.strides[1],
            input_stride=weights.strides[-1],
            tap_strides=weights.strides[FIRST_SPATIAL:-1][::-1],
            threads=threads,
            inner_channels=divisor(inner),
            outer_channels=divisor(outer),
            strips_per_image=divisor(self.strips_per_image),
            log2_team=self.team.bit_length() - 1,
        )
        self._launch(
            program,
            kernel,
            threads * self.team,
            (own, pack_epilogue(epilogue, self.accumulator_type)),
            bytes_moved(epilogue),
        )

    def add_weight_gradient(self, program: Program, gradient: Operand, partials: Operand) -> None:
        """Adds the launch that writes `partials` [split, group, output channel, tap x input channel]."""
        call = f"weight_gradient<Own, {gradient.dtype.cpp}, {self.conjugates:d}>(params, own)"
        kernel = _kernel(
            "grad_weight", self.accumulator_type, self.image.dtype, self.strip, _GRADIENT_PARAMETERS, call, program.gpu
        )
        pixels, splits = as_rows_of_pixels(gradient), partials.shape[0]
        own = pack(
            WeightGradientParams,
            gradient=strided(pixels),
            gradient_folds=pack_folds(pixels.folds),
            row_pitch=gradient.strides[-3],
            partials=strided(partials),
            strips=self.image.shape[1] * self.strips_per_image,
            warps=splits * self.warps_per_split,
            splits=splits,
            inputs=divisor(self.group_inputs // self.strip.inputs),
            channel_bands=divisor(self.warps_per_split // self.runs),
            log2_lanes=self.log2_lanes,
        )
        self._launch(program, kernel, 32 * splits * self.warps_per_split, (own,), gradient.distinct_bytes)
