"""Views a patch embedding as a layer whose channels are a row of a patch, which it can then read in place."""

from collections.abc import Callable
from dataclasses import replace

from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role, Window, spatial
from .preparation import image_and_response

_FEWEST_ROW_BYTES, _MOST_PIXEL_BYTES, _MOST_AXES = 8, 32, 3


def in_rows(tensor: Operand, count: int, taps: int) -> Operand:
    """With its last spatial axis as two: so many rows, of so many taps."""
    (*shape, _, channels), (*strides, pitch, stride) = tensor.shape, tensor.strides
    return replace(
        tensor, shape=(*shape, count, taps, channels), strides=(*strides, taps * pitch * (count > 1), pitch, stride)
    )


def _channels_in_rows(tensor: Operand) -> Operand:
    return tensor.merged(len(tensor.shape) - 2, -1)


def _channels_as_axis(tensor: Operand) -> Operand:
    return tensor.with_axes([0, 1, -1, *range(FIRST_SPATIAL, len(tensor.shape) - 1)])


def _with_idle_axis(tensor: Operand) -> Operand:
    shape, strides = tensor.shape, tensor.strides
    return replace(tensor, shape=(*shape[:2], 1, *shape[2:]), strides=(*strides[:2], 0, *strides[2:]))


def sampled(job: Convolution) -> Convolution | None:
    """A strided layer of one tap, on only the pixels that it reads. None unless its image has to be copied."""
    of_filter = job.role is Role.GRAD_WEIGHT
    image, response = image_and_response(job)
    is_strided = any(own.stride > 1 for own in job.windows) and not any(own.padding for own in job.windows)
    if job.role is Role.GRAD_INPUT or job.has_thin_groups or image.has_contiguous_lines or not is_strided:
        return None
    if max(spatial(job.weights)) > 1:
        return None
    for axis, (window, count) in enumerate(zip(job.windows, spatial(response), strict=True), FIRST_SPATIAL):
        image = image.sliced(axis, range(0, image.shape[axis], window.stride)[:count])
    job = replace(job, windows=(Window(),) * len(job.windows))
    return replace(job, b=image) if of_filter else replace(job, a=image)


def as_rows(convolution: Convolution) -> Convolution | None:
    """None unless the windows of the last axis lie side by side, and the image has few channels or has them first."""
    job, of_filter = convolution.without_flip(), convolution.role is Role.GRAD_WEIGHT
    image, response = image_and_response(job)
    taps, count, size = spatial(job.weights)[-1], spatial(response)[-1], image.dtype.size
    are_adjacent = taps > 1 and job.windows[-1] == Window(taps) and count * taps <= spatial(image)[-1]
    if job.role is Role.GRAD_INPUT or job.has_thin_groups or not are_adjacent:
        return None
    windows = (*job.windows[:-1], Window())
    view: Callable[[Operand], Operand]
    if image.has_contiguous_lines and image.positions * size <= _MOST_PIXEL_BYTES:
        view, of_response = _channels_in_rows, lambda own: own
    elif image.strides[-2] == size and len(windows) < _MOST_AXES:
        view, of_response, windows = _channels_as_axis, _with_idle_axis, (Window(), *windows)
    else:
        return None

    def of_weights(weights: Operand) -> Operand:
        return view(in_rows(weights, 1, taps))

    image = view(in_rows(image, count, taps))
    if of_filter:
        job = replace(job, a=of_response(job.a), b=image, epilogue=job.epilogue.map(of_weights), windows=windows)
    else:
        job = replace(job, a=image, b=of_weights(job.b), epilogue=job.epilogue.map(of_response), windows=windows)
    has_gaps = any(own.folds for own in (*job.inputs, job.out))
    return None if has_gaps or image.positions * size < _FEWEST_ROW_BYTES else job
