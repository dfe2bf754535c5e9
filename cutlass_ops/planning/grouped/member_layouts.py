"""What, besides sizes, decides which kernel can take a member of a list; and a stand-in for several members."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...kernels.scheduler.groups import ListedProblem
from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue
from ...problems.groups import typical_sizes
from ...problems.jobs import Problem
from ...runtime.tensor_map import STRIDE_LIMIT


class OperandLayout(NamedTuple):
    """The layout of matrices in memory order. For several, the least of each field holds for all."""

    is_contiguous: bool
    word_bytes: int
    repeats_lines: bool = False
    repeats_positions: bool = False

    @classmethod
    def of_operand(cls, operand: Operand) -> "OperandLayout":
        matrix = operand.in_memory_order
        is_ordinary = matrix.lines == 1 or matrix.positions * matrix.dtype.size <= matrix.strides[-2] < STRIDE_LIMIT
        return cls(matrix.has_contiguous_lines, min(matrix.vector_bytes, FULL_ALIGNMENT if is_ordinary else 8))

    @classmethod
    def of_term(cls, term: Operand) -> "OperandLayout":
        return cls(term.has_contiguous_lines, term.vector_bytes, not term.strides[-2], not term.strides[-1])

    def operand(self, like: Operand, shape: tuple[int, ...]) -> Operand:
        step = like.dtype.size * (1 if self.is_contiguous else 2)
        strides = (0, 0, shape[-1] * step * (not self.repeats_lines), step * (not self.repeats_positions))
        return replace(like, shape=shape, strides=strides, alignment=self.word_bytes)


class MemberKind(NamedTuple):
    """The dtypes and memory orders that members of a list must have in common to share a launch."""

    dtypes: tuple[tuple[str, DType], ...]
    """Each array's name and dtype. The names also tell whether the operands have changed places."""
    column_major: tuple[bool, bool]
    """Whether a, and b's transpose, are column-major. A matrix with equal strides is row-major either way round."""


def kind_of(member: Problem) -> MemberKind:
    dtypes = tuple((operand.name, operand.dtype) for operand in (*member.inputs, member.out))
    return MemberKind(dtypes, (member.a.is_column_major, member.b.transposed.is_column_major))


def layouts_of(member: Problem) -> tuple[OperandLayout, ...]:
    """The layouts of a, b, out and the epilogue's terms, for a member whose result is row-major."""
    out = OperandLayout(member.out.has_contiguous_lines, member.out.vector_bytes)
    operands = map(OperandLayout.of_operand, (member.a, member.b.transposed))
    return *operands, out, *map(OperandLayout.of_term, member.epilogue.terms.values())


def stand_in(members: Sequence[Problem]) -> ListedProblem:
    """One problem that stands for several members. It depends only on their kind, layouts and typical sizes."""

    def weakest(layouts: Sequence[OperandLayout]) -> OperandLayout:
        return OperandLayout._make(map(min, zip(*layouts, strict=True)))

    def matrix(layout: OperandLayout, like: Operand, rows: int, columns: int) -> Operand:
        if like.is_column_major:
            return layout.operand(like, (1, count, columns, rows)).transposed
        return layout.operand(like, (1, count, rows, columns))

    lead, (count, m, n, k) = members[0], typical_sizes([member.sizes for member in members])
    a, b, *others = map(weakest, zip(*map(layouts_of, members), strict=True))
    arrays = zip({"out": lead.out, **lead.epilogue.terms}.items(), others, strict=True)
    standing: dict[str, Any] = {name: layout.operand(like, (1, count, m, n)) for (name, like), layout in arrays}
    epilogue: Epilogue = replace(lead.epilogue, **standing)
    # The BF16x3 split would take two launches for each member.
    precision = "fma" if lead.precision == "full" else lead.precision
    operands = matrix(a, lead.a, m, k), matrix(b, lead.b.transposed, n, k).transposed
    return ListedProblem(*operands, epilogue, precision, members=tuple(members))
