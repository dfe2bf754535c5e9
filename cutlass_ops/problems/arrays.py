"""Arrays as shapes and strides, without addresses. All strides count bytes."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from .dtypes import DType
from .symbolic import gcd

FULL_ALIGNMENT = 16
"""The largest alignment in bytes that any kernel gains from."""

MOST_FOLDS = 3
"""The most gaps in one axis that a kernel can follow."""

SCRATCH_SLOT = -1
"""The slot of scratch memory. A call supplies one address per array, and then this one."""


def alignment_of(*byte_counts: int) -> int:
    """The largest power of two, up to FULL_ALIGNMENT, that divides all the given numbers."""
    return gcd(FULL_ALIGNMENT, *byte_counts)


def dense_strides(shape: tuple[int, ...], item_size: int, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a dense array. `order` lists its axes from the outermost in memory, and defaults to C order."""
    order = range(len(shape)) if order is None else order
    strides = {axis: item_size * math.prod(shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)}
    return tuple(strides[axis] for axis in range(len(shape)))


def _byte_bounds(shape: tuple[int, ...], strides: tuple[int, ...], item_size: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + item_size


def byte_span(shape: tuple[int, ...], strides: tuple[int, ...], item_size: int) -> range:
    """The offsets from an array's first element within which all of its bytes lie."""
    return range(*_byte_bounds(shape, strides, item_size))


class ArraySpec(NamedTuple):
    """All that a decision may depend on about one of the caller's arrays."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    item_size: int
    alignment: int = FULL_ALIGNMENT
    overlaps_out: bool = False
    is_conjugated: bool = False
    """Whether the array stands for the conjugate of what its memory holds, as torch's lazy conjugates do."""
    starts_at_a: bool = False
    """Whether it is a product's second operand, and has the address of the first."""

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None = None) -> "ArraySpec":
        return cls(shape, dense_strides(shape, dtype.size, order), dtype.name, dtype.size)

    @property
    def span(self) -> range:
        return byte_span(self.shape, self.strides, self.item_size)


class Fold(NamedTuple):
    """A gap in an axis: after every `period` indices, its addresses move on by a further `jump` bytes."""

    period: int
    jump: int


class Picks(NamedTuple):
    """Which stored lines an operand consists of. An index that is out of range stands for a line of zeros, or none."""

    indices: "Operand"
    """The stored line for each line of the operand, as [1, count]."""
    limit: int
    """The number of stored lines."""
    axis: int = -2
    is_trusted: bool = False
    """Whether the indices are our own and in range, so that a kernel needs no limit and serves any number of lines."""


