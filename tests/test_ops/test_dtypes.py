"""Every dtype through gemm: results, promotion, scales and complex numbers."""

import itertools

import numpy as np
import pytest
from support.families import own_tile
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import (
    ACTIVATIONS,
    BF16,
    C64,
    C128,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    assert_exact,
    integers,
    product,
    wide,
)

import cutlass_ops as co
from cutlass_ops.diagnostics.explanation import intercept

RESULTS = {F32: F32, F64: F64, C64: C64, C128: C128, I8: I32, E4M3: BF16, E5M2: BF16}
NUMPY_S_OWN = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905


@pytest.fixture
def random():
    return np.random.default_rng(0)


def run(library, a, b, **keywords):
    arrays = {name: library.put(x) if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    result = co.gemm(library.put(a), library.put(b), **arrays)
    assert library.owns(result)
    return library.get(result)


def result_dtype(a, b, **keywords):
    return intercept(co.gemm, np.ones((2, 2), a), np.ones((2, 2), b), **keywords).lower().problem.out.dtype.numpy


@pytest.mark.parametrize("dtype", RESULTS, ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(3, 5, 20), (1, 1, 1), (2, 3, 0), (40, 24, 144)])
def test_each_dtype_gives_its_result(library, random, dtype, m, n, k):
    a, b = integers(random, (m, k), dtype), integers(random, (k, n), dtype)
    result = run(library, a, b)
    assert result.dtype == RESULTS[dtype]
    assert_exact(result, product(a, b))


@pytest.mark.parametrize("dtype", [F32, F64, C64, I8, E4M3], ids=str)
def test_every_layout_with_broadcast_batches(library, random, dtype):
    a, b = integers(random, (2, 1, 24, 48), dtype), integers(random, (3, 48, 40), dtype)
    for orders in itertools.product(("row", "column"), repeat=3):
        out = poisoned(library, (2, 3, 24, 40), RESULTS[dtype], order=orders[2])
        factors = (Guarded(library, x, order, align=16, pad=16).array for x, order in zip((a, b), orders, strict=False))
        co.gemm(*factors, out=out.array)
        assert_exact(out.read(), product(a, b))


@pytest.mark.parametrize("dtype", [F32, F64, C128, I8], ids=str)
def test_gaps_in_every_array(library, random, dtype):
    a, b = integers(random, (19, 133), dtype), integers(random, (133, 7), dtype)
    out = poisoned(library, (19, 7), RESULTS[dtype], step=2)
    co.gemm(Guarded(library, a, step=3).array, Guarded(library, b, "column", step=2).array, out=out.array)
    assert_exact(out.read(), product(a, b))


@pytest.mark.parametrize("dtype", [F32, F64, C64], ids=str)
def test_a_factor_may_be_the_result(library, random, dtype):
    values = integers(random, (136, 136), dtype)
    a = library.put(values)
    co.gemm(a, a, c=a, out=a)
    assert_exact(library.get(a), product(values, values, c=values))


@pytest.mark.parametrize("dtype", [F16, F32, I8], ids=str)
def test_a_lone_column_of_one_broadcast_number(library, dtype):
    column = library.view(library.put(np.array([3], dtype)), 0, (70, 1), (0, 0))
    b = np.arange(9, dtype=dtype)[None]
    assert_exact(library.get(co.gemm(column, library.put(b), tile=own_tile("64x64"))), product(np.full((70, 1), 3), b))


def strange_view(library, random, shape, dtype):
    """Values, and a view of them whose axes come in any order, with gaps or broadcast."""
    strides, reach = [0] * len(shape), int(random.choice([1, 1, 1, 2]))
    for axis in random.permutation(len(shape)):
        if random.random() > 0.15:
            strides[axis], reach = reach, reach * shape[axis] + int(random.choice([0, 0, 1, 16]))
    flat, layout = integers(random, reach + 1, dtype), (int(random.integers(2)), shape, strides)
    return LIBRARIES["numpy"].view(flat, *layout), library.view(library.put(flat), *layout)


