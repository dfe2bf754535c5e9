"""PCA and then k-means in plain numpy. One call of `co.to_device` moves all of it to the GPU.

Install CuPy too, or everything but the products runs on downloaded copies.
"""

import sys

import numpy as np
from timing import compare, parser

import cutlass_ops as co

CLUSTERS, COMPONENTS, STEPS = 32, 128, 10


def cluster(data: np.ndarray) -> np.ndarray:
    """Each row's cluster. The first rows are the starting centres."""
    centred = data - data.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred / len(data)).eigenvectors[:, -COMPONENTS:]
    points = centred @ axes

    centres = points[:CLUSTERS]
    for _ in range(STEPS):
        labels = np.argmax(points @ centres.T - 0.5 * np.square(centres).sum(axis=1), axis=1)
        members = (labels[:, None] == np.arange(CLUSTERS)).astype(np.float32)
        centres = members.T @ points / members.sum(axis=0).clip(1)[:, None]
    return np.asarray(labels)


def main() -> None:
    rows, columns = (2000, 160) if parser(__doc__).parse_args().small else (200_000, 1024)
    random, truth = np.random.default_rng(0), np.arange(rows) % CLUSTERS
    data = random.standard_normal((rows, columns), np.float32)
    data += random.standard_normal((CLUSTERS, columns), np.float32)[truth]

    candidates = {"cutlass_ops": lambda: cluster(co.to_device(data)), "numpy": lambda: cluster(data)}
    share = float(np.mean(candidates["cutlass_ops"]() == truth))
    print(f"{share:.1%} of {rows} points were put in the cluster that they came from")
    compare("PCA and k-means", candidates, rounds=1)
    sys.exit(share < 0.99)


if __name__ == "__main__":
    main()
