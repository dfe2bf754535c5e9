"""What a kernel family must offer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..problems.arrays import Operand
from ..problems.epilogue import Epilogue
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from .gate import Gate, GateType
from .gather.im2col import Taps
from .gather.indices import NOT_GATHERABLE
from .program import Program
from .transform.convert import NOT_K_MAJOR, converted
from .transform.repack import repack, with_line_padding


@dataclass(frozen=True)
class Target:
    """Where a GEMM kernel stores its accumulators: through the problem's epilogue, or into split-K's workspace."""

    epilogue: Epilogue
    """The epilogue to apply, in memory order."""
    splits: int = 1
    split_stride: int = 0
    gate: Gate | None = None
    is_triangle: bool = False
    """Whether the kernel may leave out what lies above the diagonal."""

    @property
    def is_workspace(self) -> bool:
        return self.split_stride != 0

    @property
    def gate_type(self) -> GateType:
        return self.gate.type if self.gate else GateType()

    @property
    def stands_by(self) -> bool:
        """Whether the kernel is the fallback for data that a faster one cannot take, and so as a rule does nothing."""
        return self.gate_type.stands_by


class KernelFamily(Protocol):
    """One kernel family's tiles, in one arithmetic, for a product that one launch can compute. See ChoiceSpace."""

    kind: str
    suffix: str
    """The ending that sets this family's tile names apart."""
    general_tiles: Sequence[str]
    """The first of these that a product can take serves all of its sizes."""

    def ranked(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]: ...

    def checked(self, choice: Choice) -> Choice: ...

    def variants(self, choice: Choice) -> list[Choice]: ...

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray: ...

    def workspace_splits(self, choice: Choice) -> int:
        """How many partial products go through the workspace. 1 for none."""

    def add_most_copies(self, program: Program) -> None:
        """Adds the operand copies of the most demanding tile, which tells how much scratch memory they take."""

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        """Adds the launches that compute the product with a choice, operand copies included."""


def readable_operands(
    program: Program, problem: Problem, obstacle_of: Callable[[Operand], str | None], pads_lines: bool = False
) -> tuple[Operand, Operand]:
    """A product's a [.., m, k] and b [.., n, k], each replaced by a copy if `obstacle_of` gives a reason for one."""

    def readable(operand: Operand) -> Operand:
        if not (obstacle := obstacle_of(operand)):
            return operand
        if isinstance(operand, Taps):
            return operand.copied(program)
        if obstacle in (NOT_K_MAJOR, NOT_GATHERABLE):
            copy = converted(program, operand, operand.dtype, obstacle)
        else:
            copy = repack(program, operand, obstacle)
        return with_line_padding(copy) if pads_lines else copy

    return readable(problem.a), readable(problem.b.transposed)
