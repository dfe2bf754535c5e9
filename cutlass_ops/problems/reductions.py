"""A product that is reduced along its last axis and never stored whole, as plain data."""

from dataclasses import dataclass

from . import dtypes
from .arrays import Operand
from .dtypes import DType
from .jobs import Job, Problem, Sizes

LARGEST_K = 64


@dataclass(frozen=True)
class Reduction:
    kind: str
    """"sum", "logsumexp", "max" or "min", as in numpy. "largest" and "smallest" sort NaN as the largest number."""
    kept: int = 1
    """How many values it keeps of each line."""
    axis: int = -1
    """Of the call's product. A job always reduces the last."""
    has_values: bool = True
    index_dtype: str | None = None
    """None if it gives no indices."""

    @property
    def selects(self) -> bool:
        return self.kind not in ("sum", "logsumexp")

    @property
    def is_pair(self) -> bool:
        """Whether it gives values and indices, which then keep the reduced axis."""
        return self.has_values and self.index_dtype is not None

    def __str__(self) -> str:
        return self.kind + str(self.kept) * (self.kept > 1) if self.has_values else f"arg{self.kind}"


@dataclass(frozen=True)
class ReducedProblem(Job):
    product: Problem
    """Its `out` is in no memory, and has the dtype of the values before they are reduced."""
    reduction: Reduction
    values: Operand | None
    indices: Operand | None
    """Like the values, it has the product's batch axes and lines, and `kept` positions."""

    @property
    def sizes(self) -> Sizes:
        return self.product.sizes

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return self.product.inputs

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(filter(None, (self.values, self.indices)))


def compared_as(dtype: DType) -> DType:
    """The dtype in which values are compared, and in which partial results are kept."""
    return dtypes.int64 if dtype.is_integer and dtype.name != "uint64" else dtype
