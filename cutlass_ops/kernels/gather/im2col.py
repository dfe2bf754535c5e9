"""The im2col and filter operands that make a convolution an implicit GEMM. See im2col.cuh."""

import math
from ctypes import c_int, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

from ...problems.arrays import Operand, alignment_of
from ...problems.convolution import FIRST_SPATIAL, Window, as_rows_of_taps, spatial
from ...problems.dtypes import DType
from ...runtime.arguments import Argument, Struct, joined, pack
from ..common.primitives import Divisor, address_of, divisor
from ..program import Program
from ..transform.tensors import channels_last_copy


class WindowAxis(Struct):
    cpp_name = "cutlass_ops::WindowAxis"
    _fields_ = (
        ("outputs", Divisor),
        ("taps", Divisor),
        ("size", c_int),
        ("stride", c_int),
        ("dilation", c_int),
        ("padding", c_int),
        ("pitch", c_int64),
    )


class Im2colGeometry(Struct):
    cpp_name = "cutlass_ops::Im2colGeometry"
    _fields_ = (
        ("axes", WindowAxis * 3),
        ("depth", Divisor),
        ("channels", c_int),
        ("lines", c_int),
        ("positions", c_int),
    )


class GatherParams(Struct):
    cpp_name = "cutlass_ops::GatherParams"
    _fields_ = (("geometry", Im2colGeometry), ("image", c_void_p), ("group_stride", c_int64), ("image_stride", c_int64))


@dataclass(frozen=True)
class Axis:
    """A spatial axis of an image, and the windows that slide along it."""

    size: int
    pitch: int
    outputs: int
    taps: int
    window: Window

    def pack(self) -> Argument:
        counts = {"outputs": divisor(self.outputs), "taps": divisor(self.taps)}
        return pack(WindowAxis, size=self.size, pitch=self.pitch, **counts, **self.window._asdict())


def axes_of(image: Operand, outputs: tuple[int, ...], taps: tuple[int, ...], windows: tuple[Window, ...]) -> list[Axis]:
    """The spatial axes of an image with their windows, innermost first."""
    return list(map(Axis, spatial(image), image.strides[FIRST_SPATIAL:], outputs, taps, windows))[::-1]


@dataclass(frozen=True, kw_only=True)
class Unfolded(Operand):
    """Matrices [1, group, line, tap x depth] that are only a way to read a tensor, or their transposes.

    Their strides tell which of the two, and nothing more.
    """

    tensor: Operand
    depth: int
    """Positions of K per filter tap. Those past the tensor's channels are zeros."""

    @staticmethod
    def _fields(tensor: Operand, lines: int, taps: int, depth: int) -> dict[str, Any]:
        shape, size = (1, tensor.shape[0], lines, taps * depth), tensor.dtype.size
        matrix = Operand(tensor.name, tensor.slot, tensor.dtype, shape, (0, 0, 2 * size, size))
        return {**vars(matrix), "tensor": tensor, "depth": depth}

    @property
    def distinct_bytes(self) -> int:
        return self.tensor.distinct_bytes


@dataclass(frozen=True, kw_only=True)
class Im2col(Unfolded):
    """The im2col matrix of an image with contiguous channels. A line is the window of one output pixel."""

    outputs: tuple[int, ...]
    taps: tuple[int, ...]
    windows: tuple[Window, ...]
    channels: int
    """The number of channels: the tensor's, unless it holds BF16x3 components that do not lie along K."""

    @classmethod
    def of(
        cls, image: Operand, outputs: tuple[int, ...], taps: tuple[int, ...], windows: tuple[Window, ...], depth: int
    ) -> "Im2col":
        fields = cls._fields(image, image.shape[1] * math.prod(outputs), math.prod(taps), depth)
        return cls(**fields, outputs=outputs, taps=taps, windows=windows, channels=image.positions)

    @property
    def axes(self) -> list[Axis]:
        return axes_of(self.tensor, self.outputs, self.taps, self.windows)

    @property
    def word_bytes(self) -> int:
        """The widest aligned access that stays within a tap."""
        return alignment_of(self.tensor.vector_bytes, self.depth * self.dtype.size)

    def pack_geometry(self) -> Argument:
        return pack(
            Im2colGeometry,
            axes=joined(axis.pack() for axis in self.axes),
            depth=divisor(self.depth),
            channels=self.channels,
            lines=self.tensor.shape[1] * math.prod(self.outputs),
            positions=math.prod(self.taps) * self.depth,
        )

    def pack_for_gather(self) -> Argument:
        group_stride, image_stride, *_ = self.tensor.strides
        return pack(
            GatherParams,
            geometry=self.pack_geometry(),
            image=address_of(self.tensor),
            group_stride=group_stride,
            image_stride=image_stride,
        )


@dataclass(frozen=True, kw_only=True)
class Taps(Unfolded):
    """The matrix of a filter whose taps and channels do not make one even axis. A line is an output channel."""

    @classmethod
    def of(cls, weights: Operand, depth: int) -> "Taps":
        return cls(**cls._fields(weights, weights.shape[1], math.prod(spatial(weights)), depth))

    def copied(self, program: Program, dtype: DType | None = None) -> Operand:
        """A copy of the filter in scratch memory, as ordinary matrices."""
        dtype = dtype or self.dtype
        reason = f"its taps and channels must lie along k, {self.depth} of {dtype} to a tap"
        return as_rows_of_taps(channels_last_copy(program, self.tensor, dtype, self.depth, reason))
