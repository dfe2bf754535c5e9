"""Guesses the layers that follow one in a network, so that their kernels can compile beside its own."""

from collections.abc import Iterator
from dataclasses import replace

from ...problems import pointwise
from ...problems.arrays import dense_strides
from ...problems.convolution import Border, Convolution, Role, Window
from ...problems.jobs import Job

_USUAL_TAPS = 1, 3


def likely_successors(job: Job) -> Iterator[Job]:
    """Layers that keep the shape of a forward layer's result, with its epilogue, dtypes and memory order."""
    if not isinstance(job, Convolution) or job.role is not Role.FORWARD:
        return
    if job.groups > 1 or job.border is not Border.CONSTANT or job.out.dtype is not job.a.dtype:
        return
    axes, channels = len(job.windows), job.out.positions
    image = replace(job.out, name=job.a.name, slot=job.a.slot)
    order = None if image.has_contiguous_lines else [0, 1, axes + 2, *range(2, axes + 2)]
    for taps in _USUAL_TAPS:
        shape = (1, channels, *[taps] * axes, channels)
        strides = (s * (n > 1) for n, s in zip(shape, dense_strides(shape, job.b.dtype.size, order), strict=True))
        weights = replace(job.b, shape=shape, strides=tuple(strides))
        layer = replace(job, a=image, b=weights, windows=(Window(padding=taps // 2),) * axes, flips=False)
        yield pointwise.as_product(layer) or layer
