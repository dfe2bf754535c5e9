"""The work that an op lowers to, as plain data: any job, any product, and a batch of matrix products."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from .arrays import Operand
from .dtypes import DType, float64, promoted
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
    """The precision of float32 products. Planning may also set "float64", to multiply any real operands in that."""

    @property
    def out(self) -> Operand:
        return self.epilogue.out

    @property
    def inputs(self) -> tuple[Operand, ...]:
        indices = (operand.picks.indices for operand in (self.a, self.b, self.out) if operand.picks)
        return self.a, self.b, *self.epilogue.terms.values(), *indices

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return (self.out,)

    @property
    def updates(self) -> bool:
        return self.epilogue.adds or self.out.picks is not None

    @property
    def operand_types(self) -> tuple[DType, DType]:
        """The dtypes that a and b are multiplied in."""
        types = (float64, float64) if self.precision == "float64" else promoted(self.a.dtype, self.b.dtype)
        assert types, "the op refuses such operands"
        return types

    @property
    def accumulator_type(self) -> DType:
        return self.operand_types[0].sum

    @property
    def may_overflow(self) -> bool:
        """Whether int32 accumulators could wrap where the result would not."""
        return self.accumulator_type.is_integer and not self.out.dtype.is_integer and self.sizes.k > LONGEST_INT32_SUM

    def map(self, change: Callable[[Operand], Operand]) -> Self:
        return replace(self, a=change(self.a), b=change(self.b), epilogue=self.epilogue.map(change))


class Problem(Work):
    """The product of a [..., m, k] and b [..., k, n], and its epilogue. All share their batch axes."""

    @property
    def transposed(self) -> "Problem":
        return Problem(self.b.transposed, self.a.transposed, self.epilogue.transposed, self.precision)

    def parts(self) -> Iterator["Problem"]:
        """The same work with exactly two batch axes, which is what one launch can address."""
        for index in itertools.product(*map(range, self.out.shape[:-4])):
            yield self.map(operator.methodcaller("part", index))

    @property
    def sizes(self) -> Sizes:
        return Sizes(math.prod(self.out.shape[:-2]), self.a.lines, self.b.positions, self.a.positions)
