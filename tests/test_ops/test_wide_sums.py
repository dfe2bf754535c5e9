"""Sums that must not wrap or be rounded before their end, and values that must not pass for ordinary ones."""

import numpy as np
import pytest
from support.guarded import Guarded
from support.oracle import BF16, C64, E4M3, E5M2, F16, F32, F64, I8, I32, assert_exact, integers, product, wide

import cutlass_ops as co
from cutlass_ops.dispatch import index_checks

K = 150_000
TRUE_SUM = 128 * 128 * K
in_16_bits = pytest.mark.parametrize("dtype", [F16, BF16], ids=str)


def lowest(library, *shape):
    return library.put(np.full(shape, -128, I8))


LONG_SUMS = {
    "gemm": lambda own, **k: co.gemm(own(3, K), own(5, K).T, **k),
    "gemm, split": lambda own, **k: co.gemm(own(3, K), own(K, 5), split_k=3, **k),
    "gather": lambda own, **k: co.gather_gemm(own(2, 8), own(2, 8), a_rows=[1] * K, b_rows=[0] * K, trans_a=True, **k),
    "offsets": lambda own, **k: co.grouped_gemm(own(3, K), own(2, K, 8), offsets=[1, 3], **k),
    "list": lambda own, **k: co.grouped_gemm([own(3, 16), own(3, K)], [own(16, 8), own(K, 8)], **k)[1],
    "convolution": lambda own, **k: co.conv1d(own(1, K // 3, 4), own(8, K // 3, 3), **k),
    "transpose": lambda own, **k: co.conv_transpose1d(own(1, K // 2, 2), own(K // 2, 8, 2), padding=1, **k),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_int8_sum_wraps_only_in_an_int32_result(library, name):
    def result(**keywords):
        return np.unique(library.get(LONG_SUMS[name](lambda *shape: lowest(library, *shape), **keywords)))

    assert_exact(result(out_dtype=F64), [TRUE_SUM])
    assert_exact(result(alpha=0.5, activation="relu"), [TRUE_SUM / 2])
    assert result().tolist() == [TRUE_SUM - 2**32]


def test_a_long_int8_filter_on_the_direct_kernels():
    x, w = np.full((1, 3, K // 3), -128, I8), np.full((1, 3, K // 3), -128, I8)
    assert_exact(co.conv1d(x, w, out_dtype=F32), [[[TRUE_SUM]]])


@pytest.mark.parametrize("k", [2**17 - 1, 2**17])
def test_the_longest_sum_that_fits_int32_and_the_next(library, k):
    assert library.get(co.gemm(lowest(library, k), lowest(library, k), scale_a=1.0, out_dtype=F64)) == k << 14


@pytest.mark.parametrize("chunk", [-1, 140_000, 1000])
def test_int8_sums_over_dask_chunks_are_exact(chunk):
    da = pytest.importorskip("dask.array")
    a = np.full((1, K), -128, I8)
    assert_exact(co.gemm(da.from_array(a, chunk), a.T, scale_a=1.0).compute(scheduler="synchronous"), [[TRUE_SUM]])
    b = np.array([127] * (K // 2) + [-127] * (K // 2 - 1) + [-126], I8)
    assert co.gemm(da.from_array(a + 1, chunk), b, out_dtype=F32).compute(scheduler="synchronous") == -127


@in_16_bits
@pytest.mark.parametrize("k", [0, 8])
def test_many_rows_added_into_one_are_rounded_once(library, dtype, k):
    a, b, bias = (library.put(np.ones(shape, dtype)) for shape in ((3000, k), (k, 24), 24))
    for _ in ("cold", "warm"):
        out = library.put(np.zeros((3, 24), dtype))
        rows = library.put(np.append(np.ones(2999, np.int64), 2))
        co.gather_gemm(a, b, bias=bias, alpha=0, out_rows=rows, out=out, accumulate=True)
        assert_exact(library.get(out), np.broadcast_to([[0], [2999], [1]], (3, 24)))


@in_16_bits
@pytest.mark.parametrize("seed", range(8))
def test_random_scatters_are_rounded_once(strided_library, dtype, seed):
    random, library = np.random.default_rng(seed), strided_library
    m, n, stored = random.choice([5, 700, 3000]), random.choice([3, 72, 264]), random.choice([2, 300, 9000])
    a, b = integers(random, (m, 40), dtype), integers(random, (40, n), (dtype, F32, F64)[seed % 3])
    before, rows = (
        (100 * integers(random, (stored if seed else m, n), F32)).astype(dtype),
        random.integers(-1, stored, m),
    )
    out = Guarded(library, before, **({}, {"order": "column"}, {"shift": 1}, {})[seed % 4])
    keywords = {"out_rows": library.put(rows)} if seed else {}
    keywords |= {"split_k": 2} if seed == 3 else {}
    co.gather_gemm(library.put(a), library.put(b), alpha=1 / 64, out=out.array, accumulate=True, **keywords)
    expected, terms = wide(before), product(a, b, alpha=1 / 64)
    np.add.at(expected, *((rows[rows >= 0], terms[rows >= 0]) if seed else (np.arange(m), terms)))
    assert_exact(out.read(), expected)


@in_16_bits
@pytest.mark.parametrize("seed", range(8))
def test_overlapping_blocks_are_rounded_once(strided_library, dtype, seed):
    random, library = np.random.default_rng(seed), strided_library
    count, sides = (3000, 40)[seed % 2], random.choice([1, 8, 13, 32], 2)
    before, blocks = (
        (100 * integers(random, (2, 70, 90), F32)).astype(dtype),
        np.abs(integers(random, (count, *sides), dtype)),
    )
    layout = ({}, {"order": "column"}, {"align": 1, "pad": 1, "shift": 3}, {"step": 2})[seed // 2]
    weights, places = Guarded(library, before, **layout), random.integers([2, *(71, 91) - sides], size=(count, 3))
    given = [weights.array[0], weights.array[1]] if seed % 3 else weights.array
    co.block_update(given, library.put(blocks), *map(library.put, places.T), alpha=1 / 16)
    expected = wide(before)
    for block, (which, row, column) in zip(blocks, places, strict=True):
        expected[which, row : row + sides[0], column : column + sides[1]] += wide(block) / 16
    assert_exact(weights.read(), expected)


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
@pytest.mark.parametrize("op", ["gemm", "split", "conv", "depthwise"])
def test_inf_in_a_float8_result_stays_inf_and_finite_overflow_saturates(library, dtype, op):
    column = np.array([np.inf, -np.inf, 60_000, -60_000, 2], dtype)[:, None]
    a, b = (
        library.put(column * np.ones(1 if op == "depthwise" else 256, dtype)),
        library.put(np.full((256, 16), 2, dtype)),
    )

    def result(out_dtype):
        if op == "depthwise":
            return co.conv1d(a.T, b[:1, :1, None], alpha=256, out_dtype=out_dtype)[0]
        if op == "conv":
            return co.conv1d(a.T, b.T[..., None], padding=1, out_dtype=out_dtype)[0, 1:-1]
        return co.gemm(a, b, out_dtype=out_dtype, split_k=2 if op == "split" else None)[:, 0]

    np.testing.assert_array_equal(wide(library.get(result(E5M2))), [np.inf, -np.inf, 57344, -57344, 1024])
    np.testing.assert_array_equal(wide(library.get(result(E4M3))), [np.nan, np.nan, 448, -448, 448])


@pytest.mark.parametrize("offsets", [[6, 3, 3], [-1, 3, 12], [3, 6, 13], [3, 6, 2**40]], ids=str)
@pytest.mark.parametrize(("dtype", "k"), [(F16, 16), (F16, 0), (F32, 200), (C64, 16), (I8, 16)], ids=str)
def test_bad_offsets_that_are_not_waited_for_give_nan(strided_library, offsets, dtype, k, monkeypatch):
    if not strided_library.on_device:
        monkeypatch.setattr(index_checks, "verify", lambda *_: None)
    put, out = strided_library.put, Guarded(strided_library, np.ones((12, 8), I32 if dtype == I8 else dtype))
    a, b = put(np.ones((12, k), dtype)), put(np.ones((3, k, 8), dtype))
    for _ in ("cold", "warm"):
        co.grouped_gemm(a, b, offsets=put(np.array([4, 4, 12])), out=out.array)
        assert (out.read() == k).all()
        co.grouped_gemm(a, b, offsets=put(np.array(offsets)), out=out.array)
        assert (out.read() == -(2**31)).all() if dtype == I8 else np.isnan(out.read()).all()
