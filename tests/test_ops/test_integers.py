"""Products of integers and bools are exact, have numpy's dtypes, and wrap as numpy's do."""

import itertools

import dask.array
import numpy as np
import pytest
from support.contraction_cases import INTEGERS, numpy_result_type
from support.oracle import F32, F64

import cutlass_ops as co


def over_the_whole_range(seed, shape, dtype):
    random = np.random.default_rng(seed)
    if np.dtype(dtype) == np.bool_:
        return random.random(shape) < 0.1
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations_with_replacement(INTEGERS, 2)), ids=str)
def test_every_pair_gives_numpy_s_result(first, second):
    a, b = over_the_whole_range(0, (37, 70), first), over_the_whole_range(1, (70, 41), second)
    dtype = numpy_result_type(a, b)
    if dtype == F64:  # a signed operand and uint64, of which sums are exact only while they are small
        a, b = a % 100, b % 100
    assert_same(co.gemm(a, b), np.matmul(a, b, dtype=dtype))


@pytest.mark.parametrize("sizes", [(1, 1, 70_001), (300, 1, 129), (2, 300, 64), (130, 136, 144), (3, 4, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_every_kind_of_shape(dtype, sizes, library):
    m, n, k = sizes
    a, b = over_the_whole_range(0, (m, k), dtype), over_the_whole_range(1, (k, n), dtype)
    assert_same(library.get(co.gemm(library.put(a), library.put(b))), a @ b)


@pytest.mark.parametrize(
    ("operands", "result"),
    [
        ("int8", "int8"),
        ("int8", "int64"),
        ("int32", "int64"),
        ("int64", "int16"),
        ("bool", "int32"),
        ("uint8", "uint32"),
    ],
)
@pytest.mark.parametrize("sizes", [(5, 3, 50), (64, 64, 256)], ids=str)
def test_an_integer_result_is_the_exact_sum_wrapped_once(operands, result, sizes):
    m, n, k = sizes
    a, b = over_the_whole_range(0, (m, k), operands), over_the_whole_range(1, (k, n), operands)
    assert_same(co.gemm(a, b, out_dtype=result), np.matmul(a, b, dtype=np.int64).astype(result))


@pytest.mark.parametrize("side", [2, 40])
def test_a_long_int8_sum_does_not_wrap_in_int64(side):
    a = np.full((side, 200_000), -128, np.int8)
    assert_same(co.gemm(a, a.T, out_dtype="int64"), np.full((side, side), 200_000 << 14))


def test_integer_addends_keep_the_result_exact_and_any_other_epilogue_gives_float64():
    a, bias = np.array([[2**31 + 1]]), np.array([1], np.int8)
    assert_same(co.gemm(a, a, bias=bias, c=a), a * a + a + 1)
    assert_same(co.gemm(a // 1024, a // 1024, alpha=0.5, bias=bias), np.array([[2.0**41 + 1]]))
    assert_same(co.gemm(a // 1024, a // 1024, bias=bias.astype(F32)), np.array([[2.0**42 + 1]]))


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        ("float32", {"out_dtype": "int64"}, "only for integer operands"),
        ("int32", {"out_dtype": "int32", "alpha": 2}, "with no scale"),
        ("int32", {"out_dtype": "int32", "bias": np.ones(2, np.int64)}, "a c or bias that int32 holds"),
        ("int32", {"out_dtype": "bool"}, "only for bool operands"),
    ],
)
def test_a_result_that_would_lose_something_is_refused(dtype, keywords, message):
    with pytest.raises(TypeError, match=message):
        co.gemm(np.ones((2, 2), dtype), np.ones((2, 2), dtype), **keywords)


def test_other_ops_still_refuse_wide_integers():
    a = np.ones((4, 4), np.int32)
    for call in (lambda: co.grouped_gemm([a], [a]), lambda: co.gather_gemm(a, a), lambda: co.conv1d(a, a[..., None])):
        with pytest.raises(TypeError, match="this op's only integer kernel is for int8"):
            call()
    with pytest.raises(TypeError, match=r"a has dtype int64.*a\.astype\('float64'\)"):
        co.gather_gemm(a.astype(np.int64), a.astype(np.int64))
    with pytest.raises(TypeError, match=r"b has dtype uint8.*only integer kernel"):
        co.gather_gemm(a.astype(np.int8), a.astype(np.uint8))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64"])
def test_dask_adds_its_chunks_as_numpy_would(dtype):
    a, b, c = (over_the_whole_range(seed, (12, 12), dtype) for seed in range(3))
    result = co.gemm(dask.array.from_array(a, 5), b, bias=c[0], c=c)
    assert_same(result.compute(scheduler="synchronous"), a @ b + c + c[0])
