"""Says where a Gram product is computed as one triangle, which is then mirrored."""

import math

from ..problems.epilogue import Scalars
from ..problems.jobs import Problem

SHORTEST_LINE, LEAST_DEPTH, LEAST_WORK = 512, 2048, 2**35
"""In bytes, and times the size of an element for each axis that they leave out. Below them, mirroring costs more than
the second triangle: the result has too few tiles, or its traffic sets the pace, or the call is over too soon."""
_PASSES_THROUGH_A_WORKSPACE = 4


def is_hermitian(problem: Problem) -> bool:
    return problem.a.is_conjugated != problem.b.is_conjugated


def keeps_symmetry(problem: Problem) -> bool:
    """Whether a Gram product is still symmetric or Hermitian after its epilogue."""
    epilogue = problem.epilogue
    may_mix_parts = epilogue.function and problem.accumulator_type.is_complex
    return not (epilogue.inputs or may_mix_parts or epilogue.scalars is Scalars.COMPLEX)


def gains_from_a_triangle(problem: Problem) -> bool:
    if not problem.is_gram or problem.updates:
        return False
    size, passes = problem.operand_types[0].size, 1 if keeps_symmetry(problem) else _PASSES_THROUGH_A_WORKSPACE
    _, side, _, k = problem.sizes
    is_large = side * min(size, 8) >= SHORTEST_LINE and math.prod(problem.sizes) * size**2 >= LEAST_WORK
    return is_large and k * size**2 >= passes * LEAST_DEPTH
