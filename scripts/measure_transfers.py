"""Times float32 products from numpy to numpy, beside CuPy's round trip. Needs a GPU and CuPy."""

import statistics
import time
from collections.abc import Callable

import cupy as cp
import numpy as np

import cutlass_ops as co

_ROUNDS = 7


def milliseconds(run: Callable[[], np.ndarray]) -> float:
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


def measure(side: int) -> None:
    random = np.random.default_rng(0)
    a, b = (random.random((side, side), np.float32) for _ in range(2))
    candidates = lambda: co.gemm(a, b), lambda: (cp.asarray(a) @ cp.asarray(b)).get()
    rows = random.integers(side, size=16)
    for run in candidates:
        np.testing.assert_allclose(run()[rows], a[rows].astype(np.float64) @ b, rtol=1e-4)
    time.sleep(0.2)  # numpy's threads spin for a while
    rounds = [list(map(milliseconds, candidates)) for _ in range(_ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{side:5}^3 {ours:8.2f} ms, CuPy {theirs:8.2f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    for side in (256, 1024, 2048, 4096, 8192):
        measure(side)
