"""Rewrites a problem into products that a family can compute: real, in one type, with a fusable epilogue."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ..kernels.architectures import architecture_of
from ..kernels.common.primitives import ceil_div
from ..kernels.epilogue import epilogue as epilogues
from ..kernels.program import Program
from ..kernels.transform.convert import converted, embedded
from ..kernels.transform.mirror import add_mirror
from ..kernels.transform.reduce import Workspace, add_reduction
from ..kernels.transform.repack import apart_from_out, with_aligned_elements
from ..problems.arrays import Operand
from ..problems.dtypes import DType, float16
from ..problems.epilogue import Epilogue, Scalars
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, TriangularProblem, Work
from . import gram, panels


def without_overlaps(program: Program, problem: Problem) -> Problem:
    """The same problem with copies of the inputs that overlap its result, made before any of that is written."""
    return problem.map(lambda operand: apart_from_out(program, operand))


def is_fusable(epilogue: Epilogue, accumulator_type: DType) -> bool:
    if not accumulator_type.is_complex:
        return epilogues.is_fusable(epilogue, accumulator_type)
    is_plain = not (epilogue.terms or epilogue.function or epilogue.scalars is Scalars.COMPLEX)
    out = epilogue.out
    return is_plain and out.dtype is accumulator_type and out.has_contiguous_lines


def _oriented(block: Problem) -> Problem:
    """A block with its result in memory order, unless that would embed far the larger of two complex operands."""
    block = block.transposed if block.out.is_column_major else block
    others = block.a.distinct_bytes + block.out.distinct_bytes
    saves_memory = block.accumulator_type.is_complex and block.b.distinct_bytes > 2 * others
    return block.transposed if saves_memory and not block.out.picks else block


def interleaved(operand: Operand) -> Operand:
    """A complex operand as a real one, with lines of twice the length."""
    real = operand.dtype.real
    shape, strides = (*operand.shape[:-1], 2 * operand.positions), (*operand.strides[:-1], real.size)
    return replace(operand, dtype=real, shape=shape, strides=strides)


def kernel_types(work: Work, gpu: Gpu) -> tuple[DType, DType]:
    types = work.operand_types
    return (float16, float16) if types[0].is_float8 and not architecture_of(gpu).has_float8 else types


def _as_real_product(panel: Problem) -> Problem:
    """A real matrix times a complex one is a real product of twice the n, if the parts of b lie along n."""
    a, b = panel.a, panel.b
    is_mixed = not a.dtype.is_complex and b.dtype is panel.accumulator_type and b.dtype.is_complex
    if type(panel) is not Problem or not is_mixed or not b.has_contiguous_lines or b.is_conjugated or b.picks:
        return panel
    return replace(panel, b=interleaved(b), epilogue=panel.epilogue.map(interleaved))


def in_kernel_types(program: Program, panel: Problem) -> Problem:
    panel = _as_real_product(panel)
    a_type, b_type = kernel_types(panel, program.gpu)
    conjugates = panel.b.is_conjugated, panel.a.is_conjugated
    a, b = (with_aligned_elements(program, replace(own, is_conjugated=False)) for own in (panel.a, panel.b))
    b = b.transposed
    if a.dtype is not a_type:
        a = converted(program, a, a_type, f"it is multiplied as {a_type}")
    if b_type.is_complex:
        if not a.has_contiguous_lines:
            a = converted(program, a, a_type, "its real and imaginary parts must lie along k")
        epilogue = panel.epilogue.map(interleaved)
        return replace(
            panel, a=interleaved(a), b=embedded(program, b, b_type, *conjugates).transposed, epilogue=epilogue
        )
    if b.dtype is not b_type:
        b = converted(program, b, b_type, f"it is multiplied as {b_type}")
    return replace(panel, a=a, b=b.transposed)


@contextlib.contextmanager
def fused_or_reduced(
    program: Program, epilogue: Epilogue, accumulator_type: DType, is_fused: bool
) -> Iterator[Epilogue]:
    """Yields the epilogue for a product kernel: the given one if `is_fused`, and else a store to a workspace.

    The reduction that then applies the given one is added on leaving.
    """
    if is_fused:
        yield epilogue
        return
    workspace = Workspace.reserve(program, epilogue.out, accumulator_type, 1)
    yield workspace.partial(0, epilogue.out.positions)
    add_reduction(program, epilogue, accumulator_type, workspace)


def _with_aligned_operands(program: Program, panel: Problem) -> Problem:
    return replace(panel, a=with_aligned_elements(program, panel.a), b=with_aligned_elements(program, panel.b))


def products(program: Program, block: Problem, depth: int, converts: bool) -> Iterator[Problem]:
    """Yields a product for each `depth` of K in one block of the result, and adds the launches around them.

    With `converts` they are for converting tiles, and so keep their types.
    """
    count, accumulator_type = ceil_div(block.sizes.k, depth), block.accumulator_type
    block = replace(block, epilogue=block.epilogue.map(lambda term: with_aligned_elements(program, term)))
    can_fuse, is_triangle = epilogues.is_fusable if converts else is_fusable, gram.gains_from_a_triangle(block)
    if accumulator_type.is_complex and not converts:
        block = _oriented(block)
    is_fused = count == 1 and can_fuse(block.epilogue, accumulator_type)
    is_fused = is_fused and (not is_triangle or gram.keeps_symmetry(block))
    if not is_fused and (converts or not accumulator_type.is_complex):
        block = block.transposed if block.out.is_column_major else block

    def product(panel: Problem, epilogue: Epilogue) -> Iterator[Problem]:
        own = (_with_aligned_operands if converts else in_kernel_types)(program, replace(panel, epilogue=epilogue))
        yield TriangularProblem(**vars(own)) if is_triangle else own
        if is_triangle:
            add_mirror(program, epilogue.out, gram.is_hermitian(block))

    if is_fused:
        yield from product(block, block.epilogue)
        return
    workspace = Workspace.reserve(program, block.out, accumulator_type, count)
    for index, panel in enumerate(panels.slices(block, depth)):
        with program.scratch_scope():
            yield from product(panel, workspace.partial(index, block.out.positions))
    add_reduction(program, block.epilogue, accumulator_type, workspace)
