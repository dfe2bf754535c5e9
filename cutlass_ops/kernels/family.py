"""What a kernel family must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..problems.arrays import Operand
from ..problems.epilogue import Epilogue
from ..problems.jobs import Problem
from ..runtime.arguments import Argument
from ..tuning.choice import Choice, ChoiceSpace
from .arithmetic import Arithmetic
from .gather.im2col import Taps
from .gather.indices import NOT_GATHERABLE
from .program import Program
from .transform.convert import NOT_K_MAJOR, converted
from .transform.repack import repack, with_line_padding


@dataclass(frozen=True)
class Target:
    """Where a product kernel puts its sums: through the problem's epilogue, or into the workspace of split-K."""

    epilogue: Epilogue
    """In memory order."""
    splits: int = 1
    split_stride: int = 0
    gate: Argument | None = None
    """With one, the GPU decides whether the kernel works at all."""

    def stands_by(self, arithmetic: Arithmetic) -> bool:
        """Whether a kernel works only if the planes do not suffice, and so as a rule does nothing."""
        return self.gate is not None and not arithmetic.of_planes


class KernelFamily(ChoiceSpace, Protocol):
    """One family's tiles, in one arithmetic, for a product that one launch can compute."""

    suffix: str
    """What sets the names of its tiles apart."""

    def workspace_splits(self, choice: Choice) -> int:
        """How many partial products go through the workspace. 1 for none."""

    def add_most_copies(self, program: Program) -> None:
        """Adds the operand copies of the most demanding tile, which tells how much scratch memory they take."""

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        """Add the launches, copies included."""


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
