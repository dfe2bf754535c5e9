"""The `transfers` suite: float32 products from numpy to numpy, beside CuPy's upload, product and download."""

import time
from collections.abc import Iterator

import numpy as np

from .. import gemm
from .arrays import installed_cupy
from .measurements import OURS, Measurement
from .timing import Candidate, wall_microseconds
from .workload import WorkloadInputs

SIDES = (256, 1024, 2048, 4096, 8192)
_CHECKED_ROWS = 16


def _round_trip(side: int) -> Measurement:
    random = np.random.default_rng(0)
    a, b = (random.random((side, side), np.float32) for _ in range(2))
    candidates: dict[str, Candidate] = {OURS: lambda _: gemm(a, b)}
    if cupy := installed_cupy():
        candidates["CuPy"] = lambda _: cupy.asnumpy(cupy.asarray(a) @ cupy.asarray(b))
    rows = random.integers(side, size=_CHECKED_ROWS)
    is_right = np.allclose(gemm(a, b)[rows], a[rows].astype(np.float64) @ b, rtol=1e-4, atol=0)
    time.sleep(0.2)  # the threads of numpy's BLAS spin for a while after the check
    times = {name: microseconds / 1e3 for name, microseconds in wall_microseconds(candidates, calls=1).items()}
    return Measurement(f"{side} x {side} x {side}", "ms", times, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    return map(_round_trip, SIDES)
