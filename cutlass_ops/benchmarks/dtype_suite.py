"""The `dtypes` suite: products in every dtype, and on the portable kernel family, beside cuBLAS."""

import contextlib
import os
from collections.abc import Iterator

import torch

from .. import gemm, settings
from .arrays import random
from .gemm_benchmark import benchmark, beside_cublas
from .measurements import OURS, Measurement
from .peers import GemmComparison
from .shape import Shape
from .workload import WorkloadInputs

_CUBE, _CUBE_WITH_COLUMN_B = Shape(4096, 4096, 4096), Shape(4096, 4096, 4096, b_layout="column")
_FLOAT32_SIDES = (256, 320, 384, 448, 512, 576, 640, 704, 768, 1024, 1536, 2048, 4095, 4096, 8192)
_FLOAT32_THIN = (Shape(1, 4096, 4096), Shape(128, 4096, 4096), Shape(4096, 4096, 64), Shape(256, 256, 65536))

CASES = (
    *(("float32", Shape(side, side, side)) for side in _FLOAT32_SIDES),
    *(("float32", shape) for shape in _FLOAT32_THIN),
    *((dtype, _CUBE) for dtype in ("fma", "float64", "complex64", "complex128")),
    ("float64", Shape(512, 512, 512)),
    *((dtype, shape) for dtype in ("tf32", "float8_e4m3fn", "int8") for shape in (_CUBE_WITH_COLUMN_B, _CUBE)),
)
PORTABLE_CASES = (("float16", _CUBE), ("float32", _CUBE))
GRAM_SHAPE = (1000003, 50)


def _gram_matrix() -> Measurement:
    """Times `X.T @ X`, which no `Shape` describes, since both operands are one array."""
    x, comparison = random(*GRAM_SHAPE, dtype=torch.float64), GemmComparison("float64")
    is_right = torch.allclose(gemm(x.T, x), x.T @ x, rtol=1e-7, atol=1e-7)
    ours, peer = beside_cublas(lambda _: gemm(x.T, x), lambda library, _: comparison.peer(x.T, x, None, library), 1)
    return Measurement(f"float64, X.T @ X of {len(x)} x {x.shape[1]}", "us", {OURS: ours, Shape.peer: peer}, is_right)


@contextlib.contextmanager
def _portable_family() -> Iterator[None]:
    before = os.environ.get(settings.FAMILY, "")
    os.environ[settings.FAMILY] = "portable"
    settings.expire_decisions()
    try:
        yield
    finally:
        os.environ[settings.FAMILY] = before  # an empty value counts as unset
        settings.expire_decisions()


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for dtype, shape in CASES:
        yield Measurement.of_shape(benchmark(shape, dtype, None), f"{dtype}, {shape}")
    yield _gram_matrix()
    for dtype, shape in PORTABLE_CASES:
        with _portable_family():
            result = benchmark(shape, dtype, None)
        yield Measurement.of_shape(result, f"{dtype}, portable family, {shape}")
