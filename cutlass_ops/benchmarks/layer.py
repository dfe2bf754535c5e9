"""A convolution described by its sizes alone."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from ..dispatch.op import Lowered
from ..ops import conv_lowering
from ..ops.conv_geometry import ConvGeometry
from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..tuning.hints import Hint
from .shape import dtype_and_precision

PASSES = ("forward", "fused", "grad_input", "grad_weight")
"""The choices of `--pass`. `fused` is the forward pass with a bias and ReLU."""
MEMORY_ORDERS = ("channels_last", "channels_first")

_Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """One pass of a convolution. Tuples give the outermost axis first. The fields are keys of the released JSON."""

    peer: ClassVar[str] = "cuDNN"
    heading: ClassVar[str] = "batch x height x width, channels, taps / stride"

    batch: int
    sides: _Shape
    inputs: int
    outputs: int
    taps: _Shape
    stride: _Shape = (1, 1)
    padding: _Shape = (0, 0)
    dilation: _Shape = (1, 1)
    groups: int = 1
    which_pass: str = PASSES[0]
    memory: str = MEMORY_ORDERS[0]

    @classmethod
    def square(
        cls, batch: int, side: int, inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1
    ) -> "Layer":
        """A layer with a square image and filter, padded by half the filter."""
        return cls(
            batch, (side, side), inputs, outputs, (taps, taps), (stride, stride), (taps // 2,) * 2, groups=groups
        )

    def __str__(self) -> str:
        sides, taps = ("x".join(map(str, values)) for values in ((self.batch, *self.sides), self.taps))
        stride = "x".join(map(str, dict.fromkeys(self.stride)))
        groups = f" in {self.groups} groups" * (self.groups > 1)
        return f"{sides} {self.inputs}>{self.outputs}{groups} {taps}/{stride} {self.which_pass}"

    @property
    def geometry(self) -> tuple[_Shape, _Shape, _Shape, int]:
        """The stride, padding, dilation and groups, in the order that `conv2d` takes them."""
        return self.stride, self.padding, self.dilation, self.groups

    @property
    def order(self) -> _Shape:
        """The axes of its arrays, from the outermost in memory."""
        sides = range(2, 2 + len(self.sides))
        return (0, *sides, 1) if self.memory == "channels_last" else (0, 1, *sides)

    @property
    def shapes(self) -> tuple[_Shape, _Shape, _Shape]:
        """The shapes of x, w and the forward result. Raises ValueError if the layer is impossible."""
        if self.inputs % self.groups or self.outputs % self.groups:
            raise ValueError(f"{self.inputs} and {self.outputs} channels do not both divide into {self.groups} groups")
        per_group = self.inputs // self.groups
        sides = ConvGeometry.of("w", (self.outputs, *self.taps, per_group), *self.geometry[:3]).outputs("x", self.sides)
        x, w = (self.batch, self.inputs, *self.sides), (self.outputs, per_group, *self.taps)
        return x, w, (self.batch, self.outputs, *sides)

    @property
    def flops(self) -> int:
        _, w, y = self.shapes
        return 2 * math.prod(y) * math.prod(w[1:])

    def is_aligned(self, item_size: int) -> bool:
        """Whether every pixel has a multiple of 16 bytes."""
        return math.gcd(self.inputs, self.outputs) * item_size % 16 == 0

    def lowered(
        self, dtype: str, hint: Hint | None = None, tile: str | None = None, split_k: int | None = None
    ) -> Lowered:
        """Lowers the layer as its op would, with no array allocated."""
        dtype, precision = dtype_and_precision(dtype)
        x, w, y = (ArraySpec.dense(shape, dtypes.BY_NAME[dtype], self.order) for shape in self.shapes)
        options: dict[str, Any] = dict(zip(("stride", "padding", "dilation", "groups"), self.geometry, strict=True))
        options |= {"precision": precision, "hint": hint, "tile": tile, "split_k": split_k}
        if self.which_pass == "grad_input":
            return conv_lowering.grad_input((w, y, None, None), x_shape=x.shape, **options)
        if self.which_pass == "grad_weight":
            return conv_lowering.grad_weight((x, y, None, None), w_shape=w.shape, **options)
        bias = None
        if self.which_pass == "fused":
            bias, options["activation"] = ArraySpec.dense((self.outputs,), dtypes.BY_NAME[dtype]), "relu"
        return conv_lowering.forward((x, w, None, bias, None), axes=len(self.sides), **options)
