"""Rewrites a transposed convolution into a sub-pixel one: a forward layer with channels for all phases, and a shuffle.

Unlike separate phases, it has one wide product and stores no scattered pixels.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...kernels.common.primitives import ceil_div
from ...kernels.program import Program
from ...kernels.transform.permute import copy_into
from ...kernels.transform.reduce import LARGEST_WORKSPACE
from ...kernels.transform.repack import reserve_copy
from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role, Window, reversed_taps, spatial
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from ...problems.gpu import Gpu
from . import col2im
from .preparation import has_pixels_inside, readable


def _sides(job: Convolution) -> tuple[int, ...]:
    """How many strides of the padded result hold some of its pixels."""
    axes = zip(spatial(job.out), job.windows, strict=True)
    return tuple(ceil_div(size + own.padding % own.stride, own.stride) for size, own in axes)


def _column_type(job: Convolution) -> DType:
    """The sums are complete before the shuffle, so they can be rounded unless an epilogue follows."""
    is_bare = job.epilogue == Epilogue(job.out, scalars=Scalars.ONES)
    return job.out.dtype if is_bare and job.out.dtype is job.a.dtype and job.a.dtype.size == 2 else job.accumulator_type


def _bytes_per_image(job: Convolution) -> int:
    padded = (count * own.stride for count, own in zip(_sides(job), job.windows, strict=True))
    return job.groups * math.prod(padded) * job.out.positions * _column_type(job).size


def may_gain(job: Convolution) -> bool:
    """Every phase must have as many taps, since a zero in place of one would turn an infinite pixel into NaN."""
    if (
        col2im.phase_count(job) == 1
        or job.has_thin_groups
        or col2im.is_narrow(job)
        or _bytes_per_image(job) > LARGEST_WORKSPACE
    ):
        return False
    return all(
        own.dilation == 1 and taps % own.stride == 0 for taps, own in zip(spatial(job.b), job.windows, strict=True)
    )


def batch_count(job: Convolution) -> int:
    return ceil_div(job.a.shape[1], LARGEST_WORKSPACE // _bytes_per_image(job))


def shuffling_microseconds(job: Convolution, gpu: Gpu) -> float:
    return col2im.pixelwise_microseconds(job, _bytes_per_image(job), _column_type(job), batch_count(job), gpu)


def _filter(program: Program, job: Convolution, order: list[int]) -> Operand:
    """The forward layer's filter, whose outputs are the phases and the channels in this order."""
    (groups, inputs, *_, channels), count = job.b.shape, len(job.windows)
    group_stride, input_stride, *pitches, channel_stride = job.b.strides
    phases = [own.stride for own in job.windows]
    taps = [total // own for total, own in zip(spatial(job.b), phases, strict=True)]
    columns = list(zip((*phases, channels), (*pitches, channel_stride), strict=True))
    steps = [(own, phase * pitch) for own, phase, pitch in zip(taps, phases, pitches, strict=True)]
    shape, strides = zip(
        (groups, group_stride), *(columns[axis] for axis in order), *steps, (inputs, input_stride), strict=True
    )
    source = reversed_taps(replace(job.b, shape=shape, strides=strides), count)
    copy = reserve_copy(program, job.b.name, job.b.dtype, shape)
    return copy_into(program, source, copy, "its phases become channels").merged(1, -2 - count)


def layers(convolution: Convolution, program: Program) -> Iterator[Convolution]:
    whole, count = readable(program, convolution), len(convolution.windows)
    order = [count, *range(count)] if has_pixels_inside(whole.out) else list(range(count + 1))
    weights, sides = _filter(program, whole, order), _sides(whole)
    windows = tuple(
        Window(padding=taps - 1 - own.padding // own.stride)
        for taps, own in zip(spatial(weights), whole.windows, strict=True)
    )
    shuffle = replace(whole, windows=tuple(own._replace(padding=own.padding % own.stride) for own in whole.windows))
    for job in shuffle.batches(ceil_div(whole.a.shape[1], batch_count(convolution))):
        with program.scratch_scope():
            out = reserve_copy(
                program, "workspace", _column_type(convolution), (*job.a.shape[:2], *sides, weights.shape[1])
            )
            epilogue = Epilogue(out, scalars=Scalars.ONES)
            yield replace(job, b=weights, epilogue=epilogue, role=Role.FORWARD, windows=windows)
            phases = tuple(own.stride for own in job.windows)
            col2im.add_sum(program, job, out.merged(FIRST_SPATIAL, -2), sides, phases, order)
