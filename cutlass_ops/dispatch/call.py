"""One call of an op, on its way down the full path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..problems.arrays import ArraySpec
from .op import Arguments, Lowered, Op, SparseMap
from .operands import Operands


class Call(NamedTuple):
    op: Op
    arrays: Sequence[Any]
    """One for each of the op's slots, or None."""
    options: tuple[Any, ...]
    scalars: tuple[complex, ...]
    stream: Any
    kmap: SparseMap | None

    def array_arguments(self) -> Arguments:
        return self.op.array_arguments(self.arrays)

    def keywords(self) -> Arguments:
        return self.op.keywords(self.options, self.scalars, self.stream, self.kmap)

    def operands(self) -> Operands:
        return Operands(self.op, self.arrays)

    def lower(self, specs: Sequence[ArraySpec | None] | None = None) -> Lowered:
        """Checks and lowers the call, for its own arrays or for others with these specs."""
        return self.op.lower(self.operands().specs() if specs is None else specs, self.options, self.kmap)
