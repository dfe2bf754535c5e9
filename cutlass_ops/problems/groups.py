"""Many products of different sizes, as plain data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .arrays import Operand
from .jobs import Job, Problem, Sizes

_GRAIN = 16
"""A number of elements whose multiples end on 16 bytes in any type."""


@dataclass(frozen=True, kw_only=True)
class RaggedProblem(Problem):
    """A batch [1, group, ...] that shares a and the result. Each group takes its own range of their rows."""

    ends: Operand
    """The end of each group's rows, as indices [1, group]. Rows past the last have a product of zero."""

    @property
    def sizes(self) -> Sizes:
        """The sizes of the average group."""
        groups, m, n, k = super().sizes
        return Sizes(groups, -(-m // max(groups, 1)), n, k)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return *super().inputs, self.ends

    def groups(self, ends: Iterable[int]) -> Iterator[Problem]:
        """The product of each group, given values of `ends` that are in order and in range."""
        first, rows = 0, self.a.lines
        for group, end in enumerate(ends):
            yield self._group(group, range(first, end), self.a.positions)
            first = end
        yield self._group(self.ends.positions - 1, range(first, rows), 0)

    def _group(self, group: int, rows: range, depth: int) -> Problem:
        def own(operand: Operand) -> Operand:
            return operand.cut(1, group, 1).sliced(-2, rows)

        a, b = own(self.a).cut(-1, 0, depth), self.b.cut(1, group, 1).cut(-2, 0, depth)
        return Problem(a, b, self.epilogue.map(own), self.precision)


def _rounded(mean: float) -> int:
    """Rounds a size up to one of four steps in each doubling."""
    size = max(1, round(mean))
    return size + -size % max(_GRAIN, 1 << max(0, (size - 1).bit_length() - 3))


def typical_sizes(all_sizes: Sequence[Sizes]) -> Sizes:
    """The count and mean sizes of a list, so coarse that lists which differ only by chance share their plan."""
    count = len(all_sizes)
    _, *sums = map(sum, zip(*all_sizes, strict=True))
    return Sizes(1 << (count - 1).bit_length(), *(_rounded(total / count) for total in sums))


@dataclass(frozen=True)
class ProblemList(Job):
    """A list of products, each with arrays of its own."""

    members: tuple[Problem, ...]

    @property
    def sizes(self) -> Sizes:
        multiplied = [member.sizes for member in self.members if 0 not in member.sizes]
        return typical_sizes(multiplied) if multiplied else Sizes(0, 0, 0, 0)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(operand for member in self.members for operand in member.inputs)

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(member.out for member in self.members)
