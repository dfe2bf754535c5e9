"""PCA and then k-means, on numpy arrays. It needs neither CuPy nor torch."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import compare, parser

import cutlass_ops as co

CLUSTERS, COMPONENTS, STEPS = 32, 128, 10


def kept_on_gpu(array: np.ndarray) -> Any:
    """One upload then serves every product with the array."""
    try:
        return co.to_device(array)
    except co.NoDeviceError:
        return array


def numpy_gemm(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    return a @ b if bias is None else a @ b + bias


def cluster(data: np.ndarray, gemm: Callable[..., Any], keep: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Each row's cluster. The first rows are the starting centres."""
    x, count = keep(data), len(data)
    mean = np.asarray(gemm(np.full(count, 1 / count, np.float32), x))
    covariance = np.asarray(gemm(x.T, x)) / count - np.outer(mean, mean)
    axes = np.ascontiguousarray(np.linalg.eigh(covariance).eigenvectors[:, -COMPONENTS:])
    points = gemm(x, axes, bias=-mean @ axes)

    centres = np.asarray(points[:CLUSTERS])
    for _ in range(STEPS):
        nearness = gemm(points, centres.T, bias=-0.5 * np.square(centres).sum(axis=1))
        labels = np.asarray(nearness).argmax(axis=1)
        members = np.eye(CLUSTERS, dtype=np.float32).take(labels, axis=0)
        sizes = np.bincount(labels, minlength=CLUSTERS).clip(1).astype(np.float32)
        centres = np.asarray(gemm(members.T, points)) / sizes[:, None]
    return labels


def main() -> None:
    rows, columns = (2000, 160) if parser(__doc__).parse_args().small else (200_000, 1024)
    random, truth = np.random.default_rng(0), np.arange(rows) % CLUSTERS
    data = random.standard_normal((rows, columns), np.float32)
    data += random.standard_normal((CLUSTERS, columns), np.float32)[truth]

    candidates = {
        "cutlass_ops": lambda: cluster(data, co.gemm, kept_on_gpu),
        "numpy": lambda: cluster(data, numpy_gemm, np.asarray),
    }
    share = float(np.mean(candidates["cutlass_ops"]() == truth))
    print(f"{share:.1%} of {rows} points were put in the cluster that they came from")
    compare("PCA and k-means", candidates, rounds=1)
    sys.exit(share < 0.99)


if __name__ == "__main__":
    main()
