"""What is applied to a product before it is stored, as plain data."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .arrays import Operand


class Scalars(enum.IntEnum):
    """What a call's alpha and beta may be. An IntEnum, since the warm path hashes it."""

    ONES = enum.auto()
    REAL = enum.auto()
    COMPLEX = enum.auto()


ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "leaky_relu")
TERMS = ("c", "bias", "scale_a", "scale_b")


class Repeats(NamedTuple):
    """Scratch memory in which the additions to a repeated row of a 16-bit result are totalled: see repeats.cuh."""

    claims: Any
    """The packed kernel argument that says which slot each repeated row has."""
    totals: Operand
    """The slots' totals, shaped like the result, with every line at the first slot."""
    slot_stride: int


@dataclass(frozen=True)
class Epilogue:
    """out = activation(alpha * scale_a * scale_b * product + beta * c + bias). All have the same shape."""

    out: Operand
    c: Operand | None = None
    bias: Operand | None = None
    scale_a: Operand | None = None
    scale_b: Operand | None = None
    activation: str | None = None
    scalars: Scalars = Scalars.REAL
    adds: bool = False
    """Whether the result is added to what `out` holds."""
    repeats: Repeats | None = None

    @property
    def adds_before_rounding(self) -> bool:
        """Whether `out` is too narrow for atomic additions, which would round after every one."""
        return self.adds and self.out.dtype.size == 2

    @property
    def terms(self) -> dict[str, Operand]:
        """The arrays that the epilogue reads, by name."""
        return {name: term for name in TERMS if (term := getattr(self, name))}

    def map(self, change: Callable[[Operand], Operand]) -> "Epilogue":
        changed: dict[str, Any] = {name: change(term) for name, term in self.terms.items()}
        repeats = self.repeats._replace(totals=change(self.repeats.totals)) if self.repeats else None
        return replace(self, out=change(self.out), repeats=repeats, **changed)

    @property
    def transposed(self) -> "Epilogue":
        return self.map(lambda operand: operand.transposed)
