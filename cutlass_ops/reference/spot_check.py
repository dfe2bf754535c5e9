"""Checks a sample of a result whose operands are too large to bring to the host."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..convolution import Convolution, Role, spatial
from ..problem import Operand, Work
from .epilogue import finish

Reader = Callable[[Operand, np.ndarray], np.ndarray]
"""An operand's elements at the given byte offsets from its slot's address."""

_Index = tuple[Any, ...]
_Sample = tuple[Work, _Index, np.ndarray, np.ndarray]
"""A part of the work, the index of a block of its result, and two matrices whose product belongs there."""

_MOST_PER_SIDE, _MOST_ELEMENTS_READ = 24, 1 << 20
_MOST_PHASES = 4
_SMALLEST_FLOAT8 = 2**-9


def _chosen(extent: int, depth: int, seed: int) -> np.ndarray:
    count = int(np.clip(_MOST_ELEMENTS_READ // max(depth, 1), 2, _MOST_PER_SIDE))
    return np.unique([0, extent - 1, *np.random.default_rng(seed).integers(extent, size=count - 2)])


def _values(read: Reader, operand: Operand, index: _Index) -> np.ndarray:
    """An index of -1 stands for padding. The last matrix or group is taken where the index leaves that open."""
    index = np.broadcast_arrays(*(extent - 1 for extent in operand.shape[: -len(index)]), *index)
    offsets = sum(np.maximum(at, 0) * stride for at, stride in zip(index, operand.strides, strict=True))
    values = read(operand, operand.offset + np.asarray(offsets))
    return np.where(
        np.min(index, axis=0) < 0, 0, values.astype(np.complex128 if operand.dtype.is_complex else np.float64)
    )


def _of_product(problem: Work, read: Reader) -> Iterator[_Sample]:
    _, m, n, k = problem.sizes
    rows, columns, depth = _chosen(m, k, 0)[:, None], _chosen(n, k, 1), np.arange(k)
    yield (
        problem,
        (rows, columns),
        _values(read, problem.a, (rows, depth)),
        _values(read, problem.b, (depth[:, None], columns)),
    )


def _patches(phase: Convolution, read: Reader, image: Operand, pixels: _Index, taps: _Index) -> np.ndarray:
    coordinates = []
    for window, size, output, tap in zip(phase.windows, spatial(image), pixels[1:], taps, strict=False):
        at = output * window.stride + tap * window.dilation - window.padding
        coordinates.append(np.where(at < size, at, -1))
    return _values(read, image, (pixels[0], *coordinates, taps[-1]))


def _of_convolution(convolution: Convolution, read: Reader) -> Iterator[_Sample]:
    for phase in convolution.phases()[:_MOST_PHASES]:
        _, m, n, k = phase.sizes
        rows, columns, depth = _chosen(m, k, 0)[:, None], _chosen(n, k, 1), np.arange(k)
        if phase.role is Role.GRAD_WEIGHT:
            pixels, taps = np.unravel_index(depth, phase.a.shape[1:-1]), np.unravel_index(columns, phase.out.shape[2:])
            index, a = (rows, *taps), _values(read, phase.a, (*pixels, rows))
            b = _patches(phase, read, phase.b, tuple(at[:, None] for at in pixels), taps)
        else:
            pixels, taps = np.unravel_index(rows, phase.out.shape[1:-1]), np.unravel_index(depth, phase.b.shape[2:])
            index, a = (*pixels, columns), _patches(phase, read, phase.a, pixels, taps)
            b = _values(read, phase.b, (columns, *(at[:, None] for at in taps)))
        yield phase, index, a, b.conj() if phase.conjugates_b else b


def _summation_error(work: Work) -> float:
    """As a share of the sum of magnitudes."""
    factor_type = work.factor_types[0]
    is_coarse = factor_type.is_float8 or (work.precision == "tf32" and factor_type.real.name == "float32")
    return 2**-9 if is_coarse else 2**-17


def _is_near(sample: _Sample, read: Reader, scalars: Sequence[complex]) -> bool:
    part, index, a, b = sample
    terms = {name: _values(read, term, index) for name, term in part.epilogue.terms.items()}
    with np.errstate(all="ignore"):
        expected = finish(a @ b, terms, scalars, part.epilogue)
    scale = math.prod((np.abs(term) for name, term in terms.items() if "scale" in name), start=abs(scalars[0]))
    rounding = 2.0 ** (1 - part.out.dtype.digits) * np.abs(expected)
    summation = _summation_error(part) * (scale * (np.abs(a) @ np.abs(b)) + 1)
    summation += _SMALLEST_FLOAT8 * part.out.dtype.is_float8
    return bool(np.all(np.abs(_values(read, part.out, index) - expected) <= rounding + summation))


def agrees(work: Work, read: Reader, scalars: Sequence[complex]) -> bool:
    """Compares the corners, and random rows and columns, of the last matrix or group with float64."""
    samples = _of_convolution(work, read) if isinstance(work, Convolution) else _of_product(work, read)
    return all(_is_near(sample, read, scalars) for sample in samples)
