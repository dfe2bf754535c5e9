"""For each arithmetic and tile, a ragged problem with an exact answer. Layouts and epilogues vary by seed."""

import zlib

import numpy as np

from cutlass_ops.kernels.sm80.tile import CATALOGUE
from cutlass_ops.kernels.sm90.catalogue import catalogue
from cutlass_ops.problems.gpu import H100

from .guarded import Guarded, poisoned
from .libraries import LIBRARIES
from .oracle import BF16, C64, C128, E4M3, E5M2, F16, F32, F64, I8, I32, integers, product
from .tile_cases import Case, pick, plan_of

# The types of a and b, the precision, and the results to draw from.
KINDS = {
    "float16": (F16, F16, "full", (F16, F32)),
    "bfloat16": (BF16, BF16, "full", (BF16, E4M3)),
    "float32": (F32, F32, "full", (F32, F32, BF16)),
    "fma": (F32, F32, "fma", (F32, F32, F16)),
    "tf32": (F32, F32, "tf32", (F32, F32, BF16)),
    "float64": (F64, F64, "full", (F64, F64, F32)),
    "complex64": (C64, C64, "full", (C64,)),
    "complex128": (C128, C128, "full", (C128,)),
    "int8": (I8, I8, "full", (I32, F32, BF16)),
    "e4m3": (E4M3, E4M3, "full", (BF16, BF16, F32, E4M3)),
    "e5m2 e4m3": (E5M2, E4M3, "full", (BF16, E5M2)),
}
_ON_HOPPER = ("float32", "tf32", "int8", "e4m3")


def _of_many_bits(random, m, n, k):
    """Integers that need each product of planes, with so few terms to a sum that float32 holds it."""
    a_bits, b_bits = pick(random, (19, 0), (0, 19), (10, 9))
    a, b = (random.integers(-(2**bits), 2**bits + 1, shape) for bits, shape in ((a_bits, (m, k)), (b_bits, (k, n))))
    return a.astype(F32), (b * (random.random((k, n)).argsort(axis=0) < 4)).astype(F32)


def _terms(random, style, m, n, dtype):
    scales = {"scale_a": pick(random, m, (m, 1), 1), "scale_b": pick(random, n, (1, n), 1)}
    terms = {name: random.choice([-1, 0.5, 2], shape).astype(F32) for name, shape in scales.items()}
    terms.update(bias=integers(random, pick(random, n, (m, 1)), dtype), c=integers(random, (m, n), dtype))
    names = {"plain": (), "scaled": scales, "bias": ("bias",), "all": terms}[style]
    return {name: terms[name] for name in names}


def _draw(kind, tile, split_k, library, sizes, seed):
    random, data = (np.random.default_rng([zlib.crc32(f"{kind} {tile}".encode()), seed, i]) for i in range(2))
    a_type, b_type, precision, results = KINDS[kind]
    result, style = pick(random, *results), pick(random, "plain", "plain", "scaled", "bias", "all")
    layouts = [{"order": pick(random, "row", "column"), "align": 16, "pad": pick(random, 16, 16, 2, 1)} for _ in "abo"]
    unit = pick(random, 1, 8)
    m, n, k = (size + -size % unit for size in sizes)

    scalars = {}
    if result == I32:
        style = "plain"
    elif style == "all":
        scalars = {"alpha": 2j, "beta": 1 - 1j} if result.kind == "c" else {"alpha": -0.5, "activation": "relu"}
    terms = _terms(data, style, m, n, a_type if a_type.itemsize > 1 else BF16)
    a, b = integers(data, (m, k), a_type), integers(data, (k, n), b_type)
    if kind in ("float32", "fma") and style != "all":
        a, b = _of_many_bits(data, m, n, k)
    with np.errstate(over="ignore"):
        expected = product(a, b, **terms, **scalars)
    guarded = {name: Guarded(library, values, layouts[2]["order"]).array for name, values in terms.items()}
    return Case(
        Guarded(library, a, **layouts[0]),
        Guarded(library, b, **layouts[1]),
        poisoned(library, (m, n), result, **layouts[2]),
        {**guarded, **scalars, "precision": precision, "tile": tile, "split_k": split_k},
        expected,
    )


def case_for(kind, tile, split_k, library, sizes, gpu=H100):
    """The first layout and epilogue drawn that the tile can serve, or None."""
    for seed in range(6):
        if plan_of(_draw(kind, tile, split_k, LIBRARIES["numpy"], (21, 21, 2053), seed), gpu) is not None:
            return _draw(kind, tile, split_k, library, sizes, seed)
    return None


def portable_tiles(kind):
    """Those whose sums fit the registers."""
    most = dict.fromkeys(("fma", "e4m3", "e5m2 e4m3"), 128 * 64)
    most |= dict.fromkeys(("float16", "bfloat16", "tf32", "int8"), 128 * 256)
    suffix = "fma" if kind == "fma" else "portable"
    tiles = (tile for tile in CATALOGUE if not tile.tma and (kind == "float64" or not tile.stream_k))
    return [f"{tile}_{suffix}" for tile in tiles if tile.m * tile.n <= most.get(kind, 128 * 128)]


def hopper_pairs(every):
    """Kinds and tiles. Each kind starts elsewhere in the catalogue, so together they cover more of it."""
    tiles = [tile for tile in catalogue() if not tile.in_place]
    return [(kind, tile) for start, kind in enumerate(_ON_HOPPER) for tile in tiles[start % every :: every]]
