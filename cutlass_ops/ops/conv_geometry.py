"""Checks a convolution's layout, stride, padding, dilation and groups, and works out its sizes."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dispatch.call_keys import plain
from ..problems.convolution import Border, Window

LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_PADDING_MODES = {
    "zeros": Border.CONSTANT,
    "reflect": Border.MIRROR,
    "replicate": Border.NEAREST,
    "circular": Border.WRAP,
}
_LARGEST_STEP = 1 << 24
_MOST_PIXELS, _MOST_PER_FILTER = 1 << 30, 1 << 27


def is_channels_last(layout: Any, axes: int) -> bool:
    first, last = LAYOUTS[axes]
    if layout is not None and not (isinstance(layout, str) and layout in (first, last)):
        raise ValueError(f"layout is {layout!r}, and for {axes} spatial axes must be {first!r}, {last!r} or None")
    return layout == last


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _whole(name: str, given: Any, value: Any, least: int, most: int = _LARGEST_STEP) -> int:
    """A tracer's symbolic size passes as it is."""
    if isinstance(value, numbers.Integral):
        value = int(value)
    elif not hasattr(value, "__index__") or hasattr(value, "shape"):
        raise TypeError(f"{name} is {given!r}, and must be made of whole numbers")
    if not least <= value <= most:
        raise ValueError(f"{name} is {given!r}, and its numbers must lie between {least} and {most}")
    return value


def _per_axis(name: str, given: Any, axes: int) -> list[Any]:
    values = list(given) if _is_sequence(given) else [given]
    if len(values) not in (1, axes):
        uneven = "; uneven padding is nested, as in ((1, 2),)" if name == "padding" else ""
        raise ValueError(f"{name} is {given!r}; pass one number, or one for each of the {axes} spatial axes{uneven}")
    return values * (axes // len(values))


def whole_numbers(name: str, given: Any, axes: int, least: int) -> tuple[int, ...]:
    return tuple(_whole(name, given, value, least) for value in _per_axis(name, plain(given), axes))


def shape(name: str, given: Any) -> tuple[int, ...]:
    if not _is_sequence(given):
        raise TypeError(f"{name} is of type {type(given).__name__}; pass a shape, as a tuple of whole numbers")
    return tuple(_whole(name, given, extent, 0, _MOST_PIXELS) for extent in given)


def group_count(groups: Any) -> int:
    return _whole("groups", groups, groups, 1, _MOST_PIXELS)


def _pair(given: Any, value: Any) -> tuple[int, int]:
    sides = list(value) if _is_sequence(value) else [value, value]
    if len(sides) != 2:
        raise ValueError(f"padding is {given!r}; each axis takes a number or a pair (before, after)")
    before, after = (_whole("padding", given, side, 0) for side in sides)
    return before, after


def _paddings(given: Any, strides: tuple[int, ...], reaches: Sequence[int]) -> list[tuple[int, int]]:
    if not isinstance(given, str):
        return [_pair(given, value) for value in _per_axis("padding", given, len(strides))]
    if given not in ("valid", "same", "full"):
        raise ValueError(f"padding is {given!r}, and must be 'valid', 'same', 'full' or numbers")
    if given == "same" and max(strides) > 1:
        raise ValueError(f"padding is 'same', which needs stride 1, but stride is {strides}; pass numbers")
    rules = {"valid": lambda _: (0, 0), "same": lambda n: (n // 2, n - n // 2), "full": lambda n: (n, n)}
    return [rules[given](reach - 1) for reach in reaches]


def check_image(name: str, sides: tuple[int, ...]) -> None:
    if not 0 < math.prod(sides) <= _MOST_PIXELS:
        raise ValueError(f"{name} has the spatial size {sides}, and an image must have between 1 and 2^30 pixels")


@dataclass(frozen=True)
class ConvGeometry:
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    paddings: tuple[tuple[int, int], ...]
    padding_mode: str = "zeros"

    @classmethod
    def of(
        cls, name: str, weights: tuple[int, ...], stride: Any, padding: Any, dilation: Any, padding_mode: Any = "zeros"
    ) -> "ConvGeometry":
        """`weights` is the filter's shape, with its channels first and last."""
        taps = weights[1:-1]
        strides, dilations = (
            whole_numbers("stride", stride, len(taps), 1),
            whole_numbers("dilation", dilation, len(taps), 1),
        )
        reaches = cls(taps, strides, dilations, ()).reaches
        if 0 in taps or max(math.prod(weights[1:]), *reaches) > _MOST_PER_FILTER:
            raise ValueError(
                f"{name} has the taps {taps} and {weights[-1]} channels, at dilation {dilations}; a filter "
                "needs a tap, and may neither hold nor span more than 2^27 elements for a channel"
            )
        if not (isinstance(padding_mode, str) and padding_mode in _PADDING_MODES):
            raise ValueError(
                f"padding_mode is {padding_mode!r}, and must be one of {', '.join(map(repr, _PADDING_MODES))}"
            )
        return cls(taps, strides, dilations, tuple(_paddings(padding, strides, reaches)), padding_mode)

    @property
    def border(self) -> Border:
        return _PADDING_MODES[self.padding_mode] if any(map(any, self.paddings)) else Border.CONSTANT

    @property
    def reaches(self) -> tuple[int, ...]:
        """How many pixels the filter spans."""
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations, strict=True))

    @property
    def windows(self) -> tuple[Window, ...]:
        axes = zip(self.taps, self.strides, self.dilations, self.paddings, strict=True)
        return tuple(
            Window(stride, dilation if taps > 1 else 1, before) for taps, stride, dilation, (before, _) in axes
        )

    def outputs(self, name: str, sides: tuple[int, ...]) -> tuple[int, ...]:
        check_image(name, sides)
        if self.border in (Border.MIRROR, Border.WRAP):
            limits = tuple(size - (self.border is Border.MIRROR) for size in sides)
            if any(max(padding) > limit for padding, limit in zip(self.paddings, limits, strict=True)):
                raise ValueError(
                    f"padding is {self.paddings}, but {name} has the spatial size {sides}, so with "
                    f"padding_mode={self.padding_mode!r} it may be at most {limits}"
                )
        padded = tuple(size + sum(padding) for size, padding in zip(sides, self.paddings, strict=True))
        if any(size < reach for size, reach in zip(padded, self.reaches, strict=True)):
            raise ValueError(
                f"{name} has the spatial size {sides}, which is {padded} with padding, but the filter's taps "
                f"{self.taps} span {self.reaches} at dilation {self.dilations}; pad more, or use a smaller filter"
            )
        outputs = tuple((n - reach) // s + 1 for n, reach, s in zip(padded, self.reaches, self.strides, strict=True))
        check_image("the result", outputs)
        return outputs

    def transposed_outputs(self, sides: tuple[int, ...], output_padding: Any) -> tuple[int, ...]:
        check_image("x", sides)
        extras = whole_numbers("output_padding", output_padding, len(sides), 0)
        if any(extra >= max(steps) for extra, *steps in zip(extras, self.strides, self.dilations, strict=True)):
            raise ValueError(
                f"output_padding is {extras}, and must be less than stride {self.strides} or dilation {self.dilations}"
            )
        axes = zip(sides, self.strides, self.reaches, self.paddings, extras, strict=True)
        outputs = tuple((n - 1) * stride + reach - sum(padding) + extra for n, stride, reach, padding, extra in axes)
        if min(outputs) < 1:
            raise ValueError(f"padding is {self.paddings}, which leaves x's spatial size {sides} a result of {outputs}")
        check_image("the result", outputs)
        return outputs
