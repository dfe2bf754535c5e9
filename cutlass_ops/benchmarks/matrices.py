"""Pairs of square matrices with different kinds of data, and the exact error of their product."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch

Draw = Callable[[], Any]
"""Gives a new matrix of normal numbers."""


def _powers(like: Any, decades: float) -> Any:
    return torch.logspace(0, -decades, len(like), dtype=like.real.dtype, device=like.device)


def _graded(normal: Draw, along_k: bool) -> tuple[Any, Any]:
    a, b = normal(), normal()
    grades = _powers(a, 12)
    return (a * grades, b / grades[:, None]) if along_k else (a * grades[:, None], b * grades)


def _cancelling(normal: Draw) -> tuple[Any, Any]:
    a, b = normal(), normal()
    half = len(a) // 2
    a[:, half : 2 * half], b[half : 2 * half] = a[:, :half], 1e-6 * b[half : 2 * half] - b[:half]
    return a, b


def _with_its_inverse(normal: Draw) -> tuple[Any, Any]:
    left, right = (torch.linalg.qr(normal())[0] for _ in range(2))
    values = _powers(left, 1.5 * left.real.itemsize)
    return left * values @ right, right.mH / values @ left.mH


def _gaussian_kernel(normal: Draw) -> tuple[Any, Any]:
    points = 4 * normal()[:, :2].real
    return torch.exp(-(torch.cdist(points, points) ** 2)), normal()


def _with_one(normal: Draw, value: float) -> tuple[Any, Any]:
    a = normal()
    a[len(a) // 3, 5] = value
    return a, normal() / 8


KINDS: dict[str, Callable[[Draw], tuple[Any, Any]]] = {
    "normal": lambda normal: (normal(), normal()),
    "positive": lambda normal: (normal().abs(), normal().abs()),
    "graded rows and columns": lambda normal: _graded(normal, False),
    "graded along k": lambda normal: _graded(normal, True),
    "sparse": lambda normal: (normal() * (normal().real > 2), normal() * (normal().real > 2)),
    "very sparse": lambda normal: (normal() * (normal().real > 3), normal()),
    "cancelling": _cancelling,
    "triangular": lambda normal: (normal().tril(), normal().triu()),
    "ill-conditioned": _with_its_inverse,
    "softmax": lambda normal: (torch.softmax(20 * normal().real, 1), normal()),
    "sharp softmax": lambda normal: (torch.softmax(100 * normal().real, 1), normal()),
    "Gaussian kernel": _gaussian_kernel,
    "one NaN": lambda normal: _with_one(normal, np.nan),
    "one number of 1e37": lambda normal: _with_one(normal, 1e37),
}


def matrices(kind: str, side: int, dtype: Any, device: str) -> list[Any]:
    torch.manual_seed(0)
    pair = KINDS[kind](lambda: torch.randn(side, side, dtype=dtype, device=device))
    return [own.to(dtype).contiguous() for own in pair]


def _as_integers(matrix: np.ndarray) -> tuple[np.ndarray, Fraction]:
    """Python's integers, and the power of two that they count."""
    fractions, exponents = np.frexp(matrix.astype(float))
    lowest = int(exponents.min())
    whole = np.ldexp(fractions, 53).astype(np.int64).astype(object)
    return whole << (exponents - lowest).astype(object), Fraction(2) ** (lowest - 53)


def largest_errors(a: np.ndarray, b: np.ndarray, *results: np.ndarray) -> list[float]:
    """Of each result against the exact product of finite matrices, in units of roundoff times |a| @ |b|.

    Each part of a complex result is measured against its own terms. Subnormal results have a unit of their own.
    """
    if np.iscomplexobj(a):
        a, b = np.hstack([a.real, a.imag]), np.block([[b.real, b.imag], [-b.imag, b.real]])
        results = tuple(np.hstack([own.real, own.imag]) for own in results)
    (rows, row_unit), (columns, column_unit), limits = _as_integers(a), _as_integers(b), np.finfo(a.dtype)
    exact, terms = (own * (row_unit * column_unit) for own in (rows @ columns, abs(rows) @ abs(columns)))
    units = terms.clip(Fraction(float(limits.smallest_normal))) * Fraction(float(limits.epsneg))
    as_fractions = np.vectorize(Fraction, [object])
    return [float((abs(as_fractions(own.astype(float)) - exact) / units).max()) for own in results]


def sampled_errors(a: Any, b: Any, *results: Any, count: int = 32) -> list[float]:
    """`largest_errors` of tensors, in so many evenly spaced rows and columns. Rows that are not finite are left out."""
    rows, columns = (torch.linspace(0, own - 1, count, device=a.device).long() for own in results[0].shape)
    rows = rows[a[rows].isfinite().all(1)]
    return largest_errors(
        *(own.cpu().numpy() for own in (a[rows], b[:, columns], *(r[rows][:, columns] for r in results)))
    )


def float32_errors(a: Any, b: Any, *results: Any) -> list[float]:
    """The same for all results of float32 tensors, against float64. A sample would miss a sum's worst case."""
    rows, limits = a.isfinite().all(1), torch.finfo(torch.float32)
    a, b = a[rows].double(), b.double()
    exact, units = a @ b, (a.abs() @ b.abs()).clamp(min=limits.smallest_normal) * (limits.eps / 2)
    return [float(((own[rows] - exact).abs() / units).max()) for own in results]
