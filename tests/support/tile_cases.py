"""For each tile of the catalogue, a ragged problem that strains it. Layouts and epilogues vary by seed."""

import zlib
from dataclasses import dataclass

import numpy as np

import cutlass_ops as co
from cutlass_ops.frontends.base import spec_of
from cutlass_ops.ops import gemm
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.epilogue import TERMS, Scalars
from cutlass_ops.problems.gpu import H100

from .guarded import Guarded, poisoned
from .libraries import LIBRARIES
from .oracle import BF16, F16, F32, assert_exact, integers, product


@dataclass
class Case:
    a: Guarded
    b: Guarded
    out: Guarded
    keywords: dict
    expected: np.ndarray

    def run_and_check(self):
        co.gemm(self.a.array, self.b.array, out=self.out.array, **self.keywords)
        assert_exact(self.out.read(), self.expected)
        self.a.assert_unchanged()
        self.b.assert_unchanged()


def pick(random, *options):
    return options[random.integers(len(options))]


def _draw(tile, library, seed, sizes, splits):
    random = np.random.default_rng([zlib.crc32(tile.name.encode()), seed])
    dtype, style = pick(random, BF16, F16), pick(random, "plain", "plain", "float32", "bias", "all", "row bias")
    orders = [pick(random, "row", "column") for _ in range(3)]
    words = [pick(random, 1, 2, 4) if tile.in_place else 8 for _ in range(2)]
    if tile.in_place and (aligned := random.integers(3)) < 2:
        words[aligned] = 8
    out_word = pick(random, 8, 8, 4, 2, 1)

    # Each size ends part of the way into a tile, on the least that the layouts allow.
    rows, columns, depth = sizes
    m, n = (columns, rows) if tile.swapped else (rows, columns)
    extents = {"m": m, "n": n, "k": depth}
    units = dict.fromkeys(extents, 1)
    for axes, order, word in zip(("mk", "kn", "mn"), orders, (*(w % 8 or 1 for w in words), out_word), strict=True):
        inner = axes[order == "row"]
        units[inner] = max(units[inner], word)
    m, n, k = (max(units[axis], extent + -extent % 16 - units[axis]) for axis, extent in extents.items())

    a, b = integers(random, (m, k), dtype), integers(random, (k, n), dtype)
    addends, scalars = {}, {"alpha": pick(random, 1, -0.5)}
    if style in ("bias", "all"):
        addends["bias"], scalars["activation"] = integers(random, n, dtype), "relu"
    if style == "row bias":
        addends["bias"] = integers(random, (m, 1), F32)
    if style == "all":
        addends["c"], scalars["beta"] = integers(random, (m, n), F32), 2
    guarded = {name: Guarded(library, values, orders[2]).array for name, values in addends.items()}
    return Case(
        Guarded(library, a, orders[0], pad=words[0], shift=words[0] % 8),
        Guarded(library, b, orders[1], pad=words[1], shift=words[1] % 8),
        poisoned(library, (m, n), F32 if style == "float32" else dtype, order=orders[2], pad=out_word),
        {**guarded, **scalars, "tile": tile.name, "split_k": tile.cluster_k * splits},
        product(a, b, **addends, **scalars),
    )


def small_sizes(tile):
    """More than a cluster each way, and enough of K to wrap the deepest pipeline."""
    return tile.m * tile.cluster_m + 24, tile.n * tile.cluster_n + 24, 64 * 13 * tile.cluster_k + 20


def many_tiles_sizes(tile):
    """Enough tiles that every block of a 132-SM GPU takes several, over a K of one to five steps."""
    return 19 * tile.m + 24, 17 * (1 + tile.half) * tile.n + 24, 20 + 64 * ((tile.n // 8 + tile.m // 64) % 5)


def case_for(tile, library, sizes, splits=1):
    """The first layout and epilogue drawn that the tile can serve."""
    for seed in range(200):
        probe = _draw(tile, LIBRARIES["numpy"], seed, (16, 16, 128 * tile.cluster_k * splits), splits)
        if plan_of(probe) is not None:
            return _draw(tile, library, seed, sizes, splits)
    raise AssertionError(f"{tile.name} serves nothing")


def plan_of(case, gpu=H100):
    """For a numpy case, planned as if its arrays lay on the GPU. None if its tile is refused."""
    keywords = case.keywords
    arrays = case.a.array, case.b.array, *map(keywords.get, TERMS), case.out.array
    specs = [x if x is None else spec_of(x.ctypes.data, x.shape, x.strides, x.dtype.name, x.itemsize) for x in arrays]
    options = {name: keywords[name] for name in ("activation", "precision", "tile", "split_k") if name in keywords}
    scalars = Scalars.COMPLEX if isinstance(keywords.get("alpha"), complex) else Scalars.ONES
    lowered = gemm.lower(specs, **options, scalars=scalars)
    try:
        return make_plan(lowered.problem, gpu, lowered.request)
    except ValueError:
        return None
