"""Rewrites a product's batch axes into as few as its strides allow."""

import math
from dataclasses import replace

from .arrays import Operand
from .jobs import Problem

_LONGEST_MERGED_AXIS = 2**30


def _without_axis(operand: Operand, dropped: int) -> Operand:
    return operand.with_axes([axis for axis in range(len(operand.shape)) if axis != dropped])


def _continues(operand: Operand, outer: int, inner: int) -> bool:
    """Whether stepping along `outer` is the same as running on past the end of `inner`."""
    extent = operand.shape[inner]
    fits = extent * operand.shape[outer] <= _LONGEST_MERGED_AXIS
    return fits and (extent == 1 or operand.strides[outer] == extent * operand.strides[inner])


def _merged(operand: Operand, outer: int, inner: int) -> Operand:
    shape, strides = list(operand.shape), list(operand.strides)
    if shape[inner] == 1:
        strides[inner] = strides[outer]
    shape[inner] *= shape[outer]
    return _without_axis(replace(operand, shape=tuple(shape), strides=tuple(strides)), outer)


def _absorb(problem: Problem, axis: int, keeps_n: bool) -> Problem | None:
    """The problem with a batch axis merged into m, into n or into another batch axis, if it can be."""
    rank, operands = len(problem.out.shape), (*problem.inputs, problem.out)
    # One matrix shared by the whole batch makes the batch a single, taller or wider, product.
    targets = [(rank - 2, problem.b), (rank - 1, problem.a), *((other, None) for other in range(rank - 2))]
    for target, shared in targets:
        if target == axis or (keeps_n and target == rank - 1) or (shared and shared.strides[axis]):
            continue
        if all(_continues(operand, axis, target) for operand in operands if operand is not shared):

            def merge(operand: Operand, target: int = target, shared: Operand | None = shared) -> Operand:
                return _without_axis(operand, axis) if operand is shared else _merged(operand, axis, target)

            merged = problem.map(merge)
            if all(scale.is_vector for scale in (merged.epilogue.scale_a, merged.epilogue.scale_b) if scale):
                return merged
    return None


def simplify(problem: Problem, keeps_n: bool = False) -> Problem:
    """The longest batch axes come last: a launch of tiles covers two, and the rest cost a launch per index."""
    *batch, _, _ = problem.out.shape
    if not batch or 0 in batch:
        return problem
    kept = sorted((axis for axis, extent in enumerate(batch) if extent > 1), key=batch.__getitem__)
    problem = problem.map(lambda operand: operand.with_axes([*kept, -2, -1]))
    for axis in sorted(range(len(kept)), key=lambda axis: abs(problem.out.strides[axis])):  # innermost first
        if simpler := _absorb(problem, axis, keeps_n):
            return simplify(simpler, keeps_n)
    return problem


def flattened(problem: Problem) -> Problem:
    """The same product with m and n as two more batch axes, so that each of its matrices is one dot product."""
    m, n = problem.out.shape[-2:]

    def spread(operand: Operand, strides: tuple[int, ...], matrix: tuple[int, int]) -> Operand:
        return replace(operand, shape=(*operand.shape[:-2], m, n, *matrix), strides=(*operand.strides[:-2], *strides))

    a, b, k = problem.a, problem.b, problem.a.positions
    return replace(
        problem,
        a=spread(a, (a.strides[-2], 0, 0, a.strides[-1]), (1, k)),
        b=spread(b, (0, b.strides[-1], b.strides[-2], 0), (k, 1)),
        epilogue=problem.epilogue.map(lambda own: spread(own, (*own.strides[-2:], 0, 0), (1, 1))),
    )


def kinds_of_axes(flat: Problem) -> tuple[list[int], list[int], list[int]]:
    """A flat product's axes that must stay batch axes, those that could be m, and those that could be n."""

    def is_constant(axis: int, *operands: Operand | None) -> bool:
        return not any(operand.strides[axis] for operand in operands if operand)

    axes = [axis for axis, extent in enumerate(flat.out.shape[:-2]) if extent != 1]
    of_a = [axis for axis in axes if is_constant(axis, flat.b, flat.epilogue.scale_b)]
    of_b = [axis for axis in axes if axis not in of_a and is_constant(axis, flat.a, flat.epilogue.scale_a)]
    return [axis for axis in axes if axis not in of_a + of_b], of_a, of_b


def as_matrices(flat: Problem) -> Problem:
    """A flat product as few and large matrices. m and n start from the axes that are nearest in memory."""
    _, of_a, of_b = kinds_of_axes(flat)

    def nearest(axes: list[int], operand: Operand, k: int) -> int | None:
        along_k, *others = (abs(operand.strides[axis]) or math.inf for axis in (k, *axes))
        strides = (flat.out if along_k < min(others, default=0) else operand).strides
        return min(axes, key=lambda axis: abs(strides[axis]) or math.inf, default=None)

    m, n = nearest(of_a, flat.a, -1), nearest(of_b, flat.b, -2)
    batch = [axis for axis in range(len(flat.out.shape) - 2) if axis not in (m, n)]
    lines, positions = -2 if m is None else m, -1 if n is None else n
    a, b = flat.a.with_axes([*batch, lines, -1]), flat.b.with_axes([*batch, -2, positions])
    epilogue = flat.epilogue.map(lambda own: own.with_axes([*batch, lines, positions]))
    return simplify(replace(flat, a=a, b=b, epilogue=epilogue))
