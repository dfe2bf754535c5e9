"""Checks a sample of a result whose operands are too large to bring to the host."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..problem import Operand, Problem
from .epilogue import finish

Reader = Callable[[Operand, np.ndarray], np.ndarray]
"""An operand's elements at the given byte offsets."""

_MOST_PER_SIDE, _MOST_ELEMENTS_READ = 24, 1 << 20
_SMALLEST_FLOAT8 = 2**-9


def _sample(extent: int, count: int, random: np.random.Generator) -> np.ndarray:
    return np.unique([0, extent - 1, *random.integers(extent, size=count - 2)])


def _summation_error(problem: Problem) -> float:
    """As a share of the sum of magnitudes."""
    is_coarse = problem.precision == "tf32" or problem.factor_types[0].is_float8
    return 2**-9 if is_coarse else 2**-17


def agrees(problem: Problem, read: Reader, scalars: Sequence[complex]) -> bool:
    """Compares the corners, and random rows and columns, of the last matrix with float64."""
    _, m, n, k = problem.sizes
    random, count = np.random.default_rng(0), int(np.clip(_MOST_ELEMENTS_READ // k, 2, _MOST_PER_SIDE))
    rows, columns, depth = _sample(m, count, random), _sample(n, count, random), np.arange(k)

    def block(operand: Operand, lines: np.ndarray, positions: np.ndarray) -> np.ndarray:
        last = sum((extent - 1) * stride for extent, stride in zip(operand.shape[:-2], operand.strides, strict=False))
        values = read(operand, last + lines[:, None] * operand.strides[-2] + positions * operand.strides[-1])
        return values.astype(np.complex128 if operand.dtype.is_complex else np.float64)

    a, b = block(problem.a, rows, depth), block(problem.b, depth, columns)
    terms = {name: block(term, rows, columns) for name, term in problem.epilogue.terms.items()}
    with np.errstate(all="ignore"):
        expected = finish(a @ b, terms, scalars, problem.epilogue)
    scale = math.prod((np.abs(term) for name, term in terms.items() if "scale" in name), start=abs(scalars[0]))
    rounding = 2.0 ** (1 - problem.out.dtype.digits) * np.abs(expected)
    summation = _summation_error(problem) * (scale * (np.abs(a) @ np.abs(b)) + 1)
    summation += _SMALLEST_FLOAT8 * problem.out.dtype.is_float8
    return bool(np.all(np.abs(block(problem.out, rows, columns) - expected) <= rounding + summation))
