"""What an op tells the dispatcher about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .problem import ArraySpec, Work
from .tuning.selector import Request


@dataclass(frozen=True)
class Lowered:
    problem: Work
    result: ArraySpec
    """Of `out`, or of the gapless array to allocate."""
    request: Request


@dataclass(frozen=True, eq=False)
class Op:
    function: Callable[..., Any]
    """The public function, which a frontend that takes a call over calls back."""
    arrays: tuple[str, ...]
    """The names of its array arguments, in slot order. The last is `out`."""
    lower: Callable[..., Lowered]
    """Checks a call, given an ArraySpec or None for each array, and then its options."""
    keywords: Callable[[tuple[Any, ...], Sequence[complex]], dict[str, Any]]
    """Turns options and scalars back into the function's keyword arguments."""
