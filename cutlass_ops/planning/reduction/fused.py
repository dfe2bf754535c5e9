"""Plans a reduction inside the product's own kernel."""

from dataclasses import replace

from ...kernels.epilogue.epilogue import is_fusable
from ...kernels.program import Program
from ...problems.arrays import FULL_ALIGNMENT
from ...problems.dtypes import OPERANDS
from ...problems.epilogue import BETA, TERMS, Epilogue, Partials, Scalars
from ...problems.expression import Expression, Node, Type
from ...problems.gpu import Gpu
from ...problems.jobs import Problem
from ...problems.reductions import ReducedProblem
from ...tuning.choice import Choice
from .. import panels
from ..families import Families, ProductPlanner
from ..panels import Extents
from ..permuting import may_need_permuting
from ..rewriting import in_kernel_types
from . import blocks

_LONGEST_K = 1 << 17
"""Past it, the copies of even the narrowest block could exceed their bound."""


def _with_terms_in_function(epilogue: Epilogue) -> Epilogue:
    """Moves scales and addends into the function, in their order, so that a kernel reads all arrays in one way."""
    nodes, arguments = [Node("acc", Type.REAL)], list(epilogue.arguments)
    for name, operation in {"scale_a": "multiply", "scale_b": "multiply", "bias": "add", "c": "add"}.items():
        if term := epilogue.terms.get(name):
            value = len(nodes) - 1
            nodes.append(Node("argument", Type.REAL, source=len(arguments)))
            arguments.append(term)
            if name == "c" and epilogue.scalars is not Scalars.ONES:
                nodes += Node("number", Type.REAL, source=BETA), Node("fma", Type.REAL, (value + 2, value + 1, value))
            else:
                nodes.append(Node(operation, Type.REAL, (value + 1, value)))
    terms = Expression(tuple(nodes), (len(nodes) - 1,))
    function = epilogue.function.after(terms) if epilogue.function else terms
    return replace(epilogue, function=function, arguments=tuple(arguments), **dict.fromkeys(TERMS))  # type: ignore[arg-type]


def can_fuse(job: ReducedProblem, gpu: Gpu) -> bool:
    part, _ = blocks.first_part(job, gpu)
    accumulators = part.accumulator_type
    has_tiles = not accumulators.is_complex and part.operand_types[0] in OPERANDS
    if not has_tiles or part.may_overflow or part.sizes.k > _LONGEST_K:
        return False
    return is_fusable(part.epilogue, accumulators) and not may_need_permuting(part)


def _product(program: Program, block: Problem, partials: Partials) -> Problem:
    """A block as a family takes it. Its `out` only says that the lines are the tiles' rows."""
    out = replace(block.out, strides=(0, 0, FULL_ALIGNMENT, block.out.dtype.size))
    epilogue = replace(_with_terms_in_function(block.epilogue), out=out, partials=partials)
    return in_kernel_types(program, replace(block, epilogue=epilogue))


class FusedPlanner(ProductPlanner):
    """Plans on tiles that reduce. Its choices are the first block's, and only copies of operands make more blocks."""

    def __init__(self, job: ReducedProblem, gpu: Gpu) -> None:
        part, results = blocks.first_part(job, gpu)

        def rehearse(extents: Extents) -> tuple[int, Families]:
            families = Families(_product(program := Program(gpu), panels.block_at(part, extents), results), gpu)
            families.add_most_copies(program)
            return program.scratch_bytes, families

        # Blocks cost little here, since none stores its product, so half of the usual bound will do.
        self._extents = blocks.fitting_extents(part, lambda own: rehearse(own)[0], panels.LARGEST_COPIES // 2)
        super().__init__(rehearse(self._extents)[1])
        self._job = job

    def add(self, program: Program, choice: Choice) -> None:
        def add_block(program: Program, block: Problem, partials: Partials) -> None:
            self._add_products(program, [_product(program, block, partials)], choice)

        blocks.add_blocks(program, self._job, self._extents, add_block)
