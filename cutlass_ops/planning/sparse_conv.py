"""Plans a sparse convolution as products whose loaders read through its map."""

import heapq
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..kernels.arithmetic import STAGE_BYTES
from ..kernels.common.primitives import ceil_div, round_up
from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.gather.mapped_rows import Neighbours, Paired
from ..kernels.program import Planner, Program
from ..kernels.sparse.links import MOST_SETS, split_taps
from ..kernels.sparse.pairs import LONGEST_STEP, listed_pairs
from ..kernels.transform import bf16x3, reduce
from ..kernels.transform.convert import converted
from ..kernels.transform.reduce import LARGEST_WORKSPACE, Workspace
from ..kernels.transform.repack import readable_input, with_aligned_elements, with_line_padding
from ..problems.arrays import FULL_ALIGNMENT, Operand
from ..problems.convolution import FIRST_SPATIAL, Role, as_rows_of_taps
from ..problems.dtypes import DType, float32
from ..problems.epilogue import Epilogue, Scalars
from ..problems.gpu import Gpu
from ..problems.jobs import Problem, Sizes
from ..problems.sparse_maps import SparseConvProblem
from ..tuning.choice import Choice, neighbouring_splits
from .conv.preparation import readable_tensor
from .conv.products import filter_matrix
from .families import Families, ProductPlanner
from .rewriting import fused_or_reduced, is_fusable

_TYPICAL_SHARE_OF_TAPS = 0.5
"""The share of a filter's taps that a typical tile multiplies."""
_WORK_BY_GROUPS = {1: 1.0, 2: 0.68, 3: 0.56}
"""How that shrinks when the taps are split into groups, for 3x3x3 taps on a LiDAR scan."""
_FEWEST_TAPS_TO_SPLIT, _SORT_MICROSECONDS, _SORT_MICROSECONDS_PER_ROW = 18, 20.0, 6e-5
_WORKSPACE_SHARE_OF_BANDWIDTH = 0.3
"""The rows of the workspace are scattered, and an epilogue waits for each one that it reads."""
_SLICES_PER_SM, _FEWEST_STEPS_PER_SLICE = 8, 16
"""How finely a weight gradient is sliced. Taps differ widely in their pairs, and only many slices even that out."""
_LARGEST_TILE = 128, 256


def _features(program: Program, job: SparseConvProblem, given: Operand, which: str) -> Operand:
    """Features with rows that start and end on 16 bytes. `which` names the part of the links that lists them."""
    dtype, rows = job.operand_types[0], with_aligned_elements(program, job.picked(given, which))
    if rows.dtype is not dtype:
        reason = f"it is multiplied as {dtype}"
    elif rows.overlaps_out:
        reason = "it overlaps out"
    elif rows.vector_bytes < FULL_ALIGNMENT or abs(rows.strides[-2]) >= 2**31:
        reason = "its rows are not contiguous, or do not start and end on 16 bytes"
    else:
        return rows
    return with_line_padding(converted(program, rows, dtype, reason))


def _depth(channels: int, dtype: DType, precision: str) -> int:
    """Positions of K per tap: a whole share of a step, or whole steps."""
    step = STAGE_BYTES // dtype.size
    if channels <= step:
        return 1 << (channels - 1).bit_length()
    return round_up(channels, bf16x3.DEPTH if dtype is float32 and precision == "full" else step)


def _epilogue(program: Program, job: SparseConvProblem, order: str = "order") -> Epilogue:
    """A sparse convolution's epilogue, over matrices. `order` names the part of the links that lists their rows."""
    if job.role is Role.GRAD_WEIGHT:
        return job.epilogue.map(lambda tensor: as_rows_of_taps(readable_tensor(program, tensor)))
    bias = job.epilogue.bias and readable_input(program, job.epilogue.bias).part()
    in_order = replace(job.epilogue, bias=None).map(lambda rows: readable_input(program, job.picked(rows, order)))
    return replace(in_order, bias=bias and replace(bias, shape=in_order.out.shape))


