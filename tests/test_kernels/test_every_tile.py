"""Every tile and split, exact on small integers between NaN guard bands."""

import numpy as np
import pytest
from support import tile_cases
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import F32, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops.kernels.sm90.catalogue import catalogue
from cutlass_ops.kernels.sm90.tile import Tile

pytestmark = [pytest.mark.gpu, pytest.mark.hopper]

OUTSIDE_THE_CATALOGUE = [
    Tile.parse(name)
    for name in ("64x24_k5_swap", "128x40_n2_k2", "64x32_m2_n2_k2", "128x248_n2_across", "256x8_k7", "192x72_k2")
]
FIT_A_WORKSPACE = [tile for tile in catalogue() if tile.m <= 128 and tile.n <= 128 and not tile.half]
# Uploading closes the gaps between lines, which can leave them too misaligned for a wide tile to read in place.
FROM_THE_HOST = [t for t in [t for t in catalogue() if t.n <= 128][::17] if t.n <= 64 or not t.in_place]


def check(tile, library, sizes, splits=1):
    tile_cases.case_for(tile, LIBRARIES[library].loaded(), sizes, splits).run_and_check()


@pytest.mark.parametrize("tile", [*catalogue(), *OUTSIDE_THE_CATALOGUE], ids=lambda tile: tile.name)
def test_tile(tile):
    for library in ("torch", "cupy"):
        check(tile, library, tile_cases.small_sizes(tile))
    if tile.cluster_k == 1:
        check(tile, "torch", tile_cases.many_tiles_sizes(tile))


@pytest.mark.parametrize("tile", FIT_A_WORKSPACE[::7], ids=lambda tile: tile.name)
def test_tile_with_a_workspace(tile):
    check(tile, "torch", tile_cases.small_sizes(tile), splits=3)


@pytest.mark.parametrize("tile", FROM_THE_HOST, ids=lambda tile: tile.name)
def test_tile_from_numpy(tile):
    check(tile, "numpy", tile_cases.small_sizes(tile))


@pytest.mark.parametrize("tile", ["64x16_k8_half_swap", "128x64"])
def test_every_split(library, tile):
    random = np.random.default_rng(0)
    a, b, bias = integers(random, (21, 64 * 140 + 8)), integers(random, (64 * 140 + 8, 70)), integers(random, 70)
    arrays = [Guarded(library, values).array for values in (a, b, bias)]
    for split_k in (*range(1, 18), 32, 64, 100, 141, 10**6):
        out = poisoned(library, (21, 70), F32)
        co.gemm(arrays[0], arrays[1], bias=arrays[2], out=out.array, tile=tile, split_k=split_k)
        assert_exact(out.read(), product(a, b, bias=bias))


def test_many_short_rows_of_tiles_with_a_deep_split(device_library):
    random = np.random.default_rng(1)
    a, b = integers(random, (8, 8192)), integers(random, (8192, 2048))
    result = co.gemm(device_library.put(a), device_library.put(b), tile="64x8_k4_swap", split_k=16)
    assert_exact(device_library.get(result), product(a, b))
