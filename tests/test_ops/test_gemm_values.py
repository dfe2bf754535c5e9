"""Accumulation, the epilogue and special values."""

import numpy as np
import pytest
from support.families import own_tile
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import ACTIVATIONS, BF16, F16, F32, assert_close, assert_exact, integers, product, wide

import cutlass_ops as co


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("split_k", [1, 2, 8, 32])
def test_partial_sums_stay_in_float32_and_the_epilogue_applies_once(library, split_k):
    a = np.ones((8, 8192), F16)
    b = np.repeat(np.array([32] * 4096 + [-32] * 4095 + [-31], F16)[:, None], 16, axis=1)
    left, right, bias = map(library.put, (a, b, np.arange(-8, 8).astype(F16)))
    assert_exact(library.get(co.gemm(left, right, split_k=split_k)), np.ones((8, 16)))
    result = co.gemm(left, right, bias=bias, activation="relu", split_k=split_k)
    assert_exact(library.get(result), np.tile(np.maximum(np.arange(-7, 9), 0), (8, 1)))


def test_beta_zero_does_not_read_c(library, random):
    a, b = integers(random, (20, 16)), integers(random, (16, 24))
    c, out = poisoned(library, (20, 24), F16), poisoned(library, (20, 24), F16)
    for _ in range(2):  # a warm plan that reads c must not serve beta=0
        co.gemm(library.put(a), library.put(b), c=c.array, beta=1, out=out.array)
    co.gemm(library.put(a), library.put(b), c=c.array, beta=0, out=out.array)
    assert_exact(out.read(), product(a, b))


def test_an_empty_sum_leaves_the_epilogue(library):
    a, b, c = map(library.put, (np.ones((2, 0), F16), np.ones((0, 3), F16), np.ones((2, 3), F16)))
    assert_exact(library.get(co.gemm(a, b, c=c, beta=3)), np.full((2, 3), 3))
    out = poisoned(library, (2, 3), F16, order="column")
    co.gemm(a, b, out=out.array)
    assert_exact(out.read(), np.zeros((2, 3)))


def test_scalars_change_between_warm_calls(library, random):
    a, b, c = (integers(random, (32, 32)) for _ in range(3))
    left, right, addend = map(library.put, (a, b, c))
    for alpha, beta in [(1, 1), (2, -1), (0.25, 4), (np.float32(3), np.int64(2)), (0, 1)]:
        result = co.gemm(left, right, c=addend, alpha=alpha, beta=beta)
        assert_exact(library.get(result), product(a, b, c=c, alpha=alpha, beta=beta))
    assert_exact(library.get(co.gemm(left, right, alpha=2, scale_a=0.25, scale_b=-4)), product(a, b, alpha=-2))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(library, random, activation):
    a, b = (random.standard_normal(shape).astype(BF16) for shape in ((70, 48), (48, 40)))
    c, bias = random.standard_normal((70, 40)).astype(BF16), random.standard_normal(40).astype(F32)
    scalars = {"alpha": 0.7, "beta": 1.3, "activation": activation}
    result = co.gemm(
        *map(library.put, (a, b)), c=library.put(c), bias=library.put(bias), out_dtype="float32", **scalars
    )
    assert_close(library.get(result), product(a, b, c, bias, **scalars), a, b)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan_and_survive_extremes(activation):
    bias = np.array([np.nan, 0, 1e4, -1e4, 3e38, -3e38, 100, -100], F32)
    a, b = np.zeros((1, 8), F16), np.zeros((8, 8), F16)
    result = co.gemm(a, b, bias=bias, activation=activation, out_dtype="float32")
    np.testing.assert_allclose(result, product(a, b, bias=bias, activation=activation), rtol=1e-6, atol=1e-30)


def test_infinities_and_nan_reach_only_their_own_rows_and_columns(library):
    a, b = np.ones((70, 75), F16), np.ones((75, 37), F16)
    a[3, 74], a[69, 0], b[74, 5], b[1, 36] = np.inf, np.nan, 0, -np.inf
    with np.errstate(invalid="ignore"):
        expected = product(a, b)
    for pad in (0, 5):
        result = co.gemm(Guarded(library, a, align=1, pad=pad).array, Guarded(library, b, align=1, pad=pad).array)
        assert_exact(library.get(result), expected)


def test_alpha_applies_before_rounding():
    a, b = np.full((8, 64), 256, F16), np.full((64, 8), 256, F16)
    assert_exact(co.gemm(a, b, alpha=2**-12), np.full((8, 8), 1024))
    assert np.isposinf(co.gemm(a, b)).all()


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("out_dtype", [None, F32], ids=str)
def test_real_valued_data_is_rounded_once(random, dtype, out_dtype):
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((128, 4096), (4096, 128)))
    result = co.gemm(a, b, out_dtype=out_dtype)
    assert result.dtype == (out_dtype or dtype)
    assert_close(result, product(a, b), a, b)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_the_error_bound_catches_planted_faults(random, dtype):
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((128, 4096), (4096, 128)))
    halves_rounded = sum(wide(product(a[:, part], b[part]).astype(dtype)) for part in (np.s_[:2048], np.s_[2048:]))
    for faulty in (np.zeros((128, 128)), product(a[:, 1:], b[1:]), halves_rounded):
        with pytest.raises(AssertionError, match="times its bound"):
            assert_close(faulty.astype(dtype), product(a, b), a, b)


def test_the_guard_band_catches_a_planted_overrun():
    guarded = poisoned(LIBRARIES["numpy"], (4, 4), F16)
    np.lib.stride_tricks.as_strided(guarded.array, (4, 5))[2, 4] = 1
    with pytest.raises(AssertionError, match="guard band"):
        guarded.read()


@pytest.mark.parametrize(("tile", "split_k"), [("64x32_k4", 4), ("64x32_k4", 32), ("128x64", 16)])
def test_split_k_repeats_bit_for_bit(device_library, random, tile, split_k):
    a, b = (device_library.put(random.standard_normal(shape).astype(F16)) for shape in ((96, 16384), (16384, 96)))
    results = [co.gemm(a, b, out_dtype="float32", tile=own_tile(tile), split_k=split_k) for _ in range(20)]
    assert len({device_library.get(result).tobytes() for result in results}) == 1


@pytest.mark.parametrize("hint", [*co.Hint, co.Hint.FORWARD | co.Hint.BACKWARD_WEIGHT], ids=str)
def test_a_hint_changes_no_precision(random, hint):
    a, b = (random.standard_normal(shape).astype(F16) for shape in ((16, 4096), (4096, 16)))
    assert_close(co.gemm(a, b, hint=hint, out_dtype=F32), product(a, b), a, b)