def add_epilogue_alone(program: Program, job: SparseConvProblem) -> None:
    reduce.add_reduction(program, in_memory_order(_epilogue(program, job)), job.accumulator_type, None)


def _product(program: Program, job: SparseConvProblem, features: Operand, epilogue: Epilogue) -> Iterator[Problem]:
    (taps, places, _), depth = job.layout, _depth(features.positions, features.dtype, job.precision)
    weights = filter_matrix(program, readable_tensor(program, job.b), features.dtype, depth)
    table = replace(job.part_of_links("neighbours"), shape=(taps, places), strides=(4 * places, 4))
    neighbours = Neighbours.of(features, table, job.part_of_links("groups"), job.layout.taps_per_bit, depth)
    with fused_or_reduced(program, epilogue, job.accumulator_type, is_fusable(epilogue, job.accumulator_type)) as own:
        yield Problem(neighbours, weights.transposed, own, job.precision)


def _taps_in_a_row(program: Program, weights: Operand) -> Operand:
    return readable_tensor(program, weights).merged(FIRST_SPATIAL, -2)


def _over_taps(program: Program, job: SparseConvProblem, groups: int) -> Iterator[Problem]:
    """Yields a forward pass's or an input gradient's product for each group of taps, and adds the other launches.

    The groups' sums gather in a workspace. The last product applies the epilogue, if that can add the workspace as `c`.
    """
    features = _features(program, job, job.a, "source_rows")
    if groups == 1:
        yield from _product(program, job, features, _epilogue(program, job))
        return
    weights, given = _taps_in_a_row(program, job.b), job.epilogue
    all_places = replace(job.picked(given.out, "target_rows"), picks=None)
    workspace = Workspace.reserve(program, all_places, job.accumulator_type, 1)
    sums = workspace.partial(0, given.out.positions).out
    rows = replace(sums, shape=sums.shape[-2:], strides=sums.strides[-2:])
    is_fused = given.scalars is Scalars.ONES and not given.c
    for number, (taps, group) in enumerate(split_taps(program, job, groups)):
        own = given if is_fused and number == groups - 1 else Epilogue(rows, scalars=Scalars.ONES)
        group = replace(group, b=weights.sliced(FIRST_SPATIAL, taps), epilogue=replace(own, c=rows if number else None))
        yield from _product(program, group, features, _epilogue(program, group))
    if not is_fused:
        reduce.add_reduction(program, _epilogue(program, job, "target_rows"), job.accumulator_type, workspace)


def _weight_gradient(program: Program, job: SparseConvProblem, slices: int) -> Iterator[Problem]:
    """Yields the one product of a weight gradient, whose batch is the taps, and adds the launches around it."""

    def by_tap(matrix: Operand) -> Operand:
        *_, line, position = matrix.strides
        return replace(matrix, shape=(1, taps, outputs, inputs), strides=(0, inputs * position, line, position))

    (taps, outputs, inputs, _), lists = job.sizes, listed_pairs(program, job, slices)
    a = Paired.of(_features(program, job, job.a, "target_rows"), outputs, lists.targets, lists.counts)
    b = Paired.of(_features(program, job, job.b, "source_rows"), inputs, lists.sources, lists.counts)

    epilogue = _epilogue(program, job)
    has_folds = any(x.folds for x in (epilogue.out, *epilogue.terms.values()))
    is_fused = not has_folds and is_fusable(epilogue, job.accumulator_type)
    with fused_or_reduced(program, epilogue, job.accumulator_type, is_fused) as own:
        yield Problem(a, b.transposed, own.map(by_tap), job.precision)


def _products(program: Program, job: SparseConvProblem, splits: int) -> Iterator[Problem]:
    return (_weight_gradient if job.role is Role.GRAD_WEIGHT else _over_taps)(program, job, splits)


