"""k-means, nearest neighbours and a kernel density estimate, none of which stores its matrix of distances."""

import sys

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from timing import compare, parser

import cutlass_ops as co

CLUSTERS, NEIGHBOURS, STEPS, BANDWIDTH, CHECKED = 64, 10, 5, 2.0, 50


def norms(points: np.ndarray) -> np.ndarray:
    return co.vecdot(points, points)


def distance(acc: np.ndarray, of_columns: np.ndarray) -> np.ndarray:
    """The squared distance, less the row's own norm, which changes no row's order."""
    return of_columns - 2 * acc


def k_means(points: np.ndarray) -> np.ndarray:
    """Each point's cluster. The first points are the starting centres."""
    centres = points[:CLUSTERS]
    for _ in range(STEPS):
        labels = co.gemm(points, centres.T, epilogue=distance, epilogue_args=(norms(centres),), reduce="argmin")
        members = (labels[:, None] == np.arange(CLUSTERS)).astype(np.float32)
        centres = members.T @ points / members.sum(axis=0).clip(1)[:, None]
    return np.asarray(labels)


def neighbours(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    nearest = co.TopK(NEIGHBOURS, largest=False)
    _, indices = co.gemm(queries, points.T, epilogue=distance, epilogue_args=(norms(points),), reduce=nearest)
    return np.asarray(indices)


def log_density(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of a Gaussian around each point, up to a constant."""

    def exponent(acc: np.ndarray, of_rows: np.ndarray, of_columns: np.ndarray) -> np.ndarray:
        return (of_rows + of_columns - 2 * acc) * (-0.5 / BANDWIDTH**2)

    arguments = norms(queries)[:, None], norms(points)
    return np.asarray(co.gemm(queries, points.T, epilogue=exponent, epilogue_args=arguments, reduce="logsumexp"))


def main() -> None:
    count, asked = (3000, 100) if parser(__doc__).parse_args().small else (300_000, 5000)
    random, truth = np.random.default_rng(0), np.arange(count + asked) % CLUSTERS
    data = (
        random.standard_normal((len(truth), 64), np.float32)
        + 2 * random.standard_normal((CLUSTERS, 64), np.float32)[truth]
    )
    points, queries = co.to_device(data[:count]), co.to_device(data[count:])

    exact = cdist(data[count:][:CHECKED], data[:count], "sqeuclidean")
    found = np.take_along_axis(exact, neighbours(queries, points)[:CHECKED], 1)
    checks = {
        "k-means": np.mean(k_means(points) == truth[:count]) > 0.99,
        "nearest neighbours": np.allclose(found, np.sort(exact)[:, :NEIGHBOURS]),
        "density": np.allclose(
            log_density(queries, points)[:CHECKED], logsumexp(-exact / (2 * BANDWIDTH**2), 1), atol=1e-3
        ),
    }
    jobs = lambda: k_means(points), lambda: neighbours(queries, points), lambda: log_density(queries, points)
    for (title, is_right), job in zip(checks.items(), jobs, strict=True):
        compare(f"{title}, {'right' if is_right else 'WRONG'}", {"cutlass_ops": job}, rounds=3)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
