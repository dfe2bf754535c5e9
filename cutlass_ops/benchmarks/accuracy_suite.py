"""The `accuracy` suite: the error of float32 products at each precision, beside cuBLAS's."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import gemm
from .measurements import OURS, Measurement
from .peers import GemmComparison
from .shape import Shape
from .workload import WorkloadInputs

SIZES = ((4096, 4096, 4096), (4096, 4096, 128), (1024, 1024, 1024), (256, 256, 256), (256, 256, 65536))
_ALLOWED_ERRORS = {"float32": 1e-5, "fma": 1e-5, "tf32": 2e-3}
"""The largest relative error that counts as right. The first two are well below what a fall back to TF32 gives."""


def _normal(*shape: int) -> Any:
    return torch.randn(shape, device="cuda")


def _uniform(*shape: int) -> Any:
    return torch.rand(shape, device="cuda")


_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "uniform from 0 to 1": _uniform,
    "normal with mean 100": lambda *shape: 100 + _normal(*shape),
    "widely scaled": lambda *shape: _normal(*shape) * 10 ** (8 * _uniform(*shape) - 4),
}


def _rows(title: str, a: Any, b: Any) -> Iterator[Measurement]:
    exact = a.double() @ b.double()
    for dtype, allowed in _ALLOWED_ERRORS.items():
        comparison = GemmComparison(dtype)
        results = {OURS: gemm(a, b, **comparison.keywords), Shape.peer: comparison.peer(a, b)}
        errors = {name: float((result - exact).norm() / exact.norm()) for name, result in results.items()}
        yield Measurement(f"{title}, {comparison.precision}", "relative error", errors, errors[OURS] <= allowed)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    torch.manual_seed(0)
    for m, n, k in SIZES:
        for name, draw in _DISTRIBUTIONS.items():
            yield from _rows(f"{m} x {n} x {k}, {name}", draw(m, k), draw(k, n))
