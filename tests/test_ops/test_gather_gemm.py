"""gather_gemm against float64, and what it refuses."""

import numpy as np
import pytest
from support.families import own_tile
from support.indexed_cases import Gather, random_traits
from support.oracle import BF16, C64, C128, E4M3, F16, F32, F64, I8, assert_exact, integers, product, wide

import cutlass_ops as co
from cutlass_ops.planning import panels


@pytest.fixture
def library(strided_library):
    return strided_library


def random_case(seed):
    traits, pick = random_traits(np.random.default_rng(seed), ("a", "b", "c", "out"))
    return Gather(
        (pick(1, 67, 136, 300), pick(1, 21, 64, 136), pick(1, 37, 64, 200)),
        pick("a", "ao", "ab", "abo", "abo", "b", "o"),
        pick(F16, F16, F16, BF16, BF16, F32, F32, F64, C64, C128, E4M3, I8),
        trans_a=pick(False, False, True),
        accumulate=pick(False, True),
        wild=pick(False, True),
        epilogue=pick((), (), ("bias", "relu"), ("c", "bias")),
        keywords={"precision": pick("full", "full", "fma", "tf32"), "split_k": pick(None, None, 3)},
        **traits,
    )


@pytest.mark.parametrize("seed", range(80))
def test_random_calls(library, seed):
    random_case(seed).run_and_check(library)


TILES = ["64x8", "128x128", "64x64_half", "128x64_swap", "64x64_k2", "128x128_portable", "16x128_portable"]


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("trans_a", [False, True])
def test_tiles_over_many_waves(library, tile, trans_a):
    sizes, keywords = (136, 72, 5000) if trans_a else (40000, 72, 136), {"tile": own_tile(tile)}
    Gather(sizes, "abo", trans_a=trans_a, epilogue=("bias",), keywords=keywords).run_and_check(library)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64, C64, C128], ids=str)
@pytest.mark.parametrize("n", [64, 6, 5])
def test_repeated_out_rows_add_up(library, dtype, n):
    Gather((500, n, 2), "ao", dtype, accumulate=True).run_and_check(library)


def test_float32_planes(library):
    keywords = {"tile": own_tile("128x64")}
    Gather((300, 72, 200), "abo", F32, accumulate=True, keywords=keywords).run_and_check(library)
    Gather((72, 72, 900), "ab", F32, trans_a=True, keywords=keywords).run_and_check(library)


def test_panels(library, monkeypatch):
    monkeypatch.setattr(panels, "LARGEST_COPIES", 1 << 18)
    Gather((700, 300, 600), "abo", C64, accumulate=True, epilogue=("c",)).run_and_check(library)


@pytest.mark.parametrize("sizes", [(0, 8, 8), (8, 0, 8), (9, 8, 0)])
def test_empty_sizes(library, sizes):
    Gather(sizes, "abo", accumulate=True, epilogue=("c", "bias")).run_and_check(library)


def test_an_array_without_rows_takes_only_minus_one(library):
    a, b = library.put(np.ones((0, 8), F16)), library.put(np.ones((8, 8), F16))
    assert_exact(library.get(co.gather_gemm(a, b, a_rows=[-1, -1], bias=b[0])), np.ones((2, 8)))


@pytest.mark.parametrize("given", [list, tuple, np.array, lambda rows: np.array(rows[::-1], ">i4")[::-1]])
def test_indices_on_the_host(library, given):
    a, rows = integers(np.random.default_rng(0), (9, 16)), [8, 0, 3, 3]
    result = co.gather_gemm(library.put(a), library.put(a.T), a_rows=given(rows))
    assert library.owns(result)
    assert_exact(library.get(result), product(a[rows], a.T))


def test_strided_and_broadcast_indices(library):
    a, rows = integers(np.random.default_rng(0), (9, 16)), np.array([8, 0, 3, 1, 5, 2])
    for offset, stride in ((5, -1), (0, 2), (2, 0)):
        own = library.view(library.put(rows), offset, (3,), (stride,)) if stride >= 0 else library.put(rows)[:2:-1]
        expected = product(a[rows[offset + stride * np.arange(3)]], a.T)
        assert_exact(library.get(co.gather_gemm(library.put(a), library.put(a.T), a_rows=own)), expected)


