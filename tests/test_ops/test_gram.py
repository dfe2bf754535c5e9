"""A product of an array with its own transpose is computed as one triangle, and mirrored."""

import numpy as np
import pytest
from support.families import own_tile
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, C128, F16, F32, F64, I8, I32, assert_exact, integers, product, wide

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.planning import gram, panels


@pytest.fixture
def _small_triangles(monkeypatch):
    for name in "SHORTEST_LINE", "LEAST_DEPTH", "LEAST_WORK":
        monkeypatch.setattr(gram, name, 2)
    settings.expire_decisions()
    yield
    settings.expire_decisions()


@pytest.fixture
def cupy():
    return LIBRARIES["cupy"].loaded()


def is_mirrored(explanation):
    return any(name.startswith("mirror") for name in explanation.launches)


@pytest.mark.parametrize("dtype", [BF16, F32, F64, C64, C128], ids=str)
def test_a_large_one_takes_a_triangle_of_tiles_however_it_is_written(dtype):
    x = np.empty((20_000, 1024), dtype)
    calls = (co.gemm, x.T, x), (co.gemm, x[:4096], x[:4096].T), (co.einsum, "ki,kj->ij", x, x), (co.dot, x.T, x)
    for explanation in (co.explain(*call, arch="sm_90") for call in calls):
        assert "_triangle_" in explanation.kernel
        assert is_mirrored(explanation)


def test_float32_is_split_once():
    x = np.empty((20_000, 1024), F32)
    assert sum(name.startswith("convert") for name in co.explain(co.gemm, x.T, x, arch="sm_90").launches) == 1


def test_arrays_that_only_look_alike_take_no_triangle():
    x = np.empty((2049, 2048), F32)
    square = x[:2048]
    others = square.T.copy(order="F"), x[1:].T, square, square.T[:, :1024], square.view(I32).T
    assert not any(is_mirrored(co.explain(co.gemm, square, other, arch="sm_90")) for other in others)


TILES = [
    *((F16, tile) for tile in ("64x64", "128x256_m2", "128x160_swap", "64x24_n2", "192x72_k2", "128x64_m2_swap")),
    *((F32, tile) for tile in ("128x128_n2", "64x64_portable", "64x32_fma", "32x128_convert")),
    *((F64, tile) for tile in ("128x64_portable", "16x64_short_portable")),
    *((C64, tile) for tile in ("128x128", "128x96_swap", "64x32_convert")),
    (C128, "64x64_portable"),
    (C128, "32x64_convert"),
    (I8, "128x128"),
    (I32, "64x64_convert_fma"),
]


@pytest.mark.gpu
@pytest.mark.usefixtures("_small_triangles")
@pytest.mark.parametrize(("dtype", "tile"), TILES, ids=str)
def test_every_shape_of_tile_covers_the_triangle(dtype, tile, cupy):
    random, triangles = np.random.default_rng(0), 0
    for turn, side in enumerate((8, 136, 264, 392, 520, 1032)):
        given = integers(random, (1 + turn % 2, side, 272), dtype)
        x, conjugates = Guarded(cupy, given, align=16, pad=16), turn % 3 > 0
        out = poisoned(
            cupy, (len(given), side, side), I32 if dtype.kind == "i" else dtype, order=("row", "column")[turn // 2 % 2]
        )
        call = x.array, x.array.swapaxes(1, 2)
        keywords = {
            "conj_b": conjugates,
            "out": out.array,
            "tile": own_tile(tile),
            "split_k": 2 + 2 * (turn == 3) if turn % 2 else None,
        }
        triangles += "_triangle_" in co.explain(co.gemm, *call, **keywords).kernel
        co.gemm(*call, **keywords)
        assert_exact(out.read(), product(given, (wide(given).conj() if conjugates else given).swapaxes(1, 2)))
    assert triangles


@pytest.mark.usefixtures("_small_triangles")
@pytest.mark.parametrize("dtype", [F16, F32, F64, C64], ids=str)
def test_an_epilogue_that_is_not_symmetric(dtype, library):
    random = np.random.default_rng(0)
    x, c, bias = (integers(random, shape, dtype) for shape in ((90, 203), (203, 203), 203))
    own, numbers = library.put(x), {"alpha": 2j, "beta": -1} if dtype == C64 else {"alpha": 2, "activation": "relu"}
    for terms in {}, {"c": c, "bias": bias}:
        keywords = {"conj_a": True, **numbers, **{name: library.put(term) for name, term in terms.items()}}
        assert is_mirrored(co.explain(co.gemm, own.T, own, **keywords))
        assert_exact(library.get(co.gemm(own.T, own, **keywords)), product(x.T.conj(), x, **terms, **numbers))


@pytest.mark.gpu
@pytest.mark.usefixtures("_small_triangles")
def test_panels_and_data_that_the_split_cannot_take(cupy, monkeypatch):
    monkeypatch.setattr(panels, "LARGEST_COPIES", 3 << 20)
    x = integers(np.random.default_rng(0), (4000, 300), F32)
    x[:, 7], x[5, 7] = 0, 2.0**110
    own, tile = cupy.put(x), own_tile("128x128")
    assert sum(name.startswith("mirror") for name in co.explain(co.gemm, own.T, own, tile=tile).launches) > 1
    assert_exact(cupy.get(co.gemm(own.T, own, tile=tile)), product(x.T, x))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [F32, C64], ids=str)
def test_a_warm_call_tells_one_array_from_two(dtype, device_library):
    parts = np.random.default_rng(0).standard_normal((2, 2, 2200, 1024))
    x, y = (parts[0] + 1j * parts[1] if dtype == C64 else parts[0]).astype(dtype)
    own, other = device_library.put(x), device_library.put(y)
    calls = [(own, own), (own, other), (own, own), (other, own), (other, other)]
    first, mixed, again, _, last = (device_library.get(co.gemm(a.T, b, conj_a=True)) for a, b in calls)
    assert first.tobytes() == again.tobytes()
    assert all(np.array_equal(each, each.T.conj()) for each in (first, last))
    np.testing.assert_allclose(mixed, product(x.T.conj(), y), atol=1e-3)
    np.testing.assert_allclose(last, product(y.T.conj(), y), atol=1e-2)
