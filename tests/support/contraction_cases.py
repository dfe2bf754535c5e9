"""Random einsums and thin products on small integers, with operands that lie in memory in any order."""

from typing import NamedTuple

import numpy as np

from .guarded import Guarded
from .oracle import BF16, C64, C128, E4M3, F16, F32, F64, I8, integers

INTEGERS = tuple(map(np.dtype, ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")))
NUMPY_FLOATS = F16, F32, F64, C64, C128
THIN_PAIRS = (
    *((dtype, dtype) for dtype in (*NUMPY_FLOATS, BF16, E4M3, I8, np.dtype("int32"), np.dtype("uint64"))),
    (F32, C64),
    (C64, F16),
    (F16, F64),
)


def values(random, shape, dtype, largest=3):
    if np.dtype(dtype).kind in "bu":
        return random.integers(0, 2 if dtype == np.bool_ else largest + 1, shape).astype(dtype)
    own = np.asarray(integers(random, shape, dtype))
    return (
        own
        if largest == 3
        else np.asarray(np.sign(own.real) + (1j * np.sign(own.imag) if own.dtype.kind == "c" else 0), dtype)
    )


def shuffled(random, library, array):
    """Between guard bands, with its axes in a random order, and with or without gaps."""
    layouts = {"align": 1, "pad": 0}, {"align": 1, "pad": 0}, {"align": 1, "pad": 0, "shift": 1}, {}, {"step": 2}
    layout = layouts[random.integers(len(layouts) if array.ndim <= 4 else 3)]
    return Guarded(library, array, order=random.permutation(array.ndim).tolist(), **layout)


class Einsum(NamedTuple):
    subscripts: str
    operands: list

    def __str__(self):
        return f"{self.subscripts} of {[(own.shape, own.dtype.name) for own in self.operands]}"


def random_einsum(random, dtypes, most_operands=4, sizes=(1, 2, 2, 3, 4, 5, 8), oddities=0.15):
    """It may have an ellipsis, diagonals, axes that broadcast, empty axes, and no output."""
    extents = {label: int(random.choice(sizes)) for label in "abcdE"}
    if random.random() < oddities / 3:
        extents["a"] = 0
    batch, terms, operands = random.choice(sizes[:4], 2).tolist(), [], []
    count, has_ellipsis = random.integers(1, most_operands + 1), random.random() < 2 * oddities
    for _ in range(count):
        labels = random.choice(list(extents), random.integers(5), replace=random.random() < oddities).tolist()
        own = {label: 1 if random.random() < oddities else extent for label, extent in extents.items()}
        shapes = [[own[label]] for label in labels]
        if has_ellipsis and random.random() < 0.7:
            labels.insert(place := random.integers(len(labels) + 1), "...")
            shapes.insert(place, [1 if random.random() < oddities else n for n in batch[random.integers(3) :]])
        terms.append("".join(labels))
        shape, dtype = [extent for shape in shapes for extent in shape], dtypes[random.integers(len(dtypes))]
        operands.append(values(random, shape, dtype, 3 if count < 3 else 1))
    subscripts = ",".join(terms)
    if random.random() > oddities:
        output = [label for label in extents if label in subscripts and random.random() < 0.6] + ["..."] * has_ellipsis
        subscripts += "->" + "".join(random.permutation(output))
    return Einsum(subscripts, operands)


def numpy_result_type(*operands):
    """numpy's, but for a product of int8, which gives int32."""
    dtype = np.result_type(*operands)
    return np.dtype("int32") if dtype == I8 and len(operands) > 1 else dtype


def expected_of(einsum):
    dtype = numpy_result_type(*einsum.operands)
    exact = dtype if dtype.kind in "biu" else C128 if dtype.kind == "c" else F64
    return np.asarray(np.einsum(einsum.subscripts, *(own.astype(exact) for own in einsum.operands))).astype(dtype)
