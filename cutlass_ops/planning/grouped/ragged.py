"""Plans a product whose rows come in groups."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...kernels.program import Program
from ...kernels.standalone.offsets import add_offset_check
from ...kernels.transform.convert import converted
from ...kernels.transform.reduce import Workspace, add_reduction
from ...kernels.transform.repack import readable_input
from ...problems.arrays import Operand
from ...problems.gpu import Gpu
from ...problems.groups import RaggedProblem
from ...problems.jobs import Problem, Sizes
from ...tuning.choice import Choice
from ...tuning.selector import rounded
from .. import rewriting
from ..families import Families, ProductPlanner

_SPREAD = (0.5, 0.8, 1.1, 1.6)
"""Assumed sizes of groups over their mean. The host does not know the real ones."""
_RANKED_AGAIN = 48


def _readable(program: Program, problem: RaggedProblem) -> RaggedProblem:
    problem = problem.map(lambda operand: readable_input(program, operand))
    return replace(problem, ends=readable_input(program, problem.ends))


def add_epilogue_alone(program: Program, problem: RaggedProblem) -> None:
    problem = _readable(program, problem)
    add_reduction(program, problem.epilogue, problem.accumulator_type, None, problem.ends)
    add_offset_check(program, problem)


def _products(program: Program, problem: RaggedProblem) -> Iterator[Problem]:
    """Yields the one product of a ragged problem, and adds the launches around it."""

    def for_every_group(operand: Operand) -> Operand:
        return replace(operand, shape=(*problem.out.shape[:2], *operand.shape[2:]))

    problem, workspace = _readable(program, problem), None
    if problem.a.is_column_major:
        a = converted(program, problem.a, problem.a.dtype, "a group may start on any row, so rows must be contiguous")
        problem = replace(problem, a=a)
    product = problem
    if problem.out.is_column_major or not rewriting.is_fusable(problem.epilogue, problem.accumulator_type):
        workspace = Workspace.reserve(program, problem.out.cut(1, 0, 1), problem.accumulator_type, 1)
        product = replace(problem, epilogue=workspace.partial(0, problem.out.positions).map(for_every_group))
    if product.out.positions == 1:  # without a stride, a lone column would look column-major
        out = replace(product.out, strides=(*product.out.strides[:-1], product.out.dtype.size))
        product = replace(product, epilogue=replace(product.epilogue, out=out))
    yield rewriting.in_kernel_types(program, product)
    if workspace:
        add_reduction(program, problem.epilogue, problem.accumulator_type, workspace, problem.ends)
    add_offset_check(program, problem)


class RaggedPlanner(ProductPlanner):
    def __init__(self, problem: RaggedProblem, gpu: Gpu) -> None:
        super().__init__(Families(next(_products(Program(gpu), problem)), gpu), "ragged ")
        self._problem, self._gpu = problem, gpu

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        """Predicted microseconds over a spread of group sizes, since no tile fits every group as it fits their mean."""
        spread = (sizes._replace(m=max(1, round(share * sizes.m))) for share in _SPREAD)
        return np.mean([self._families.estimate(choices, own) for own in spread], axis=0)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        choices = [choice for choice, _ in itertools.islice(super().ranked(tile, split_k), _RANKED_AGAIN)]
        times = self.estimate(choices, rounded(self.sizes, self.buckets, None)).tolist()
        return iter(sorted(zip(choices, times, strict=True), key=operator.itemgetter(1)))

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        self._add_products(program, _products(program, self._problem), choice)
        return program
