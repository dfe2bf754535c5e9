"""Copies the elements of a strided device array together, so that the gaps between them need not be moved."""

import itertools
import math
import operator
from typing import NamedTuple

from ..problems.arrays import ArraySpec, dense_strides
from . import memory

_BYTES_PER_CALL = 1 << 15
"""That cross the bus in the time of one more call to the driver."""
_LARGEST_PITCH = 2**31 - 1


class _Axis(NamedTuple):
    extent: int
    source_stride: int
    target_stride: int


class Compaction:
    """`spec` describes the copy, whose axes lie in the same order and directions, and stay broadcast.

    Where leaving the gaps out would take longer than moving them, the copy has them too.
    """

    def __init__(self, source: ArraySpec) -> None:
        self._source, self.spec = source, source
        self._run, self._rows, self._others = len(source.span), _Axis(1, 0, 0), list[_Axis]()
        shape = tuple(extent if stride else 1 for extent, stride in zip(source.shape, source.strides, strict=True))
        order = sorted(range(len(shape)), key=lambda axis: -abs(source.strides[axis]))
        dense = dense_strides(shape, source.item_size, order)
        axes, run = [_Axis(shape[i], abs(source.strides[i]), dense[i]) for i in order if shape[i] > 1], source.item_size
        while axes and axes[-1].source_stride == run:
            run *= axes.pop().extent
        if not (pitched := [axis for axis in axes if run <= axis.source_stride <= _LARGEST_PITCH]):
            return
        axes.remove(rows := max(pitched))
        calls = math.prod(axis.extent for axis in axes)
        if 2 * calls * max(run * rows.extent, _BYTES_PER_CALL) < len(source.span):
            strides = tuple(own * ((given > 0) - (given < 0)) for own, given in zip(dense, source.strides, strict=True))
            self.spec, self._run, self._rows, self._others = source._replace(strides=strides), run, rows, axes

    @property
    def saves_bytes(self) -> bool:
        return self.spec is not self._source

    def copy(self, target: int, source: int, stream: int) -> None:
        """Both addresses are those of the first element. It needs an active device."""
        target, source, (rows, pitch, target_pitch) = (
            target + self.spec.span.start,
            source + self._source.span.start,
            self._rows,
        )
        if not self.saves_bytes:
            if self._run:
                memory.copy(target, source, self._run, stream)
            return
        for index in itertools.product(*(range(axis.extent) for axis in self._others)):
            start = source + sum(map(operator.mul, index, (axis.source_stride for axis in self._others)))
            place = target + sum(map(operator.mul, index, (axis.target_stride for axis in self._others)))
            memory.copy_rows(place, target_pitch, start, pitch, self._run, rows, stream)
