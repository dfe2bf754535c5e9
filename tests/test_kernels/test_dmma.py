"""The tiles that TMA loads, for float64 and complex128: exact, and with the bits of the tiles that threads load."""

import itertools

import numpy as np
import pytest
from support.guarded import Guarded, poisoned
from support.kernel_sample import complaints_in
from support.libraries import LIBRARIES
from support.oracle import C128, F32, F64, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.dispatch.dispatcher import intercept
from cutlass_ops.kernels.sm80.tile import CATALOGUE, Tile
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit.compiler import compile_source

pytestmark = pytest.mark.hopper

SUFFIXES = {F64: "portable", C128: "convert"}
TILES = [
    (f"{tile}_{suffix}", dtype)
    for tile, (dtype, suffix) in itertools.product(CATALOGUE, SUFFIXES.items())
    if tile.tma and not (dtype == C128 and (tile.m, tile.n) in ((32, 64), (128, 128)))
]
EVERY_TILE = pytest.mark.parametrize(("tile", "dtype"), TILES, ids=[tile for tile, _ in TILES])
ORDERS = list(itertools.product(("row", "column"), repeat=3))


@pytest.mark.gpu
@EVERY_TILE
def test_whole_numbers_are_exact_between_guard_bands(tile, dtype):
    random, cupy, shape = np.random.default_rng(0), LIBRARIES["cupy"].loaded(), Tile.parse(tile)
    sizes = [(2, shape.m + 22, shape.n + 22, 462, 3), (1, 6, 10, 2, 1), (3, 902, 1014, 70, 1)]
    for turn, (batch, m, n, k, split_k) in enumerate(sizes, 3 * TILES.index((tile, dtype))):
        a, b, bias = (integers(random, own, dtype) for own in ((batch, m, k), (k, n), n))
        orders, conj_a, conj_b = ORDERS[turn % 8], turn % 5 < 2, turn % 7 < 3
        given = [Guarded(cupy, own, order).array for own, order in zip((a, b), orders, strict=False)]
        out = poisoned(cupy, (batch, m, n), dtype, order=orders[2], pad=turn % 2)
        co.gemm(*given, bias=cupy.put(bias), out=out.array, conj_a=conj_a, conj_b=conj_b, tile=tile, split_k=split_k)
        assert_exact(out.read(), product(a.conj() if conj_a else a, b.conj() if conj_b else b, bias=bias))


@pytest.mark.gpu
@EVERY_TILE
def test_fractions_have_the_bits_of_the_plain_tile_every_time(tile, dtype):
    """Without the producer's proxy fence, small tiles fail on most calls."""
    torch = LIBRARIES["torch"].loaded().module
    torch.manual_seed(0)
    for m, n, k in (1800, 1700, 300), (898, 1154, 18), (1090, 1090, 1090):
        a, b = (torch.randn(shape, dtype=getattr(torch, dtype.name), device="cuda") for shape in ((m, k), (k, n)))
        expected = co.gemm(a, b, tile=f"64x64_{SUFFIXES[dtype]}", split_k=1)
        assert all(torch.equal(co.gemm(a, b, tile=tile, split_k=1), expected) for _ in range(20))


@pytest.mark.gpu
@pytest.mark.parametrize("tile", ["32x64_tma_portable", "96x64_tma_portable", "128x128_tma_portable"])
def test_a_gram_product_and_a_narrow_result_in_place(tile, device_library):
    a = integers(np.random.default_rng(0), (2000, 1100), F64)
    given, out = device_library.put(a), device_library.put(np.ones((2000, 2000), F32))
    assert any("triangle" in name for name in co.explain(co.gemm, given, given.T, tile=tile).launches)
    assert_exact(device_library.get(co.gemm(given, given.T, tile=tile)), a @ a.T)
    co.gemm(given, given.T, c=out, beta=-3, out=out, activation="relu", tile=tile)
    assert_exact(device_library.get(out), np.maximum(a @ a.T - 3, 0))


def test_it_compiles_cleanly(request):
    sample = zip(TILES[1::6] + TILES[-1:], ORDERS[::2], strict=False)
    every = itertools.product(TILES, ORDERS[::2])
    for (tile, dtype), orders in every if request.config.getoption("--every-kernel") else sample:
        a, b, c = (np.zeros((256, 256), dtype, "C" if order == "row" else "F") for order in orders)
        keywords = {"conj_b": True} if dtype == C128 else {"activation": "relu"}
        lowered = intercept(co.gemm, a, b, c=c, beta=2, bias=c[0], tile=tile, split_k=1, **keywords).lower()
        kernel = make_plan(lowered.problem, H100, lowered.request).launches[-1].kernel
        assert kernel.name.startswith("dmma")
        assert kernel.shared_bytes <= 227 << 10
        assert complaints_in(compile_source(kernel.source).log) == [], kernel.name


@pytest.mark.parametrize("dtype", SUFFIXES, ids=str)
def test_it_is_chosen_unless_the_portable_family_is_forced(dtype, monkeypatch):
    a, b = np.zeros((2, 900, 900), dtype)
    assert "_tma" in co.explain(co.gemm, a, b, arch="sm_90").tile
    monkeypatch.setenv(settings.FAMILY, "portable")
    settings.expire_decisions()
    assert "_tma" not in co.explain(co.gemm, a, b, arch="sm_90").tile


def test_a_line_past_the_reach_of_its_coordinates_is_left_to_threads():
    def plan(k):
        lowered = Shape(1, 1, k, b_layout="column").lowered("complex128", tile="32x32_tma_convert", split_k=1)
        return make_plan(lowered.problem, H100, lowered.request)

    assert plan(2**29).launches
    with pytest.raises(ValueError, match="TMA tiles serve only"):
        plan(2**30)


@pytest.mark.parametrize(
    ("side", "dtype", "arch"), [(901, F64, "sm_90"), (900, F64, "sm_80"), (900, np.float16, "sm_90")], ids=str
)
def test_other_products_are_refused_it(side, dtype, arch):
    a, b = np.zeros((2, side, side), dtype)
    assert "_tma" not in co.explain(co.gemm, a, b, arch=arch).tile
    with pytest.raises(ValueError, match="TMA tiles serve only Hopper, and two float64 or complex128 matrices"):
        co.explain(co.gemm, a, b, tile="64x64_tma_portable", arch=arch)
