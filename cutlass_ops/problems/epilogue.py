"""What is applied to a product before it is stored, as plain data."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .arrays import Operand
from .expression import UNNAMED, Expression


class Scalars(enum.IntEnum):
    """What a call's alpha and beta may be. An IntEnum, since the warm path hashes it."""

    ONES = enum.auto()
    REAL = enum.auto()
    COMPLEX = enum.auto()


TERMS = ("c", "bias", "scale_a", "scale_b")
ALPHA, BETA, FIRST_NUMBER = range(3)
"""Slots among a call's scalars. The numbers of its function come last."""


class Repeats(NamedTuple):
    """Scratch memory in which the additions to a repeated row of a 16-bit result are totalled: see repeats.cuh."""

    claims: Any
    """The packed kernel argument that says which slot each repeated row has."""
    totals: Operand
    """The slots' totals, shaped like the result, with every line at the first slot."""
    slot_stride: int


class Partials(NamedTuple):
    """Where a kernel that reduces lines puts `kept` results for each of their segments, side by side."""

    kind: str
    """As in a Reduction."""
    kept: int
    values: Operand | None
    indices: Operand | None
    segment_length: int = 0
    first_index: int = 0

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(filter(None, (self.values, self.indices)))

    def map(self, change: Callable[[Operand], Operand]) -> "Partials":
        return self._replace(values=self.values and change(self.values), indices=self.indices and change(self.indices))


@dataclass(frozen=True)
class Epilogue:
    """out = function(alpha * scale_a * scale_b * product + beta * c + bias, *arguments). All have the same shape."""

    out: Operand
    c: Operand | None = None
    bias: Operand | None = None
    scale_a: Operand | None = None
    scale_b: Operand | None = None
    function: Expression | None = None
    scalars: Scalars = Scalars.REAL
    adds: bool = False
    """Whether the result is added to what `out` holds."""
    repeats: Repeats | None = None
    arguments: tuple[Operand, ...] = ()
    partials: Partials | None = None
    """If there are any, the lines are reduced, and `out` is not written."""

    @property
    def adds_before_rounding(self) -> bool:
        """Whether `out` is too narrow for atomic additions, which would round after every one."""
        return self.adds and self.out.dtype.size == 2

    @property
    def terms(self) -> dict[str, Operand]:
        """The arrays that the epilogue reads before its function, by name."""
        return {name: term for name in TERMS if (term := getattr(self, name))}

    @property
    def has_user_function(self) -> bool:
        return self.function is not None and self.function.name == UNNAMED

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return *self.terms.values(), *self.arguments

    def map_inputs(self, change: Callable[[Operand], Operand], **others: Any) -> "Epilogue":
        changed: dict[str, Any] = {name: change(term) for name, term in self.terms.items()}
        return replace(self, arguments=tuple(map(change, self.arguments)), **changed, **others)

    def map(self, change: Callable[[Operand], Operand]) -> "Epilogue":
        repeats = self.repeats._replace(totals=change(self.repeats.totals)) if self.repeats else None
        return self.map_inputs(change, out=change(self.out), repeats=repeats)

    @property
    def transposed(self) -> "Epilogue":
        return self.map(lambda operand: operand.transposed)
