"""What a kernel family must offer."""

from dataclasses import dataclass
from typing import Protocol

from ..problems.arrays import Operand
from ..problems.epilogue import Epilogue
from ..runtime.arguments import Argument
from ..tuning.choice import Choice, ChoiceSpace
from .arithmetic import Arithmetic
from .program import Program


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

    def readable_factors(self, program: Program) -> tuple[Operand, Operand]:
        """a [.., m, k] and b [.., n, k], after adding the most copies that any tile needs."""

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        """Add the launches, copies included."""
