"""Draws products of every shape, dtype and layout, with sizes on a log scale."""

import math
from collections.abc import Iterator

import numpy as np

from ..problems import dtypes
from .shape import Shape

LONGEST_SIDE = 10**7
MOST_BYTES, MOST_MULTIPLY_ADDS = 3 << 27, 4 * 10**10
_DTYPES = "float16", "bfloat16", "float32", "float32", "float64", "float64", "complex64", "complex128", "int32"
_BATCHED_SHARE = 0.4


def bytes_of(shape: Shape, dtype: str) -> int:
    return shape.batch * (shape.m * shape.k + shape.k * shape.n + shape.m * shape.n) * dtypes.BY_NAME[dtype].size


def random_products(random: np.random.Generator) -> Iterator[tuple[Shape, str]]:
    """Shapes with their dtypes, without end. Half of the sides are rounded to a multiple of 8 or a power of two."""

    def side() -> int:
        size = int(LONGEST_SIDE ** random.random())
        return size if random.random() < 0.5 else size + -size % 8 if size > 8 else 1 << (size - 1).bit_length()

    while True:
        layouts = [("row", "column")[random.random() < 0.35] for _ in range(2)]
        batch, dtype = side() if random.random() < _BATCHED_SHARE else 1, _DTYPES[random.integers(len(_DTYPES))]
        for _ in range(1000):  # large batches fit less often, and would otherwise be rare
            shape = Shape(side(), side(), side(), layouts[0], layouts[1], batch)
            work = math.prod((batch, shape.m, shape.n, shape.k))
            if bytes_of(shape, dtype) <= MOST_BYTES and work <= MOST_MULTIPLY_ADDS:
                yield shape, dtype
                break
