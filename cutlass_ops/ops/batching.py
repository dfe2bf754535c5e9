"""Rewrites a product's batch axes into as few as its strides allow."""

from dataclasses import replace

from ..problems.arrays import Operand
from ..problems.jobs import Problem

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


def _absorb(problem: Problem, axis: int) -> Problem | None:
    """The problem with a batch axis merged into m, into n or into another batch axis, if it can be."""
    rank, operands = len(problem.out.shape), (*problem.inputs, problem.out)
    # One matrix shared by the whole batch makes the batch a single, taller or wider, product.
    targets = [(rank - 2, problem.b), (rank - 1, problem.a), *((other, None) for other in range(rank - 2))]
    for target, shared in targets:
        if target == axis or (shared and shared.strides[axis]):
            continue
        if all(_continues(operand, axis, target) for operand in operands if operand is not shared):

            def merge(operand: Operand, target: int = target, shared: Operand | None = shared) -> Operand:
                return _without_axis(operand, axis) if operand is shared else _merged(operand, axis, target)

            merged = problem.map(merge)
            if all(scale.is_vector for scale in (merged.epilogue.scale_a, merged.epilogue.scale_b) if scale):
                return merged
    return None


def simplify(problem: Problem) -> Problem:
    """The longest batch axes come last: a launch covers two, and the rest cost a launch per index."""
    *batch, _, _ = problem.out.shape
    if not batch or 0 in batch:
        return problem
    kept = sorted((axis for axis, extent in enumerate(batch) if extent > 1), key=batch.__getitem__)
    problem = problem.map(lambda operand: operand.with_axes([*kept, -2, -1]))
    for axis in sorted(range(len(kept)), key=lambda axis: abs(problem.out.strides[axis])):  # innermost first
        if simpler := _absorb(problem, axis):
            return simplify(simpler)
    return problem
