"""Checks a sample of a result whose operands are too large to bring to the host."""

from collections.abc import Callable, Sequence

import numpy as np

from ..problem import Operand, Problem
from .epilogue import finish

Reader = Callable[[Operand, np.ndarray], np.ndarray]
"""An operand's elements at the given byte offsets, as float64."""

_MOST_PER_SIDE, _MOST_ELEMENTS_READ = 24, 1 << 20


def _sample(extent: int, count: int, random: np.random.Generator) -> np.ndarray:
    return np.unique([0, extent - 1, *random.integers(extent, size=count - 2)])


def agrees(problem: Problem, read: Reader, scalars: Sequence[float]) -> bool:
    """Compares the corners, and random rows and columns, of the last matrix with float64."""
    _, m, n, k = problem.sizes
    random, count = np.random.default_rng(0), int(np.clip(_MOST_ELEMENTS_READ // k, 2, _MOST_PER_SIDE))
    rows, columns, depth = _sample(m, count, random), _sample(n, count, random), np.arange(k)

    def block(operand: Operand, lines: np.ndarray, positions: np.ndarray) -> np.ndarray:
        last = sum((extent - 1) * stride for extent, stride in zip(operand.shape[:-2], operand.strides, strict=False))
        return read(operand, last + lines[:, None] * operand.strides[-2] + positions * operand.strides[-1])

    epilogue, (alpha, beta) = problem.epilogue, scalars
    a, b = block(problem.a, rows, depth), block(problem.b, depth, columns)
    c, bias = (block(addend, rows, columns) if addend else None for addend in (epilogue.c, epilogue.bias))
    with np.errstate(all="ignore"):
        expected = finish(a @ b, c, bias, alpha, beta, epilogue.activation)
    rounding = 2.0**-problem.out.dtype.mantissa_bits * np.abs(expected)
    summation = 2**-17 * (abs(alpha) * np.abs(a) @ np.abs(b) + 1)
    return bool(np.all(np.abs(block(problem.out, rows, columns) - expected) <= rounding + summation))
