"""Plans a sparse convolution as one product whose loaders read through its map."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..kernels.arithmetic import STAGE_BYTES
from ..kernels.common.primitives import ceil_div, round_up
from ..kernels.epilogue.epilogue import in_memory_order
from ..kernels.gather.mapped_rows import Neighbours, Paired
from ..kernels.program import Program
from ..kernels.sparse.pairs import LONGEST_STEP, listed_pairs
from ..kernels.transform import bf16x3, reduce
from ..kernels.transform.convert import converted
from ..kernels.transform.reduce import LARGEST_WORKSPACE
from ..kernels.transform.repack import readable_input, with_aligned_elements, with_line_padding
from ..problems.arrays import FULL_ALIGNMENT, Operand
from ..problems.convolution import Role, as_rows_of_taps
from ..problems.dtypes import DType, float32
from ..problems.epilogue import Epilogue
from ..problems.gpu import Gpu
from ..problems.jobs import Problem
from ..problems.sparse_maps import SparseConvProblem
from ..tuning.choice import Choice, neighbouring_splits
from .conv.preparation import readable_tensor
from .conv.products import filter_matrix
from .families import Families, ProductPlanner
from .rewriting import fused_or_reduced, is_fusable

_TYPICAL_SHARE_OF_TAPS = 0.5
"""The share of a filter's taps that a typical tile multiplies."""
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


def _epilogue(program: Program, job: SparseConvProblem) -> Epilogue:
    """A sparse convolution's epilogue, over matrices."""
    if job.role is Role.GRAD_WEIGHT:
        return job.epilogue.map(lambda tensor: as_rows_of_taps(readable_tensor(program, tensor)))
    bias = job.epilogue.bias and readable_input(program, job.epilogue.bias).part()
    in_order = replace(job.epilogue, bias=None).map(lambda rows: readable_input(program, job.picked(rows, "order")))
    return replace(in_order, bias=bias and replace(bias, shape=in_order.out.shape))


def add_epilogue_alone(program: Program, job: SparseConvProblem) -> None:
    reduce.add_reduction(program, in_memory_order(_epilogue(program, job)), job.accumulator_type, None)


def _over_taps(program: Program, job: SparseConvProblem) -> Iterator[Problem]:
    """Yields the one product of a forward pass or an input gradient, and adds the launches around it."""
    features, (taps, places, _) = _features(program, job, job.a, "source_rows"), job.layout
    depth = _depth(features.positions, features.dtype, job.precision)
    weights = filter_matrix(program, readable_tensor(program, job.b), features.dtype, depth)
    table = replace(job.part_of_links("neighbours"), shape=(taps, places), strides=(4 * places, 4))
    neighbours = Neighbours.of(features, table, job.part_of_links("groups"), job.layout.taps_per_bit, depth)

    epilogue = _epilogue(program, job)
    with fused_or_reduced(program, epilogue, job.accumulator_type, is_fusable(epilogue, job.accumulator_type)) as own:
        yield Problem(neighbours, weights.transposed, own, job.precision)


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


def _products(program: Program, job: SparseConvProblem, slices: int) -> Iterator[Problem]:
    return _weight_gradient(program, job, slices) if job.role is Role.GRAD_WEIGHT else _over_taps(program, job)


class SparsePlanner(ProductPlanner):
    """Plans a sparse convolution. It chooses for the next power of two of rows, so other counts need no new kernel."""

    def __init__(self, job: SparseConvProblem, gpu: Gpu) -> None:
        self._job, self._gpu = job, gpu
        places = 1 << (job.layout.targets - 1).bit_length()
        rounded = replace(job, layout=job.layout._replace(targets=places))
        super().__init__(Families(next(_products(Program(gpu), rounded, 1)), gpu), f"sparse {job.role.value} ")

    def _slices(self) -> int:
        taps, outputs, inputs, places = self.sizes
        tiles = taps * math.prod(map(ceil_div, (outputs, inputs), _LARGEST_TILE))
        room = LARGEST_WORKSPACE // (math.prod(self.sizes[:3]) * self._job.accumulator_type.size)
        most = min(room, places // (LONGEST_STEP * _FEWEST_STEPS_PER_SLICE))
        return max(1, min(most, round(_SLICES_PER_SM * self._gpu.sm_count / tiles)))

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        slices = split_k or self._slices() if self._job.role is Role.GRAD_WEIGHT else None
        return ((choice, _TYPICAL_SHARE_OF_TAPS * time) for choice, time in super().ranked(tile, slices))

    def variants(self, choice: Choice) -> list[Choice]:
        return neighbouring_splits(self, choice)

    def build(self, choice: Choice) -> Program:
        program = Program(self._gpu)
        self._add_products(program, _products(program, self._job, choice.split_k), choice)
        return program
