"""Problems with nothing to multiply."""

from ...problem import Gpu, Problem
from ..program import Program
from .epilogue import in_memory_order
from .reduce import add_reduction
from .repack import with_readable_addends


def build_without_product(problem: Problem, gpu: Gpu) -> Program:
    """An empty result needs no launch, and K = 0 needs only the epilogue."""
    program = Program(gpu)
    if 0 not in problem.out.shape:
        for part in with_readable_addends(program, in_memory_order(problem.epilogue)).parts():
            add_reduction(program, part, None)
    return program