class _SparsePlanner(ProductPlanner):
    """It chooses for the next power of two of rows, so other counts need no new kernel."""

    def __init__(self, job: SparseConvProblem, gpu: Gpu) -> None:
        self._job, self._gpu = job, gpu
        places = 1 << (job.layout.targets - 1).bit_length()
        rounded = replace(job, layout=job.layout._replace(targets=places))
        super().__init__(Families(next(_products(Program(gpu), rounded, 1)), gpu), f"sparse {job.role.value} ")

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        self._add_products(program, _products(program, self._job, choice.split_k), choice)
        return program


class _PairPlanner(_SparsePlanner):
    """Plans a weight gradient, whose splits are slices of each tap's pairs."""

    def _slices(self) -> int:
        taps, outputs, inputs, places = self.sizes
        tiles = taps * math.prod(map(ceil_div, (outputs, inputs), _LARGEST_TILE))
        room = LARGEST_WORKSPACE // (math.prod(self.sizes[:3]) * self._job.accumulator_type.size)
        most = min(room, places // (LONGEST_STEP * _FEWEST_STEPS_PER_SLICE))
        return max(1, min(most, round(_SLICES_PER_SM * self._gpu.sm_count / tiles)))

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        choices = super().ranked(tile, split_k or self._slices())
        return ((choice, _TYPICAL_SHARE_OF_TAPS * time) for choice, time in choices)

    def variants(self, choice: Choice) -> list[Choice]:
        return neighbouring_splits(self, choice)


class _TapPlanner(_SparsePlanner):
    """Plans a forward pass or an input gradient, whose splits are groups of taps."""

    def _groups(self, wanted: int) -> int:
        has_gaps = wanted > 1 and _taps_in_a_row(Program(self._gpu), self._job.b).folds
        return 1 if has_gaps else min(wanted, self._job.layout.taps, MOST_SETS)

    def _microseconds(self, all_taps: float, groups: int, sizes: Sizes) -> float:
        """The time in so many groups, given that of a product which skips no tap."""
        moved = 2 * (groups - 1) * sizes.m * sizes.n * self._job.accumulator_type.size
        sorting = (groups > 1) * (_SORT_MICROSECONDS + _SORT_MICROSECONDS_PER_ROW * groups * sizes.m)
        share = _TYPICAL_SHARE_OF_TAPS * _WORK_BY_GROUPS[groups]
        return share * all_taps + sorting + 1e6 * moved / (_WORKSPACE_SHARE_OF_BANDWIDTH * self._gpu.bytes_per_second)

    def _ranked(self, tile: str | None, groups: int) -> Iterator[tuple[Choice, float]]:
        for choice, time in super().ranked(tile):
            yield choice._replace(split_k=groups), self._microseconds(time, groups, self.sizes)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        # With a stride most rows have one of a few masks already, as they do with few taps.
        taps, targets, sources = self._job.layout
        wanted = [split_k] if split_k else (1, 2, 3) if targets == sources and taps >= _FEWEST_TAPS_TO_SPLIT else [1]
        by_groups = (self._ranked(tile, groups) for groups in sorted(set(map(self._groups, wanted))))
        return heapq.merge(*by_groups, key=operator.itemgetter(1))

    def checked(self, choice: Choice) -> Choice:
        return super().checked(choice._replace(split_k=1))._replace(split_k=self._groups(choice.split_k))

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        times = super().estimate([choice._replace(split_k=1) for choice in choices], sizes)
        return np.array(
            [self._microseconds(time, own.split_k, sizes) for own, time in zip(choices, times, strict=True)]
        )

    def _add_products(self, program: Program, products: Iterable[Problem], choice: Choice) -> None:
        super()._add_products(program, products, choice._replace(split_k=1))


def sparse_planner(job: SparseConvProblem, gpu: Gpu) -> Planner:
    return (_PairPlanner if job.role is Role.GRAD_WEIGHT else _TapPlanner)(job, gpu)
