"""Pooling through a sparse map, and its gradient, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from . import dtypes
from .arrays import Operand
from .jobs import Job, Sizes
from .sparse_maps import LinkLayout, SegmentLayout

REDUCTIONS = ("max", "mean", "sum", "first")


class Links(NamedTuple):
    """One direction of a map. A map of segments has the same array for both."""

    array: Operand
    layout: LinkLayout | SegmentLayout


@dataclass(frozen=True)
class Pooling(Job):
    """Each target row is the sum or the mean of the `values` of some of its sources, channel by channel.

    "max" takes the mean over the sources whose `scores` tie for the maximum, or without `values` that maximum itself.
    The gradient is the transpose of this linear map, so its `values` have the targets' rows.
    """

    values: Operand | None
    scores: Operand | None
    out: Operand
    forward: Links
    backward: Links
    reduce: str
    is_gradient: bool

    @property
    def rows(self) -> tuple[Operand, ...]:
        return tuple(filter(None, (self.values, self.scores)))

    @property
    def sizes(self) -> Sizes:
        """Nothing is multiplied."""
        return Sizes(1, self.out.lines, self.out.positions, 0)

    @property
    def accumulator_type(self) -> dtypes.DType:
        return max((own.dtype.sum for own in self.rows), key=lambda dtype: dtype.size)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return *self.rows, self.forward.array, self.backward.array

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return (self.out,)

    @property
    def serves_any_rows(self) -> bool:
        """The copy of an array with misaligned elements does not."""
        return all(operand.element_alignment >= operand.dtype.size for operand in self.inputs)
