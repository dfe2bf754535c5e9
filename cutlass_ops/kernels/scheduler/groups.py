"""The tile schedules of grouped GEMMs, whose products differ in size. See groups.cuh."""

from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_void_p
from dataclasses import dataclass

from ...problems.arrays import Operand
from ...problems.groups import RaggedProblem
from ...problems.jobs import Problem
from ...runtime.arguments import Argument, Struct, joined, pack
from ..arithmetic import Arithmetic
from ..common.primitives import Pdl, address_of, ceil_div, pack_pdl
from ..gather.indices import Indices, pack_indices
from ..gather.mapped_rows import Neighbours
from ..program import Program
from .schedule import Cluster

MEMBER_ALIGNMENT = 64
_TABLE_BYTES = 31 << 10
"""The room for a table of members. A kernel's arguments may have 32764 bytes in all."""
_SHORT_LIST = 8
"""The capacity of the kernels for short lists, which exist because large arguments slow a launch down."""


class RaggedSchedule(Struct):
    cpp_name = "cutlass_ops::RaggedSchedule"
    _fields_ = (("ends", Indices), ("columns", c_int), ("steps", c_int), ("pdl", Pdl))


class Matrix(Struct):
    cpp_name = "cutlass_ops::Matrix"
    _fields_ = (("base", c_void_p), ("line_stride", c_int64), ("position_stride", c_int64))


class MemberParams(Struct):
    cpp_name = "cutlass_ops::MemberParams"
    _fields_ = (
        *((name, Matrix) for name in ("out", "c", "bias", "scale_a", "scale_b")),
        *((name, c_int) for name in ("lines", "positions", "steps")),
    )


class ListHead(Struct):
    cpp_name = "cutlass_ops::ListHead"
    _fields_ = (("count", c_int), ("pdl", Pdl))


@dataclass(frozen=True, kw_only=True)
class ListedProblem(Problem):
    """A batch that is only as aligned as the worst of its members, and stands in for them when a kernel is chosen."""

    members: tuple[Problem, ...]


def is_grouped(problem: Problem) -> bool:
    """Whether a problem's tiles differ in their steps, and so are neither split nor swapped."""
    return isinstance(problem, RaggedProblem | ListedProblem) or isinstance(problem.a, Neighbours)


def ragged_schedule(program: Program, problem: RaggedProblem, cluster: Cluster, steps: int) -> tuple[int, Argument]:
    """The most tiles that a ragged problem can have, and their schedule."""
    rows, columns = problem.out.shape[-2:]
    tiles = (rows // cluster.rows + problem.ends.positions + 1) * ceil_div(columns, cluster.columns)
    if tiles >= 2**31:
        raise ValueError(f"the problem is too large: it may have {tiles} tiles, and the limit is 2^31")
    ends = pack_indices(problem.ends, rows)
    return tiles, pack(RaggedSchedule, ends=ends, columns=columns, steps=steps, pdl=pack_pdl(program))


def _matrix(operand: Operand) -> Argument:
    line_stride, position_stride = operand.strides[-2:]
    return pack(Matrix, base=address_of(operand), line_stride=line_stride, position_stride=position_stride)


@dataclass(frozen=True)
class MemberPacker:
    """Packs the members of a list into the entries that one kernel reads."""

    pack_a: Callable[[Operand], Argument]
    pack_b: Callable[[Operand], Argument]
    arithmetic: Arithmetic

    def entry(self, member: Problem) -> Argument:
        out = member.out
        arrays = {name: _matrix(array) for name, array in {"out": out, **member.epilogue.terms}.items()}
        steps = self.arithmetic.steps(member.a.positions)
        own = pack(MemberParams, **arrays, lines=out.lines, positions=out.positions, steps=steps)
        return joined((self.pack_a(member.a), self.pack_b(member.b.transposed), own), MEMBER_ALIGNMENT)


def capacity(problem: ListedProblem, entry: Argument) -> int:
    return _SHORT_LIST if problem.sizes.batch <= _SHORT_LIST else _TABLE_BYTES // len(entry.data)


def list_schedule(program: Program, entries: Sequence[Argument], capacity: int) -> Argument:
    unused = Argument(bytes((capacity - len(entries)) * len(entries[0].data)), ())
    return joined((pack(ListHead, count=len(entries), pdl=pack_pdl(program)), *entries, unused), MEMBER_ALIGNMENT)
