"""Plans a reduction whose product goes through scratch memory, a block at a time, on any product kernel."""

import functools
import math
from dataclasses import replace

from ...kernels.program import Program
from ...kernels.reduction.stored import add_stored_reduction
from ...kernels.transform.reduce import LARGEST_WORKSPACE
from ...kernels.transform.repack import reserve_copy
from ...problems.epilogue import Partials
from ...problems.gpu import Gpu
from ...problems.jobs import Problem
from ...problems.reductions import ReducedProblem
from ...tuning.choice import Choice
from .. import panels
from ..families import ProductPlanner
from ..panels import Extents
from ..planner import add_epilogue_alone
from ..rivals import product_planner
from . import blocks


def _into_scratch(program: Program, block: Problem) -> Problem:
    out = reserve_copy(program, "product", block.out.dtype, block.out.shape)
    return replace(block, epilogue=replace(block.epilogue, out=out))


def _extents(part: Problem) -> Extents:
    return blocks.fitting_extents(part, lambda own: math.prod(own[:4]) * part.out.dtype.size, LARGEST_WORKSPACE)


def _add_block(program: Program, block: Problem, partials: Partials, choice: Choice | None) -> None:
    block = _into_scratch(program, block)
    if choice:
        planner = product_planner(block, program.gpu)
        try:
            choice = planner.checked(choice)
        except ValueError:  # a block at the edge may be too narrow for it
            choice = next(planner.ranked())[0]
        planner.add(program, choice)
    elif block.out.positions:
        add_epilogue_alone(program, block)
    add_stored_reduction(program, block.out, None, partials)


def add_stored(program: Program, job: ReducedProblem, choice: Choice | None) -> None:
    """Adds a job's launches. The choice is None if there is nothing to multiply."""
    extents = _extents(blocks.first_part(job, program.gpu)[0])
    blocks.add_blocks(program, job, extents, functools.partial(_add_block, choice=choice))


class StoredPlanner(ProductPlanner):
    """Plans a reduction of stored blocks. Its choices are those of the first block's product."""

    def __init__(self, job: ReducedProblem, gpu: Gpu) -> None:
        part, _ = blocks.first_part(job, gpu)
        super().__init__(product_planner(_into_scratch(Program(gpu), panels.block_at(part, _extents(part))), gpu))
        self._job = job

    def add(self, program: Program, choice: Choice) -> None:
        add_stored(program, self._job, choice)
