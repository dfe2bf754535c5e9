"""A convolution or one of its gradients as plain data, and its division into simpler ones."""

import enum
import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from .arrays import Operand
from .jobs import Sizes, Work
from .symbolic import starts

FIRST_SPATIAL = 2
"""The first spatial axis of images [group, batch, *spatial, channel] and filters [group, output, *taps, input]."""


class Role(enum.Enum):
    FORWARD = "forward"
    """The forward pass: a is the image, and b the filter."""
    GRAD_INPUT = "grad_input"
    """The input gradient, or transposed convolution: a is the gradient of the output, and b the filter."""
    GRAD_WEIGHT = "grad_weight"
    """The weight gradient: a is the gradient of the output, and b the image."""


class Border(enum.IntEnum):
    """How an image `a b c` continues past its edges, by SciPy's names."""

    CONSTANT = 0
    NEAREST = 1
    """a a | a b c | c c"""
    REFLECT = 2
    """b a | a b c | c b"""
    MIRROR = 3
    """c b | a b c | b a"""
    WRAP = 4
    """b c | a b c | a b"""


class Window(NamedTuple):
    """A sliding window along one axis: tap t of output i reads the image at i * stride + t * dilation - padding."""

    stride: int = 1
    dilation: int = 1
    padding: int = 0


def spatial(tensor: Operand) -> tuple[int, ...]:
    return tensor.shape[FIRST_SPATIAL:-1]


def pixel_count(image: Operand) -> int:
    return math.prod(image.shape[1:-1])


def as_rows_of_pixels(image: Operand) -> Operand:
    """An image as matrices [1, group, pixel, channel]."""
    return image.merged(1, -2).part()


def as_rows_of_taps(weights: Operand) -> Operand:
    """A filter as matrices [1, group, output channel, tap x input channel]."""
    return weights.merged(FIRST_SPATIAL, -1).part()


class _AxisPhase(NamedTuple):
    pixels: range
    taps: range
    window: Window = Window()


def _axis_phases(window: Window, size: int, taps: int) -> Iterator[_AxisPhase]:
    """An input gradient's phases along one axis. Pixels a stride apart are reached by the same taps."""
    stride, dilation, padding = window
    shared = math.gcd(stride, dilation)
    last_taps = {(tap * dilation - padding) % stride: tap for tap in range(max(0, taps - stride // shared), taps)}
    for first in range(min(stride, size)):
        pixels, last = range(first, size, stride), last_taps.get(first)
        if last is None:
            yield _AxisPhase(pixels, range(0))
        else:
            own = Window(1, dilation // shared, (last * dilation - padding - first) // stride)
            yield _AxisPhase(pixels, range(last, -1, -stride // shared), own)


def _sliced(tensor: Operand, ranges: list[range]) -> Operand:
    for axis, indices in enumerate(ranges, FIRST_SPATIAL):
        tensor = tensor.sliced(axis, indices)
    return tensor


def reversed_taps(tensor: Operand, axes: int) -> Operand:
    """With so many axes before its last one reversed."""
    for axis in range(-1 - axes, -1):
        tensor = tensor.sliced(axis, range(tensor.shape[axis])[::-1])
    return tensor


@dataclass(frozen=True, kw_only=True)
class Convolution(Work):
    role: Role
    windows: tuple[Window, ...]
    flips: bool = False
    """Whether the filter's taps count from its end."""
    conjugates_b: bool = False
    border: Border = Border.CONSTANT

    @property
    def weights(self) -> Operand:
        """The filter, or its gradient."""
        return self.out if self.role is Role.GRAD_WEIGHT else self.b

    @property
    def padded_sides(self) -> tuple[int, ...]:
        """Of the image with its padding, as far as the windows reach."""
        response = self.out if self.role is Role.FORWARD else self.a
        axes = zip(spatial(response), spatial(self.weights), self.windows, strict=True)
        return tuple((outputs - 1) * own.stride + (taps - 1) * own.dilation + 1 for outputs, taps, own in axes)

    @property
    def on_padded_image(self) -> "Convolution":
        """This convolution for an image that has its padding already. The caller replaces the image."""
        return replace(self, windows=tuple(own._replace(padding=0) for own in self.windows), border=Border.CONSTANT)

    @property
    def groups(self) -> int:
        return self.out.shape[0]

    @property
    def has_thin_groups(self) -> bool:
        """Whether the groups have so few channels that the tiles of a matrix product would be nearly empty."""
        fewer, more = sorted((self.weights.shape[1], self.weights.positions))
        return more <= (64 if fewer == 1 else 8 if self.groups > 1 else 3)

    @property
    def sizes(self) -> Sizes:
        if self.role is Role.GRAD_WEIGHT:
            return Sizes(self.groups, self.out.shape[1], math.prod(self.out.shape[FIRST_SPATIAL:]), pixel_count(self.a))
        taps = spatial(self.b)
        if self.role is Role.GRAD_INPUT:
            taps = tuple(max((len(phase.taps) for phase in axis), default=0) for axis in self._axes_in_phases())
        return Sizes(self.groups, pixel_count(self.out), self.out.positions, math.prod(taps) * self.a.positions)

    def without_flip(self) -> "Convolution":
        flipped = functools.partial(reversed_taps, axes=len(self.windows))
        if not self.flips:
            return self
        if self.role is Role.GRAD_WEIGHT:
            return replace(self, epilogue=self.epilogue.map(flipped), flips=False)
        return replace(self, b=flipped(self.b), flips=False)

    def batches(self, count: int) -> Iterator["Convolution"]:
        """Yields this convolution in batches of `count` images. Their weight gradients have to be added up."""
        for start in starts(self.a.shape[1], count):
            cut = operator.methodcaller("cut", 1, start, count)
            if self.role is Role.GRAD_WEIGHT:
                yield replace(self, a=cut(self.a), b=cut(self.b))
            else:
                yield replace(self, a=cut(self.a), epilogue=self.epilogue.map(cut))

    def _axes_in_phases(self) -> list[list[_AxisPhase]]:
        return [
            list(_axis_phases(*axis)) for axis in zip(self.windows, spatial(self.out), spatial(self.b), strict=True)
        ]

    def phases(self) -> list["Convolution"]:
        """An input gradient as forward convolutions into parts of it, none of which multiplies a zero between outputs.

        Those with the most taps come first. The last may have none. Any other role is its own only phase,
        and so is a convolution with a border.
        """
        whole = self.without_flip()
        if self.role is not Role.GRAD_INPUT or self.border is not Border.CONSTANT:
            return [whole]
        axes = self._axes_in_phases()
        reached = [[phase for phase in axis if phase.taps] for axis in axes]
        everything = [[_AxisPhase(range(size), range(0))] for size in spatial(self.out)]
        parts = sorted(itertools.product(*reached), key=lambda part: -math.prod(len(phase.taps) for phase in part))
        for index, axis in enumerate(axes):
            missed = [phase for phase in axis if not phase.taps]
            parts += itertools.product(*reached[:index], missed, *everything[index + 1 :])
        return [whole._phase(part) for part in parts]

    def _phase(self, axes: tuple[_AxisPhase, ...]) -> "Convolution":
        pixels, taps, windows = map(list, zip(*axes, strict=True))
        epilogue = self.epilogue.map(lambda image: _sliced(image, pixels))
        weights = _sliced(self.b, taps).swapped(1, -1)
        return replace(self, b=weights, epilogue=epilogue, role=Role.FORWARD, windows=tuple(windows))
