"""The steps that the implicit GEMM and direct convolution planners share."""

import functools
import math
from collections.abc import Iterator

from ...kernels.epilogue.epilogue import in_memory_order
from ...kernels.program import Program
from ...kernels.transform.reduce import add_reduction
from ...kernels.transform.repack import readable_input
from ...problems.arrays import Operand
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role, as_rows_of_pixels, as_rows_of_taps, spatial
from ...problems.epilogue import Epilogue

_MOST_BATCHES = _MOST_PHASES = 1 << 13
"""The most parts that a convolution is cut into, by images and by phases. Each is planned by itself."""


def readable_tensor(program: Program, tensor: Operand) -> Operand:
    """A tensor, or its copy if it overlaps the result or has misaligned elements.

    The longest axes go last, since a copy takes a launch for each index of all but the last four.
    """
    order = sorted(range(len(tensor.shape)), key=lambda axis: tensor.shape[axis] * bool(tensor.strides[axis]))
    return readable_input(program, tensor.with_axes(order)).with_axes(sorted(range(len(order)), key=order.__getitem__))


def readable(program: Program, convolution: Convolution) -> Convolution:
    """The same convolution with no flip, and no input that overlaps the result or has misaligned elements."""
    return convolution.map(functools.partial(readable_tensor, program)).without_flip()


def images_at_once(convolution: Convolution, most_pixels: int) -> int:
    images = convolution.a, convolution.b if convolution.role is Role.GRAD_WEIGHT else convolution.out
    count = max(1, most_pixels // max(math.prod(spatial(image)) for image in images))
    if (batch := convolution.a.shape[1]) > count * _MOST_BATCHES:
        raise ValueError(
            f"the batch has {batch:,} images, and the limit for images of this size is {count * _MOST_BATCHES:,}; "
            "split it into several calls"
        )
    return count


def check_phases(convolution: Convolution) -> None:
    """Raise ValueError if an input gradient has too many phases. They are counted, as listing them takes too long."""
    if convolution.role is not Role.GRAD_INPUT:
        return
    with_taps, without_taps = 1, 0
    for window, size, taps in zip(convolution.windows, spatial(convolution.out), spatial(convolution.b), strict=True):
        reached = min(size, taps, window.stride // math.gcd(window.stride, window.dilation))
        without_taps += with_taps * (min(size, window.stride) - reached)
        with_taps *= reached
    if (count := with_taps + without_taps) > _MOST_PHASES:
        raise ValueError(
            f"stride {tuple(window.stride for window in convolution.windows)} cuts this input gradient or transposed "
            f"convolution into {count:,} phases, and the limit is {_MOST_PHASES:,}; use a smaller stride"
        )


def phases_side_by_side(program: Program, convolution: Convolution) -> Iterator[Convolution]:
    """Yields the phases that have taps, for the caller to add their launches. They write apart, so none waits."""
    for index, phase in enumerate(convolution.phases()):
        with program.independent(index > 0):
            if phase.sizes.k:
                yield phase
            else:
                add_epilogue_alone(program, phase)


def image_and_response(convolution: Convolution) -> tuple[Operand, Operand]:
    """Of a forward pass or a weight gradient. The response is the layer's result, or the gradient of that."""
    if convolution.role is Role.GRAD_WEIGHT:
        return convolution.b, convolution.a
    return convolution.a, convolution.out


def has_pixels_inside(tensor: Operand) -> bool:
    """Whether an image's pixels, or a filter's taps, are neighbours in memory."""
    return tensor.dtype.size in tensor.strides[FIRST_SPATIAL:-1]


def stores_singly(convolution: Convolution) -> bool:
    """Whether the neighbours in a product's result are apart in memory, because it has its channels first."""
    is_strided = convolution.role is Role.GRAD_INPUT and any(own.stride > 1 for own in convolution.windows)
    has_taps_inside = convolution.role is Role.GRAD_WEIGHT and convolution.out.positions > 1
    return (is_strided or has_taps_inside) and has_pixels_inside(convolution.out)


def epilogue_of_matrices(convolution: Convolution) -> Epilogue:
    return convolution.epilogue.map(as_rows_of_taps if convolution.role is Role.GRAD_WEIGHT else as_rows_of_pixels)


def add_epilogue_alone(program: Program, convolution: Convolution) -> None:
    add_reduction(program, in_memory_order(epilogue_of_matrices(convolution)), convolution.accumulator_type, None)


def description(convolution: Convolution) -> str:
    """A convolution's part of a tuning record's kind."""
    strides, dilations, _ = zip(*convolution.windows, strict=True)
    sides = {"taps": spatial(convolution.weights), "stride": strides, "dilation": dilations}
    return " ".join(
        [f"conv {convolution.role.value}", *(f"{name}={'x'.join(map(str, s))}" for name, s in sides.items())]
    )
