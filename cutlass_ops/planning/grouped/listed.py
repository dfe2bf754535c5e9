"""Plans a list of products: one launch for each kind of member, and the odd ones by themselves."""

import collections
import math
from collections.abc import Iterable
from dataclasses import replace

from ... import settings
from ...kernels.architectures import HOPPER
from ...kernels.common.primitives import SMALLEST_CP_ASYNC
from ...kernels.program import Program
from ...kernels.scheduler.groups import ListedProblem
from ...kernels.transform.convert import converted
from ...kernels.transform.repack import readable_input, repack, with_line_padding
from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.gpu import Gpu
from ...problems.groups import ProblemList
from ...problems.jobs import Problem
from ...tuning.choice import Choice
from .. import panels, rewriting
from ..families import Families, ProductPlanner
from ..planner import GemmPlanner, add_epilogue_alone
from .member_layouts import OperandLayout, kind_of, stand_in


def oriented(member: Problem) -> Problem:
    """A member of a list with the axes that a kernel takes, and a row-major result."""
    part = member.map(Operand.part)
    return part.transposed if part.out.is_column_major else part


def can_share(member: Problem) -> bool:
    return (
        0 not in member.sizes
        and not member.may_overflow
        and rewriting.is_fusable(member.epilogue, member.accumulator_type)
    )


def _readable(program: Program, operand: Operand, precision: str) -> Operand:
    """An operand [1, 1, rows, k], or a copy, that a family reads in place. A family would copy only the stand-in."""
    size, layout = operand.dtype.size, OperandLayout.of_operand(operand)
    only_by_tma = size == 1 or (size == 4 and precision == "tf32")
    can_realign = program.gpu.capability == HOPPER and not settings.forces_portable_family() and layout.is_contiguous
    if only_by_tma and (operand.is_column_major or layout.word_bytes < FULL_ALIGNMENT):
        copy = converted(program, operand, operand.dtype, "tensor cores read this type only in aligned lines along k")
    elif layout.word_bytes < SMALLEST_CP_ASYNC and not can_realign:
        copy = repack(program, operand, "its lines are not contiguous, or do not start and end on 4 bytes")
    else:
        return operand
    return with_line_padding(copy)


def _shared_launches(program: Program, members: Iterable[Problem]) -> list[ListedProblem]:
    """The stand-ins for members that share a launch, the one with the most work first. Adds their operand copies."""
    kinds = collections.defaultdict(list)
    for member in filter(can_share, members):
        real = rewriting.in_kernel_types(program, member)
        a, b = (_readable(program, operand, real.precision) for operand in (real.a, real.b.transposed))
        ready = replace(real, a=a, b=b.transposed)
        kinds[kind_of(ready)].append(ready)
    return sorted(map(stand_in, kinds.values()), key=lambda listed: -math.prod(listed.sizes))


def _members(program: Program, job: ProblemList) -> list[Problem]:
    """A list's members, after copying the inputs that overlap any result, before the first result is written."""
    if len(job.members) > panels.MOST_PRODUCTS:
        raise ValueError(
            f"the lists have {len(job.members):,} groups, and the limit is {panels.MOST_PRODUCTS:,}; "
            "split them into several calls, or pass offsets"
        )
    members = (member for member in job.members if 0 not in member.out.shape)
    return [oriented(member.map(lambda operand: readable_input(program, operand))) for member in members]


def add_epilogues_alone(program: Program, job: ProblemList) -> None:
    for member in _members(program, job):
        add_epilogue_alone(program, member)


class ListPlanner(ProductPlanner):
    """Plans a list of products. It chooses for the launch with the most work, which the others follow if they can."""

    def __init__(self, job: ProblemList, gpu: Gpu) -> None:
        self._job, self._gpu, rehearsal = job, gpu, Program(gpu)
        members = [member for member in _members(rehearsal, job) if 0 not in member.sizes]
        shared = _shared_launches(rehearsal, members)
        super().__init__(Families(shared[0], gpu) if shared else GemmPlanner(members[0], gpu), "list ")

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        members = _members(program, self._job)
        for index, listed in enumerate(_shared_launches(program, members)):
            with program.independent(index > 0):
                self._add_products(program, [listed], choice)
        for member in members:
            if not member.sizes.k:
                add_epilogue_alone(program, member)
            elif not can_share(member):
                GemmPlanner(member, self._gpu).add(program, choice)
        return program
