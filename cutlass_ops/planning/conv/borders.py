"""Rewrites a layer whose padding repeats pixels into one without padding, on a padded image in scratch memory."""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.conv.pixelwise import add_padding, add_unpadding
from ...kernels.program import Program
from ...kernels.transform.permute import dense_in_scratch
from ...problems.arrays import Operand
from ...problems.convolution import Convolution, Role
from ...problems.dtypes import DType
from ...problems.epilogue import Epilogue, Scalars
from .preparation import readable


def _padded_like(program: Program, image: Operand, sides: tuple[int, ...], dtype: DType) -> Operand:
    """Scratch memory in which the channels lie inside or outside the pixels, as the image's do."""
    shape, last = (*image.shape[:2], *sides, image.positions), len(image.shape) - 1
    channels, pixels = (
        min(filter(None, map(abs, own)), default=0) for own in (image.strides[::last], image.strides[2:-1])
    )
    order = [1, *range(2, last), 0, last] if channels < pixels else [1, 0, last, *range(2, last)]
    return dense_in_scratch(program, replace(image, shape=shape, dtype=dtype), order)


def without_border(convolution: Convolution, program: Program) -> Iterator[Convolution]:
    job = readable(program, convolution)
    if job.role is Role.GRAD_INPUT:
        padded = _padded_like(program, job.out, job.padded_sides, job.accumulator_type)
        yield replace(job.on_padded_image, epilogue=Epilogue(padded, scalars=Scalars.ONES))
        add_unpadding(program, padded, job.windows, job.border, job.epilogue)
        return
    image = job.a if job.role is Role.FORWARD else job.b
    padded = _padded_like(program, image, job.padded_sides, image.dtype)
    add_padding(program, image, job.windows, job.border, padded)
    program.copies.append(f"{image.name}: its padding is added")
    yield replace(job.on_padded_image, a=padded) if job.role is Role.FORWARD else replace(job.on_padded_image, b=padded)