def test_out_may_be_a_factor_and_c(library):
    values, rows = integers(np.random.default_rng(0), (600, 64), F32), np.random.default_rng(1).integers(600, size=900)
    expected = wide(values)
    np.add.at(expected, rows[::-1], product(values[rows], values[:64], c=values[rows[::-1]]))
    for _ in range(2):
        x = library.put(values)
        indices = {"a_rows": library.put(rows), "out_rows": library.put(rows[::-1])}
        co.gather_gemm(x, x[:64], **indices, c=x, out=x, accumulate=True)
        assert_exact(library.get(x), expected)


@pytest.mark.parametrize(
    ("name", "index", "error", "message"),
    [
        ("a_rows", 50, IndexError, r"a_rows\[7\] is 50, but a has 50 rows"),
        ("b_rows", -2, IndexError, r"b_rows\[7\] is -2, but b has 50 rows"),
        ("out_rows", 2**32, IndexError, r"out_rows\[7\] is 4294967296"),
        ("out_rows", 39, ValueError, r"out_rows\[7\] and out_rows\[39\] are both 39; pass accumulate=True"),
    ],
)
def test_a_bad_index_is_refused_cold_and_warm(library, name, index, error, message):
    a, out, good = library.put(np.ones((50, 40), F16)), library.put(np.zeros((50, 40), F16)), np.arange(40)

    def call(own):
        indices = {"a_rows": good, "b_rows": good, "out_rows": good, name: own}
        co.gather_gemm(a, a, **{key: library.put(value) for key, value in indices.items()}, out=out)

    for _ in range(2):
        with pytest.raises(error, match=message):
            call(np.where(good == 7, index, good))
        assert not library.get(out).any()
        call(good)
        assert_exact(library.get(out), np.where(np.arange(50) < 40, 40, 0)[:, None].repeat(40, 1))
        out[...] = 0


def test_a_bad_index_is_refused_when_the_result_is_new(library):
    values, good = integers(np.random.default_rng(0), (50, 40)), np.arange(40)
    a = library.put(values)
    for index in (50, -2, 2**40):
        for _ in range(2):
            result = co.gather_gemm(a, a[:40], a_rows=library.put(good))
            assert_exact(library.get(result), product(values[:40], values[:40]))
        with pytest.raises(IndexError, match=rf"a_rows\[7\] is {index},"):
            co.gather_gemm(a, a[:40], a_rows=library.put(np.where(good == 7, index, good)))


X, ROWS = np.ones((4, 8), F16), np.arange(3)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"a": X[0]}, ValueError, r"a has shape \(8,\), and must be a matrix"),
        (
            {"b_rows": ROWS},
            ValueError,
            r"b\[b_rows\] has shape \(3, 4\), but their inner sizes must be equal: 8 is not 3",
        ),
        ({"trans_a": True}, ValueError, "with trans_a they must have as many rows: 4 is not 8"),
        ({"a_rows": ROWS > 0}, TypeError, "a_rows has dtype bool.*places where it is true"),
        ({"a_rows": [0.5]}, TypeError, "a_rows has dtype float64, and indices must be int32 or int64"),
        ({"a_rows": ROWS[None]}, ValueError, "a_rows has shape .* one axis"),
        ({"out_rows": np.arange(4)}, ValueError, "needs out"),
        ({"accumulate": True}, ValueError, "needs out"),
        ({"out_rows": ROWS, "out": np.ones((9, 4), F16)}, ValueError, r"3 indices, but the product has shape \(4, 4\)"),
        ({"accumulate": True, "out": np.ones((4, 4), E4M3)}, TypeError, "cannot add to atomically"),
        ({"accumulate": "no"}, TypeError, "pass True or False"),
    ],
)
def test_refusals(keywords, error, message):
    with pytest.raises(error, match=message):
        co.gather_gemm(**{"a": X, "b": X.T, **keywords})


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_one_launch_with_no_copy_and_a_split_weight_gradient(arch):
    x, w, rows = np.ones((40000, 128), F16), np.ones((128, 128), F16), np.arange(15000)
    for keywords in ({"out": x.copy()}, {"out": x.astype(np.float32), "accumulate": True}):
        plan = co.explain(co.gather_gemm, x, w, a_rows=rows, out_rows=rows, **keywords, arch=arch)
        assert (len(plan.launches), plan.copies, plan.scratch_bytes) == (1, (), 0)
    plan = co.explain(co.gather_gemm, x, x, a_rows=rows, b_rows=rows, trans_a=True, arch=arch)
    assert plan.split_k > 8
    assert plan.copies == ()