@pytest.mark.parametrize("seed", range(24))
def test_random_dtypes_layouts_and_epilogues(library, seed):
    random = np.random.default_rng(seed)
    types = [F16, BF16, F32, F32, F64, C64, C128, I8, E4M3]
    a_type = types[seed % len(types)]
    b_type = a_type if random.random() < 0.7 else types[random.integers(len(types))]
    batch, (m, n, k) = (2,) * random.integers(3), random.choice([1, 1, 2, 7, 16, 37, 130], 3).tolist()
    wanted = {"a": ((*batch, m, k), a_type), "b": ((*batch, k, n), b_type)}
    terms = {"c": ((*batch, m, n), F32), "bias": ((n,), F16), "scale_a": ((m, 1), F32), "scale_b": ((n,), F64)}
    wanted |= {name: term for name, term in terms.items() if random.random() < 0.3}
    drawn = {name: strange_view(library, random, *term) for name, term in wanted.items()}
    result = co.gemm(**{name: view for name, (_, view) in drawn.items()})
    assert_exact(library.get(result), product(**{name: values for name, (values, _) in drawn.items()}))


def test_numpy_s_dtypes_promote_as_in_numpy():
    for a, b in itertools.product(NUMPY_S_OWN, repeat=2):
        expected = np.promote_types(a, b)
        assert result_dtype(a, b) == (I32 if expected == I8 else expected), (a, b)


MIXES = [
    (BF16, F16, F32),
    (BF16, I8, BF16),
    (E4M3, F16, F16),
    (E5M2, BF16, BF16),
    (E4M3, E5M2, BF16),
    (I8, E4M3, F16),
    (F32, F64, F64),
    (F16, F32, F32),
    (F32, C64, C64),
    (C64, F64, C128),
    ("i8", F32, F64),
    ("?", I8, I32),
    ("u1", F16, F16),
]


@pytest.mark.parametrize(("a_type", "b_type", "expected"), MIXES, ids=str)
def test_mixed_factors(library, random, a_type, b_type, expected):
    a, b = abs(integers(random, (21, 35), F32)).astype(a_type), integers(random, (35, 19), b_type)
    result = run(library, a, b)
    assert result.dtype == expected
    assert_exact(result, product(a, b))


def test_int8_is_exact_beyond_float32(library):
    a, b = np.full((1, 1041), 127, I8), np.full((1041, 1), 127, I8)
    for keywords, expected in (({}, 16790289), ({"split_k": 3}, 16790289), ({"out_dtype": F64, "alpha": 2}, 33580578)):
        assert run(library, a, b, **keywords).item() == expected
    assert run(library, a, b, c=np.array([[2**30]], I32), out_dtype=I32).item() == 2**30 + 16790289


def test_int8_over_its_whole_range(library, random):
    a, b = random.integers(-128, 128, (40, 5000), I8), random.integers(-128, 128, (5000, 24), I8)
    assert_exact(run(library, a, b), product(a, b))


