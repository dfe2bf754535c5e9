"""Plans a product with more axes than tiles can follow, by copying some of its arrays into an order that they can."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..kernels.common.primitives import ceil_div, round_up
from ..kernels.program import Program
from ..kernels.transform.permute import add_permutation, copy_into, in_scratch, safe_to_read
from ..problems import batching
from ..problems.arrays import FULL_ALIGNMENT, Operand, dense_strides
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..tuning.choice import Choice
from ..tuning.fine_buckets import FineBuckets
from . import panels
from .planner import GemmPlanner

_ARRAYS = "a", "b", "out"
_REASON = "its axes are put in an order that tiles can read"
_COPY_MICROSECONDS, _COPY_BANDWIDTH = 2.5, 0.75


def _is_batch_innermost(operand: Operand) -> bool:
    *batch, lines, positions = (abs(stride) or math.inf for stride in operand.strides)
    return min(batch, default=math.inf) < min(lines, positions) < math.inf


def _must_be_copied(problem: Problem) -> set[str]:
    arrays = {name: getattr(problem, name) for name in _ARRAYS}
    return {name for name, own in arrays.items() if own.folds or _is_batch_innermost(own)}


def may_need_permuting(problem: Problem) -> bool:
    return len(problem.out.shape) > 4 or bool(_must_be_copied(problem))


def _dense_like(program: Program, operand: Operand, *groups: Sequence[int]) -> Operand:
    """Scratch memory for an operand, with these groups of axes from the outermost in. The last starts on 16 bytes.

    A group along all of which the operand is broadcast stays so.
    """
    varies = [bool(stride) for stride in operand.strides]
    varies[operand.folded_axis] |= bool(operand.folds)
    strides, step = [0] * len(operand.shape), operand.dtype.size
    for group in reversed([group for group in groups if any(varies[axis] for axis in group)]):
        extents = tuple(operand.shape[axis] for axis in group)
        for axis, extent, stride in zip(group, extents, dense_strides(extents, step), strict=True):
            strides[axis] = stride * (extent > 1)
        step = round_up(step * math.prod(extents), FULL_ALIGNMENT)
    return in_scratch(program, operand, strides)


def with_k_unfolded(program: Program, operand: Operand) -> Operand:
    """A copy of an operand that has folds along k, with k as one contiguous axis."""
    k = len(operand.shape) + operand.folded_axis
    others = sorted(set(range(len(operand.shape))) - {k}, key=lambda axis: -abs(operand.strides[axis]))
    varying = [axis for axis in others if operand.strides[axis]]
    return copy_into(program, operand, _dense_like(program, operand, varying, [k]), "it is summed along too many axes")


def _rearranged(program: Program, flat: Problem, copied: Collection[str]) -> Problem:
    """A flat product with these arrays in scratch memory. Adds the copies of its inputs, but not that of its result."""
    shared, of_a, of_b = batching.kinds_of_axes(flat)

    def ordered(axes: list[int], *names: str) -> list[int]:
        """As the first of these arrays that stays where it is has them."""
        strides = getattr(flat, next((name for name in names if name not in copied), names[-1])).strides
        return sorted(axes, key=lambda axis: -abs(strides[axis]))

    batch, m, n = ordered(shared, "out", "b", "a"), ordered(of_a, "out", "a"), ordered(of_b, "out", "b")

    def copy(operand: Operand, *groups: Sequence[int]) -> Operand:
        return copy_into(program, operand, _dense_like(program, operand, *groups), _REASON)

    a = copy(flat.a, batch, m, [-1]) if "a" in copied else flat.a
    b = copy(flat.b, batch, n, [-2]) if "b" in copied else flat.b
    epilogue = flat.epilogue
    if "out" in copied:
        epilogue = epilogue.map_inputs(lambda own: copy(own, batch, m, n))
        epilogue = replace(epilogue, out=_dense_like(program, flat.out, batch, m, n))
    return replace(flat, a=a, b=b, epilogue=epilogue)


def _copy_bytes(flat: Problem, copied: Collection[str], gpu: Gpu) -> int:
    _rearranged(rehearsal := Program(gpu), flat, copied)
    return rehearsal.scratch_bytes


def _halves(flat: Problem, axis: int) -> list[Problem]:
    half = ceil_div(flat.out.shape[axis], 2)
    return [
        flat.map(lambda own, start=start: own.cut(axis, start, half))  # type: ignore[misc]
        for start in (0, half)
    ]


def _pieces(flat: Problem, copied: Collection[str], gpu: Gpu) -> Iterator[Problem]:
    """A flat product in pieces whose copies fit the bound, as far as cutting its result can make them."""
    if (size := _copy_bytes(flat, copied, gpu)) > panels.LARGEST_COPIES:
        axes = sorted(range(len(flat.out.shape) - 2), key=lambda axis: -abs(flat.out.strides[axis]))
        cuts = [_halves(flat, axis) for axis in axes if flat.out.shape[axis] > 1]
        sizes = [_copy_bytes(halves[0], copied, gpu) for halves in cuts]
        if sizes and min(sizes) < 0.8 * size:
            for half in cuts[sizes.index(min(sizes))]:
                yield from _pieces(half, copied, gpu)
            return
    yield flat


class PermutingPlanner:
    """Its choices, kind and sizes are those of the product of the copies."""

    buckets: FineBuckets | None = None
    is_one_product = False

    def __init__(self, problem: Problem, copied: Collection[str], gpu: Gpu) -> None:
        self._problem, self._copied, self._gpu = problem, copied, gpu
        pieces = list(_pieces(self._flat(Program(gpu)), copied, gpu))
        self._first = GemmPlanner(batching.as_matrices(_rearranged(rehearsal := Program(gpu), pieces[0], copied)), gpu)
        self.kind, self.sizes, self._piece_count = f"permuted {self._first.kind}", self._first.sizes, len(pieces)
        self.first_operand_name = self._first.first_operand_name
        moved = 2 * rehearsal.scratch_bytes / (gpu.bytes_per_second * _COPY_BANDWIDTH)
        self._copy_microseconds = _COPY_MICROSECONDS * len(copied) + 1e6 * moved

    def _flat(self, program: Program) -> Problem:
        return batching.flattened(self._problem.map(lambda operand: safe_to_read(program, operand)))

    def ranked_for(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        ranked = self._first.ranked_for(sizes, tile, split_k)
        return ((choice, self._piece_count * (time + self._copy_microseconds)) for choice, time in ranked)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        return self.ranked_for(self.sizes, tile, split_k)

    def checked(self, choice: Choice) -> Choice:
        return self._first.checked(choice)

    def variants(self, choice: Choice) -> list[Choice]:
        return self._first.variants(choice)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._piece_count * (self._first.estimate(choices, sizes) + self._copy_microseconds)

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        for piece in _pieces(self._flat(program), self._copied, self._gpu):
            with program.scratch_scope():
                ordered = _rearranged(program, piece, self._copied)
                GemmPlanner(batching.as_matrices(ordered), self._gpu).add(program, choice)
                if "out" in self._copied:
                    add_permutation(program, ordered.out, piece.out)
                    program.copies.append("out: it is computed in an order that tiles can write")

    def outline(self, choice: Choice) -> Program:
        return self.build(choice)


def tiled_planner(problem: Problem, gpu: Gpu) -> GemmPlanner | PermutingPlanner:
    """The planner of tensor-core tiles for a product, with those copies that its cost model finds best."""
    if not may_need_permuting(problem):
        return GemmPlanner(problem, gpu)
    flat, planners = batching.flattened(problem), list[GemmPlanner | PermutingPlanner]()
    seen: list[tuple[set[str], tuple[int, ...]]] = []
    for count in range(len(_ARRAYS) + 1):
        for copied in map(set, itertools.combinations(_ARRAYS, count)):
            product = batching.as_matrices(_rearranged(Program(gpu), flat, copied)) if copied else problem
            gains_nothing = any(fewer < copied and shape == product.out.shape for fewer, shape in seen)
            if not (gains_nothing or _must_be_copied(product)):
                with contextlib.suppress(ValueError):  # too many launches
                    planners.append(PermutingPlanner(problem, copied, gpu) if copied else GemmPlanner(problem, gpu))
                    seen.append((copied, product.out.shape))
    if not planners:
        return PermutingPlanner(problem, _ARRAYS, gpu)
    return min(planners, key=lambda planner: next(planner.ranked())[1])