@dataclass(frozen=True)
class Operand:
    """A batch of matrices, `offset` bytes past the address that a call supplies in `slot`.

    The last two axes are called lines and positions. In a caller's array, an axis of length 1 has stride 0.
    """

    name: str
    slot: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    alignment: int = FULL_ALIGNMENT
    offset: int = 0
    overlaps_out: bool = False
    folds: tuple[Fold, ...] = ()
    """The gaps in an axis that `merged` has made of several. Epilogues, copies and thin kernels can follow them."""
    folded_axis: int = -2
    picks: Picks | None = None
    """The indices that gather the lines, if any. The stride of their axis is then that of the stored lines."""
    is_conjugated: bool = False
    """Whether a product takes the conjugates of its complex elements."""

    @property
    def lines(self) -> int:
        return self.shape[-2]

    @property
    def positions(self) -> int:
        return self.shape[-1]

    @property
    def transposed(self) -> Self:
        return self.swapped(-2, -1)

    def swapped(self, first: int, second: int) -> Self:
        axes = list(range(-len(self.shape), 0))
        axes[first], axes[second] = axes[second], axes[first]
        picks = self.picks._replace(axis=axes[self.picks.axis]) if self.picks else None
        return replace(self.with_axes(axes), folded_axis=axes[self.folded_axis] if self.folds else -2, picks=picks)

    @property
    def in_memory_order(self) -> Self:
        return self.transposed if self.is_column_major else self

    def _with_extent(self, axis: int, extent: int) -> tuple[int, ...]:
        shape = list(self.shape)
        shape[axis] = extent
        return tuple(shape)

    def picked(self, indices: "Operand", axis: int = -2) -> Self:
        picks = Picks(indices, self.shape[axis], axis)
        return replace(self, shape=self._with_extent(axis, indices.positions), picks=picks)

    @property
    def stored(self) -> Self:
        """The array in memory: with all the lines that could be picked, and with a folded axis as several again."""
        if self.picks:
            return replace(self, shape=self._with_extent(self.picks.axis, self.picks.limit), picks=None)
        if not self.folds:
            return self
        periods = (1, *(fold.period for fold in self.folds), self.shape[self.folded_axis])
        extents = tuple(outer // inner for inner, outer in itertools.pairwise(periods))
        steps = [self.strides[self.folded_axis]]
        for extent, fold in zip(extents, self.folds, strict=False):
            steps.append(steps[-1] * extent + fold.jump)
        shape = (*extents, *self._with_extent(self.folded_axis, 1))
        return replace(self, shape=shape, strides=(*steps, *self.strides), folds=())

    def with_axes(self, axes: Sequence[int]) -> Self:
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def merged(self, first: int, last: int) -> Self:
        """This operand with the axes from `first` to `last`, which counts from the end, as one. Gaps become folds."""
        after = len(self.shape) + last + 1
        axes = [axis for axis in zip(self.shape[first:after], self.strides[first:after], strict=True) if axis[0] > 1]
        folds, period = [], 1
        for (extent, stride), (_, outer_stride) in itertools.pairwise(reversed(axes)):
            period *= extent
            if jump := outer_stride - extent * stride:
                folds.append(Fold(period, jump))
        shape = (*self.shape[:first], math.prod(self.shape[first:after]), *self.shape[after:])
        strides = (*self.strides[:first], axes[-1][1] if axes else 0, *self.strides[after:])
        return replace(self, shape=shape, strides=strides, folds=tuple(folds), folded_axis=last if folds else -2)

    @property
    def run_length(self) -> int:
        """How many positions follow each other evenly."""
        return self.folds[0].period if self.folds and self.folded_axis == -1 else self.positions

    @property
    def is_column_major(self) -> bool:
        """Whether neighbouring lines are nearer in memory than neighbouring positions. What is picked is a line."""
        if self.picks:
            return self.picks.axis == -1
        line, position = (abs(stride) or math.inf for stride in self.strides[-2:])
        return line < position

    @property
    def has_contiguous_lines(self) -> bool:
        if self.picks and self.picks.axis == -1:
            return False
        return self.positions == 1 or self.strides[-1] == self.dtype.size

    @property
    def line_alignment(self) -> int:
        """The alignment in bytes of every line's first element."""
        return alignment_of(self.alignment, *self.strides[:-1], *(fold.jump for fold in self.folds))

    @property
    def element_alignment(self) -> int:
        return alignment_of(self.line_alignment, self.strides[-1])

    @property
    def vector_bytes(self) -> int:
        """The widest aligned access that covers every line with nothing left over."""
        if self.has_contiguous_lines:
            return alignment_of(self.line_alignment, self.run_length * self.dtype.size)
        return min(self.dtype.size, self.element_alignment)

    @property
    def bounds(self) -> tuple[int, int]:
        """The start and the stop of its `span`, which unlike a range may be symbolic."""
        stored = self.stored
        return _byte_bounds(stored.shape, stored.strides, self.dtype.size)

    @property
    def span(self) -> range:
        return range(*self.bounds)

    @property
    def is_vector(self) -> bool:
        """Whether each matrix repeats one line, or one position."""
        return 0 in self.strides[-2:] and not (self.folds or self.picks)

    @property
    def distinct_bytes(self) -> int:
        """The operand's size in bytes, counting what is broadcast once."""
        return self.dtype.size * math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def has_memory_of(self, other: "Operand") -> bool:
        """Whether the two are the same elements in the same order, or their conjugates."""
        return self.slot == other.slot and self == replace(other, name=self.name, is_conjugated=self.is_conjugated)

    def cut(self, axis: int, start: int, length: int) -> "Operand":
        """A slice of this operand, with at most `length` indices of one axis."""
        return self._strided(axis, start, max(0, min(length, self.shape[axis] - start)), 1)

    def sliced(self, axis: int, indices: range) -> "Operand":
        return self._strided(axis, indices.start, len(indices), indices.step)

    def _strided(self, axis: int, start: int, count: int, step: int) -> "Operand":
        if self.picks and (axis - self.picks.axis) % len(self.shape) == 0:
            picks = self.picks._replace(indices=self.picks.indices._strided(-1, start, count, step))
            return replace(self, shape=self._with_extent(axis, count), picks=picks)
        shape, strides, skipped = list(self.shape), list(self.strides), start * self.strides[axis]
        shape[axis] = count
        strides[axis] *= step * (count > 1)
        alignment, offset = alignment_of(self.alignment, skipped), self.offset + skipped
        return replace(self, shape=tuple(shape), strides=tuple(strides), alignment=alignment, offset=offset)

    def part(self, index: tuple[int, ...] = ()) -> "Operand":
        """The part of this operand that has exactly two batch axes. `index` picks along those before them."""
        missing = max(0, 4 - len(self.shape))
        shape, strides = (1,) * missing + self.shape, (0,) * missing + self.strides
        offset = self.offset + sum(map(operator.mul, index, strides))
        alignment = alignment_of(self.alignment, *strides[:-4])
        return replace(self, shape=shape[-4:], strides=strides[-4:], alignment=alignment, offset=offset)

    def parts(self) -> Iterator["Operand"]:
        return map(self.part, itertools.product(*map(range, self.shape[:-4])))


class Generated(Operand):
    """An operand that is no array of the caller's. Its slot means nothing."""


class Ones(Generated):
    """An operand that is all ones, and has no memory. A product with it is a plain sum."""
