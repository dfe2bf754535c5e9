"""The work that an op lowers to, as plain data: any job, any product, and a batch of matrix products."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from .arrays import Generated, Operand
from .dtypes import DType, float64, int32, narrowest_holding, promoted
from .epilogue import Epilogue

LONGEST_INT32_SUM = 2**17 - 1
"""The longest K that int32 accumulators can take, since products of int8 numbers reach 2^14 each."""


class Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int


class Job:
    """The work of one call, as plain data."""

    @property
    def sizes(self) -> Sizes:
        """The sizes of the matrix product that the job amounts to."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    @property
    def updates(self) -> bool:
        """Whether the job's outputs keep some of what they held."""
        return False

    @property
    def serves_any_rows(self) -> bool:
        """Whether its launches also suit arrays with other numbers of rows, so that one BoundCall serves them all."""
        return False


@dataclass(frozen=True)
class Work(Job):
    """Two operands, and the epilogue for their product. A subclass says how they are multiplied."""

    a: Operand
    b: Operand
    epilogue: Epilogue
    precision: str = "full"
    """The precision of float32 products. Planning may also set "float64", for double precision on any operands."""

    @property
    def out(self) -> Operand:
        return self.epilogue.out

    @property
    def inputs(self) -> tuple[Operand, ...]:
        indices = (operand.picks.indices for operand in (self.a, self.b, self.out) if operand.picks)
        operands = (self.a,) if isinstance(self.b, Generated) else (self.a, self.b)
        return *operands, *self.epilogue.inputs, *indices

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return (self.out,)

    @property
    def updates(self) -> bool:
        return self.epilogue.adds or self.out.picks is not None

    @property
    def operand_types(self) -> tuple[DType, DType]:
        """The dtypes that a and b are multiplied in. Wide integers need only as many bits as their result keeps."""
        if self.precision != "float64" and (types := promoted(self.a.dtype, self.b.dtype)):
            return types
        is_integer = self.out.dtype.is_integer and self.precision != "float64"
        common = self.out.dtype.sum if is_integer else narrowest_holding(float64, self.a.dtype, self.b.dtype)
        return common, common

    @property
    def accumulator_type(self) -> DType:
        return self.operand_types[0].sum

    @property
    def may_overflow(self) -> bool:
        """Whether int32 accumulators could wrap where the result would not."""
        return self.accumulator_type is int32 and self.out.dtype.sum is not int32 and self.sizes.k > LONGEST_INT32_SUM

    def map(self, change: Callable[[Operand], Operand]) -> Self:
        return replace(self, a=change(self.a), b=change(self.b), epilogue=self.epilogue.map(change))


class Problem(Work):
    """The product of a [..., m, k] and b [..., k, n], and its epilogue. All share their batch axes.

    Where k stands for several axes, as in an einsum, the operands may have folds along it.
    """

    @property
    def transposed(self) -> "Problem":
        return Problem(self.b.transposed, self.a.transposed, self.epilogue.transposed, self.precision)

    @property
    def is_gram(self) -> bool:
        """Whether b is a transposed, so that the product is symmetric or Hermitian."""
        return self.a.has_memory_of(self.b.transposed)

    def with_shared_operand(self) -> "Problem":
        """For operands at one address: the problem with both in a's slot, if that shows it to be a Gram product."""
        shared = replace(self, b=replace(self.b, slot=self.a.slot))
        return shared if shared.is_gram else self

    def parts(self) -> Iterator["Problem"]:
        """The same work with exactly two batch axes, which is what one launch can address."""
        for index in itertools.product(*map(range, self.out.shape[:-4])):
            yield self.map(operator.methodcaller("part", index))

    @property
    def sizes(self) -> Sizes:
        return Sizes(math.prod(self.out.shape[:-2]), self.a.lines, self.b.positions, self.a.positions)


class TriangularProblem(Problem):
    """A product of which only the lower triangle is needed, with the result's lines in memory order as its rows."""
