"""What an op tells the dispatcher about itself."""

import collections
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..problems.arrays import ArraySpec
from ..problems.jobs import Job
from ..tuning.selector import Request

Arguments = dict[str, Any]
Labels = dict[str, tuple[str | None, ...]]
SUMMED = "k"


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


def _regrouped(named: Iterable[tuple[str, Any]]) -> Arguments:
    lists, singles = collections.defaultdict(list), {}
    for name, array in named:
        if name.endswith("]"):
            lists[name.partition("[")[0]].append(array)
        else:
            singles[name] = array
    return singles | {name: own for name, own in lists.items() if any(array is not None for array in own)}


class PartitionRule(NamedTuple):
    """How an op's call falls into independent pieces."""

    labels: Callable[[dict[str, int]], Labels]
    """Given each array's rank, names its axes. Axes of one name are cut alike, and pieces along SUMMED add up."""
    gemm: Callable[..., Any]
    """The product function that applies the epilogue after the partial sums are added."""


@dataclass(frozen=True, eq=False)
class Op:
    function: Callable[..., Any]
    """The public function, which an integration that takes a call over calls back."""
    arrays: tuple[str, ...]
    """The names of its array arguments, in slot order. Outputs come last. Those of a list are like `a[3]`."""
    lower: Callable[..., Lowered]
    """Checks a call, given an ArraySpec or None for each array, and then its options."""
    keywords: tuple[str, ...] = ()
    """The function's names for the scalars, and then for the options. "" stands for what is no argument."""
    listed_outputs: int | None = None
    """How many outputs it returns as a list, if it has not simply `out`."""
    c_may_be_out: bool = True
    """Whether each element of `c` is read before anything is written to the same element of `out`."""
    derived: str | None = None
    """The array that is no argument, but comes with an option."""
    partition_rule: PartitionRule | None = None

    @classmethod
    def of_inputs(cls, function: Callable[..., Any], *arrays: str) -> "Op":
        """For a function that has its arrays described by Operands, but does not go through the dispatcher."""
        unused: Any = None
        return cls(function, arrays, unused, listed_outputs=0)

    @property
    def output_slots(self) -> range:
        return range(len(self.arrays) - (1 if self.listed_outputs is None else self.listed_outputs), len(self.arrays))

    def arguments(
        self, arrays: Sequence[Any], options: Sequence[Any], scalars: Sequence[complex], stream: Any
    ) -> tuple[Arguments, Arguments]:
        """A call's arrays and its other keywords, as the function takes them."""
        named = zip(self.arrays, arrays, strict=True)
        if self.listed_outputs is None:
            given = {name: array for name, array in named if array is not None and name != self.derived}
        else:
            given = _regrouped(named)
        return given, self.named(options, scalars, stream)

    def named(self, options: Sequence[Any], scalars: Sequence[complex], stream: Any) -> Arguments:
        keywords = dict(zip(self.keywords, (*scalars, *options), strict=False), stream=stream)
        keywords.pop("", None)
        return keywords
