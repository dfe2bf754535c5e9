"""Rewrites a convolution into products that a family can compute.

Each function adds the launches around the products that it yields. Its caller adds theirs, before it asks for the next.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...kernels.common.primitives import ceil_div, round_up
from ...kernels.gather.im2col import Taps
from ...kernels.program import Program
from ...kernels.transform.convert import embedded
from ...kernels.transform.reduce import Workspace, add_reduction
from ...kernels.transform.tensors import channels_last_copy, with_pitch
from ...problems.arrays import Operand, dense_strides
from ...problems.convolution import FIRST_SPATIAL, Convolution, Role, as_rows_of_pixels, as_rows_of_taps, spatial
from ...problems.dtypes import DType, bfloat16
from ...problems.jobs import Problem
from ..rewriting import fused_or_reduced, interleaved, is_fusable, kernel_types
from .images import Reading
from .preparation import epilogue_of_matrices, images_at_once, phases_side_by_side, readable

MOST_PIXELS = 1 << 29
"""The most pixels in one product. Kernels count in 31 bits, and BF16x3 takes three positions of K for a pixel."""


def products(program: Program, convolution: Convolution) -> Iterator[Problem]:
    convolution = readable(program, convolution)
    rewrite = _weight_gradient if convolution.role is Role.GRAD_WEIGHT else _over_taps
    return rewrite(program, convolution)


def filter_matrix(program: Program, weights: Operand, dtype: DType, depth: int, conjugate: bool = False) -> Operand:
    """A filter as real matrices [1, group, output channel, k]."""
    matrix, taps = as_rows_of_taps(weights), Taps.of(weights, depth)
    if weights.dtype is not dtype or weights.positions != depth or matrix.folds:
        # A family may read 16-bit taps where they lie. If not, it copies them itself.
        matrix = taps if weights.dtype is dtype and dtype.size == 2 else taps.copied(program, dtype)
    return embedded(program, matrix, dtype, conjugate) if dtype.is_complex else matrix


def _over_taps(program: Program, convolution: Convolution) -> Iterator[Problem]:
    """Yields each phase's product: the image's im2col matrix times the filter."""
    image_type, filter_type = kernel_types(convolution, program.gpu)
    reading = Reading.of(convolution.a, image_type, convolution, program.gpu)
    for batch in convolution.batches(images_at_once(convolution, MOST_PIXELS)):
        with program.scratch_scope():
            image = reading.prepared(program, batch.a)
            for index, phase in enumerate(phases_side_by_side(program, batch)):
                with program.independent(index == 0 and image is not batch.a):
                    weights = filter_matrix(program, phase.b, filter_type, reading.depth, phase.conjugates_b)
                im2col = reading.im2col(image, spatial(phase.out), spatial(phase.b), phase.windows)
                yield from _finished(program, phase, im2col, weights.transposed)


def _finished(program: Program, phase: Convolution, a: Operand, b: Operand) -> Iterator[Problem]:
    epilogue, accumulator_type = epilogue_of_matrices(phase), phase.accumulator_type
    with fused_or_reduced(program, epilogue, accumulator_type, is_fusable(epilogue, accumulator_type)) as own:
        yield Problem(a, b, own.map(interleaved) if accumulator_type.is_complex else own, phase.precision)


def _gradient_matrix(program: Program, gradient: Operand, dtype: DType) -> Operand:
    """An output's gradient as matrices [1, group, output channel, pixel]."""
    channels = gradient.positions
    if gradient.dtype is not dtype or as_rows_of_pixels(gradient).folds:
        depth, reason = round_up(channels, 16 // dtype.size), f"its pixels must lie evenly, as {dtype}"
        gradient = channels_last_copy(program, gradient, dtype, depth, reason).cut(-1, 0, channels)
    return as_rows_of_pixels(gradient).transposed


def _complex_operands(program: Program, gradient: Operand, image: Operand) -> Iterator[tuple[Operand, Operand]]:
    """Yields the real operands of a complex weight gradient.

    The gradient's real parts meet the image's conjugate, and its imaginary parts i times that.
    """
    both, real = embedded(program, as_rows_of_pixels(image), image.dtype), image.dtype.real
    _, group_stride, pitch, _ = both.strides
    for part in range(2):
        alignment = math.gcd(gradient.alignment, part * real.size)
        parts = replace(gradient, dtype=real, offset=gradient.offset + part * real.size, alignment=alignment)
        lines = replace(both, dtype=image.dtype, offset=both.offset + part * pitch)
        yield parts, with_pitch(lines, image.shape, group_stride, 2 * pitch)


def _weight_gradient(program: Program, convolution: Convolution) -> Iterator[Problem]:
    """Yields a weight gradient's products: the gradient's transpose times the image's im2col matrix."""
    dtype, accumulator_type = kernel_types(convolution, program.gpu)[0], convolution.accumulator_type
    dtype = bfloat16 if dtype.is_float8 else dtype  # tensor cores cannot transpose 8-bit types
    reading, out = Reading.of(convolution.b, dtype, convolution, program.gpu), convolution.out
    epilogue, count = epilogue_of_matrices(convolution), images_at_once(convolution, MOST_PIXELS)
    slices = ceil_div(convolution.a.shape[1], count) * (1 + dtype.is_complex)

    padded, workspace = (*out.shape[:-1], reading.depth), None
    positions = math.prod(padded[FIRST_SPATIAL:])
    if slices > 1 or padded != out.shape or not is_fusable(epilogue, accumulator_type):
        workspace = Workspace.reserve(
            program, replace(epilogue.out, shape=(*epilogue.out.shape[:-1], positions)), accumulator_type, slices
        )
    targets = iter([workspace.partial(index, positions) for index in range(slices)] if workspace else [epilogue])

    for batch in convolution.batches(count):
        with program.scratch_scope():
            image = reading.prepared(program, batch.b)
            with program.independent(image is not batch.b):
                operands = [(_gradient_matrix(program, batch.a, dtype), image)]
            for gradient, image in _complex_operands(program, *operands[0]) if dtype.is_complex else operands:
                im2col, target = reading.im2col(image, spatial(batch.a), spatial(out), batch.windows), next(targets)
                yield Problem(
                    gradient, im2col, target.map(interleaved) if dtype.is_complex else target, batch.precision
                )
    if workspace:
        strides = (*workspace.first.strides[1:3], *dense_strides(padded[FIRST_SPATIAL:], accumulator_type.size))
        without_padding = as_rows_of_taps(replace(workspace.first, shape=out.shape, strides=strides))
        add_reduction(program, epilogue, accumulator_type, replace(workspace, first=without_padding))
