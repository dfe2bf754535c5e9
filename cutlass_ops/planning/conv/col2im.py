"""Rewrites a transposed convolution into one plain product of pixels by taps, whose columns are then summed.

That takes two launches whatever the stride, and reads the image once however few channels the result has.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from ...kernels.common.primitives import ceil_div
from ...kernels.conv.pixelwise import add_col2im, vectors_per_thread
from ...kernels.program import Program
from ...kernels.transform.permute import copy_into, dense_in_scratch
from ...kernels.transform.reduce import LARGEST_WORKSPACE
from ...kernels.transform.repack import reserve_copy
from ...problems import batching
from ...problems.arrays import Operand, dense_strides
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role, Window, reversed_taps, spatial
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.gpu import Gpu
from ...problems.jobs import Problem
from ..planner import copy_microseconds
from .patches import in_rows
from .preparation import has_pixels_inside, readable_tensor

Shape = tuple[int, ...]
Windows = tuple[Window, ...]

_MOST_PHASES, _MOST_CHANNELS = 4, 4
"""Up to so many phases are always better launched one by one, unless the result has only so many channels."""
_MOST_JOINED_PIXELS = 8
_CYCLES_PER_LOAD, _CYCLES_PER_THREAD = 0.15, 2.5
"""Of an SM, as measured on an H200."""


def _as_transposed(job: Convolution) -> Convolution:
    if job.role is Role.GRAD_INPUT:
        return job
    windows = tuple(
        Window(padding=taps - 1 - own.padding) for taps, own in zip(spatial(job.b), job.windows, strict=True)
    )
    return replace(job, b=job.b.swapped(1, -1), role=Role.GRAD_INPUT, windows=windows, flips=not job.flips)


def _bytes_per_image(job: Convolution) -> int:
    return job.groups * math.prod((*spatial(job.a), *spatial(job.b), job.out.positions)) * job.accumulator_type.size


def phase_count(job: Convolution) -> int:
    sides = zip(job.windows, spatial(job.out), strict=True)
    return math.prod(min(own.stride, size) for own, size in sides) if job.role is Role.GRAD_INPUT else 1


def is_narrow(job: Convolution) -> bool:
    return job.groups == 1 and job.out.positions <= _MOST_CHANNELS < job.a.positions


def may_gain(job: Convolution) -> bool:
    if job.role is Role.GRAD_WEIGHT or any(own.dilation > 1 for own in job.windows):
        return False
    if job.role is Role.FORWARD and any(own.stride > 1 for own in job.windows):
        return False
    is_plain = not job.a.merged(FIRST_SPATIAL, -2).folds and _bytes_per_image(job) <= LARGEST_WORKSPACE
    return is_plain and (is_narrow(job) or phase_count(job) > _MOST_PHASES)


def batch_count(job: Convolution) -> int:
    return ceil_div(job.a.shape[1], LARGEST_WORKSPACE // _bytes_per_image(job))


def pixelwise_microseconds(job: Convolution, bytes_per_image: int, dtype: DType, launches: int, gpu: Gpu) -> float:
    """The time to make a result from columns of this size and dtype."""
    columns = job.a.shape[1] * bytes_per_image
    memory = copy_microseconds(launches, columns + job.out.distinct_bytes, gpu)
    neighbours = [job.windows[-1].stride, job.windows[-1].padding, spatial(job.out)[-1]]
    width = math.gcd(16 // dtype.size, *(neighbours if has_pixels_inside(job.out) else [job.out.positions]))
    vectors = vectors_per_thread(job.groups * job.out.positions, width * job.out.dtype.size, has_pixels_inside(job.out))
    cycles = (columns / dtype.size * _CYCLES_PER_LOAD + math.prod(job.out.shape) * _CYCLES_PER_THREAD / vectors) / width
    return max(memory, 1e6 * cycles / (gpu.sm_count * gpu.clock_hz))


def summing_microseconds(job: Convolution, gpu: Gpu) -> float:
    return pixelwise_microseconds(job, _bytes_per_image(job), job.accumulator_type, batch_count(job), gpu)


def _filter_matrix(program: Program, weights: Operand) -> tuple[Operand, list[int]]:
    """A filter as matrices [group, 1, k, column], and the order of its taps and channels in a row, outermost first."""
    order = sorted(range(FIRST_SPATIAL, len(weights.shape)), key=lambda axis: -abs(weights.strides[axis]))
    weights = weights.with_axes([0, 1, *order])
    if weights.merged(FIRST_SPATIAL, -1).folds:
        weights = copy_into(
            program, weights, dense_in_scratch(program, weights), "its taps and channels must lie evenly"
        )
    return weights.merged(FIRST_SPATIAL, -1).part().swapped(0, 1), [axis - FIRST_SPATIAL for axis in order]


def _with_wider_pixels(columns: Operand, windows: Windows, target: Epilogue) -> tuple[Operand, Windows, Epilogue]:
    """With neighbouring pixels as one, if that lets an odd number of channels move in vectors."""
    (*others, window), side, taps = windows, spatial(target.out)[-1], columns.shape[-2]
    count = math.gcd(_MOST_JOINED_PIXELS, window.stride, window.padding, side, taps)

    def wider(tensor: Operand) -> Operand:
        return in_rows(tensor, tensor.shape[-2] // count, count).merged(len(tensor.shape) - 1, -1)

    source, result = wider(columns), target.map(wider)
    has_gaps = any(own.folds for own in (source, result.out, *result.inputs))
    if has_gaps or target.out.shape[0] > 1 or target.out.positions % _MOST_JOINED_PIXELS == 0:
        return columns, windows, target
    return source, (*others, Window(window.stride // count, 1, window.padding // count)), result


def add_sum(program: Program, job: Convolution, rows: Operand, sides: Shape, taps: Shape, order: list[int]) -> None:
    """Sums rows [group, batch, window, column] into the result. `order` is that of a row's taps and channels."""
    columns = (*taps, job.out.positions)
    shape = (*job.out.shape[:2], *sides, *columns)
    inner = (*dense_strides(sides, rows.strides[2]), *dense_strides(columns, rows.dtype.size, order))
    strides = (s * (n > 1) for n, s in zip(shape, (*rows.strides[:2], *inner), strict=True))
    source = replace(rows, shape=shape, strides=tuple(strides))
    source = reversed_taps(source, len(taps)) if job.flips else source
    add_col2im(program, *_with_wider_pixels(source, job.windows, job.epilogue))


def products(convolution: Convolution, program: Program) -> Iterator[Problem]:
    whole = _as_transposed(convolution.map(functools.partial(readable_tensor, program)))
    weights, order = _filter_matrix(program, replace(whole.b, is_conjugated=whole.conjugates_b))
    for job in whole.batches(ceil_div(whole.a.shape[1], batch_count(convolution))):
        with program.scratch_scope():
            pixels = job.a.merged(FIRST_SPATIAL, -2)
            rows = reserve_copy(program, "workspace", job.accumulator_type, (*pixels.shape[:-1], weights.positions))
            b = replace(weights, shape=(*pixels.shape[:2], *weights.shape[2:]))
            out = replace(rows, strides=tuple(s * (n > 1) for n, s in zip(rows.shape, rows.strides, strict=True)))
            yield batching.simplify(Problem(pixels, b, Epilogue(out, scalars=Scalars.ONES), job.precision))
            add_sum(program, job, rows, spatial(job.a), spatial(job.b), order)