@pytest.mark.parametrize(
    "keywords",
    [{"alpha": 2}, {"scale_a": 1}, {"scale_b": np.ones(2, F32)}, {"bias": np.ones(2, I8)}, {"activation": "relu"}],
    ids=lambda keywords: next(iter(keywords)),
)
def test_int8_with_a_scale_or_an_epilogue_gives_float32_and_cannot_give_a_cut_integer(keywords):
    assert result_dtype(I8, I8, **keywords) == F32
    fractional = {name: x.astype(F32) if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    with pytest.raises(TypeError, match="the result is int32, which is only for"):
        result_dtype(I8, I8, **fractional, out_dtype=I32)


def test_one_signature_with_and_without_a_scale(library):
    a = library.put(np.ones((4, 4), I8))
    for alpha, dtype in 2 * ((1, I32), (0.5, F32), (3, F32)):
        result = library.get(co.gemm(a, a, alpha=alpha))
        assert (result.dtype, result[0, 0]) == (dtype, 4 * alpha)


@pytest.mark.parametrize("dtype", [E4M3, I8], ids=str)
@pytest.mark.parametrize("split_k", [1, 2])
def test_scales_per_tensor_row_and_column(library, random, dtype, split_k):
    a, b = integers(random, (257, 272), dtype), integers(random, (272, 40), dtype)
    for shapes in (((), ()), (257, 40), ((257, 1), (1, 1)), (1, (1, 40))):
        scale_a, scale_b = (np.asarray(random.choice([0.25, -1, 3], shape), F32) for shape in shapes)
        result = run(library, a, b, scale_a=scale_a, scale_b=scale_b, split_k=split_k)
        assert_exact(result, product(a, b, scale_a=scale_a, scale_b=scale_b))


def test_scales_that_differ_along_the_batch(library, random):
    a, b = integers(random, (3, 8, 32), E4M3), integers(random, (32, 16), E4M3)
    for shapes in (((3, 8, 1), (1, 16)), ((3, 1, 1), (3, 1, 16)), ((8, 1), (1, 16))):
        scales = {
            name: integers(random, shape, F32) for name, shape in zip(("scale_a", "scale_b"), shapes, strict=True)
        }
        assert_exact(run(library, a, b, **scales), product(a, b, **scales))
    scale_b = integers(random, (3, 1, 16), F32)  # merging the batch into m would make this a matrix
    assert_exact(run(library, a[:, :1], b, scale_b=scale_b), product(a[:, :1], b, scale_b=scale_b))


def test_float8_keeps_its_accuracy_at_large_k(library, random):
    a, b = (random.uniform(0.5, 2, shape).astype(E4M3) for shape in ((16, 65536), (65536, 16)))
    error = wide(run(library, a, b, out_dtype=F32, split_k=1)) / product(a, b) - 1
    assert np.abs(error).max() < 2**-10


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_a_float8_result_saturates(library, dtype):
    a, b = np.array([[1e5], [-1e5], [3], [np.nan]], BF16), np.ones((1, 8), BF16)
    result = run(library, a, b, out_dtype=dtype.name)
    assert_exact(result, product(a, b))
    assert np.isfinite(wide(result[:3])).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_float64_stays_float64_through_the_epilogue(library, random, activation):
    a, b, c, bias = (random.standard_normal(shape) for shape in ((33, 50), (50, 18), (33, 18), 18))
    keywords = {"c": c, "bias": bias, "alpha": 0.1, "beta": 1 / 3, "activation": activation}
    np.testing.assert_allclose(run(library, a, b, **keywords), product(a, b, **keywords), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [(C64, 2e-5), (C128, 1e-13)], ids=str)
@pytest.mark.parametrize(("m", "n"), [(33, 18), (2, 150)])
def test_complex_factors_scalars_and_addends(library, random, dtype, tolerance, m, n):
    a, b, c, bias = (
        (random.standard_normal(shape) + 1j * random.standard_normal(shape)).astype(dtype)
        for shape in ((m, 70), (70, n), (m, n), n)
    )
    for keywords in ({"alpha": 0.1}, {"alpha": 0.3 - 0.1j}, {"c": c, "beta": np.complex64(2j), "bias": bias.real}):
        np.testing.assert_allclose(run(library, a, b, **keywords), product(a, b, **keywords), rtol=0, atol=tolerance)


def test_real_factors_with_a_complex_result(library, random):
    a, b = integers(random, (5, 9), F16), integers(random, (9, 6), F16)
    assert_exact(run(library, a, b, alpha=1j, out_dtype=C64), product(a, b, alpha=1j))


def test_float64_addends_leave_a_float32_product_float32(library, random):
    a, b, c = integers(random, (24, 16), F32), integers(random, (16, 24), F32), integers(random, (24, 24), F64)
    result = run(library, a, b, c=c, bias=c[0])
    assert result.dtype == F32
    assert_exact(result, product(a, b, c, c[0]))


def test_a_complex_result_takes_no_activation():
    with pytest.raises(ValueError, match="'relu', which is not defined for a complex64 result"):
        result_dtype(C64, C64, activation="relu")
