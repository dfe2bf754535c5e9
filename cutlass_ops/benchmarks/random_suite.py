"""The `random` suite: a hunt for cliffs among random products, with the worst first."""

import itertools
from collections.abc import Iterator

import numpy as np

from .contractions import Array, Contraction
from .measurements import Measurement
from .random_products import random_products
from .workload import WorkloadInputs

_CONJUGATED_SHARE = 0.3


def drawn(seed: int, count: int) -> Iterator[Contraction]:
    """The products that `random-tiles` draws from the same seed, some of them with conjugates."""
    random = np.random.default_rng([seed, 1])
    for shape, dtype in itertools.islice(random_products(np.random.default_rng(seed)), count):
        batch = (shape.batch,) * (shape.batch > 1)
        conj_a, conj_b = ("complex" in dtype and random.random() < _CONJUGATED_SHARE for _ in range(2))
        yield Contraction(
            Array((*batch, shape.m, shape.k), dtype, shape.a_layout == "column", conj_a),
            Array((*batch, shape.k, shape.n), dtype, shape.b_layout == "column", conj_b),
        )


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    rows = [contraction.measure("random") for contraction in drawn(inputs.seed, inputs.problems)]
    yield from sorted(rows, key=lambda row: row.ratio or np.inf)
