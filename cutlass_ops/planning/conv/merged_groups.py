"""Computes the weight gradient of several small groups as that of one, and keeps the blocks on its diagonal.

The other passes cannot merge groups: their filter would need zeros, which turn an infinite pixel into NaN next door.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.program import Program
from ...kernels.transform.reduce import Workspace, add_reduction
from ...kernels.transform.repack import reserve_copy
from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role
from ...problems.epilogue import Epilogue, Scalars
from .preparation import readable

_MOST_CHANNELS = 64
"""Of a merged group. They fill the rows of the smallest tile."""


def _merged_count(job: Convolution) -> int:
    most = _MOST_CHANNELS // max(job.a.positions, job.b.positions)
    return max((count for count in range(2, most + 1) if job.groups % count == 0), default=1)


def may_gain(job: Convolution) -> bool:
    if job.role is not Role.GRAD_WEIGHT or job.accumulator_type.is_complex or _merged_count(job) == 1:
        return False
    are_adjacent = all(own.strides[0] == own.positions * own.strides[-1] for own in (job.a, job.b))
    return are_adjacent and min(job.a.positions, job.b.positions) > 1


def _merged(image: Operand, count: int) -> Operand:
    (groups, *shape, channels), (group_stride, *strides) = image.shape, image.strides
    group_stride *= count * (groups > count)
    return replace(image, shape=(groups // count, *shape, count * channels), strides=(group_stride, *strides))


def _as_matrices(weights: Operand, count: int, outer_stride: int) -> Operand:
    """A filter as [merged group, group in it, output channel, tap x input channel]."""
    groups, *shape = weights.shape
    shape, strides = [groups // count, count, *shape], (outer_stride * (groups > count), *weights.strides)
    return replace(weights, shape=tuple(shape), strides=strides).merged(FIRST_SPATIAL + 1, -1)


def layers(convolution: Convolution, program: Program) -> Iterator[Convolution]:
    job, count = readable(program, convolution), _merged_count(convolution)
    (groups, outputs, *taps, inputs), dtype = job.out.shape, job.accumulator_type
    whole = reserve_copy(program, "workspace", dtype, (groups // count, count * outputs, *taps, count * inputs))
    yield replace(job, a=_merged(job.a, count), b=_merged(job.b, count), epilogue=Epilogue(whole, scalars=Scalars.ONES))

    step = outputs * whole.strides[1] + inputs * dtype.size
    diagonal = _as_matrices(
        replace(whole, shape=job.out.shape, strides=(step, *whole.strides[1:])), count, whole.strides[0]
    )
    epilogue = job.epilogue.map(lambda own: _as_matrices(own, count, count * own.strides[0]))
    add_reduction(program, epilogue, dtype, Workspace(diagonal, 1, 0))
