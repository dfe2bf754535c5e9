"""What an op tells the dispatcher about itself."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .problem import ArraySpec, Job
from .tuning.selector import Request


class IndexCheck(enum.Enum):
    """When a call's indices are read and checked before it runs. The checked mode always does."""

    NEVER = enum.auto()
    ON_HOST = enum.auto()
    """If they are there already."""
    ALWAYS = enum.auto()


@dataclass(frozen=True)
class Lowered:
    problem: Job
    results: tuple[ArraySpec, ...]
    """Of each output, or of the gapless array to allocate."""
    request: Request
    index_check: IndexCheck = IndexCheck.NEVER


@dataclass(frozen=True, eq=False)
class Op:
    function: Callable[..., Any]
    """The public function, which a frontend that takes a call over calls back."""
    arrays: tuple[str, ...]
    """The names of its array arguments, in slot order. Outputs come last. Those of a list are like `a[3]`."""
    lower: Callable[..., Lowered]
    """Checks a call, given an ArraySpec or None for each array, and then its options."""
    keywords: Callable[[tuple[Any, ...], Sequence[complex]], dict[str, Any]]
    """Turns options and scalars back into the function's keyword arguments."""
    listed_outputs: int | None = None
    """How many outputs it returns as a list, if it has not simply `out`."""
    c_may_be_out: bool = True
    """Whether each element of `c` is read before anything is written to the same element of `out`."""

    @classmethod
    def of_inputs(cls, function: Callable[..., Any], *arrays: str) -> "Op":
        """For a function that has its arrays described by Operands, but does not go through the dispatcher."""
        unused: Any = None
        return cls(function, arrays, unused, unused, listed_outputs=0)

    @property
    def output_slots(self) -> range:
        return range(len(self.arrays) - (1 if self.listed_outputs is None else self.listed_outputs), len(self.arrays))
