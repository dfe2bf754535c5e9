"""The user's own function as an epilogue, against the same function on float64 arrays."""

import math

import numpy as np
import pytest
import scipy.special
import torch
from support.epilogue_cases import assert_same, mapped, random_argument, random_function
from support.oracle import integers

import cutlass_ops as co
from cutlass_ops.ops.epilogues import ufuncs
from cutlass_ops.ops.epilogues.activations import ACTIVATIONS
from cutlass_ops.runtime import device

A, B = np.arange(12, dtype="f4").reshape(3, 4), np.arange(20, dtype="f4").reshape(4, 5) - 7


def of_values(function, acc, *arguments, **keywords):
    """Applies a function to given values, which are the bias of a product with nothing to multiply."""
    a, b = np.empty((1, 0), acc.dtype), np.empty((0, len(acc)), acc.dtype)
    return co.gemm(a, b, bias=acc, epilogue=function, epilogue_args=arguments, **keywords)[0]


@pytest.mark.parametrize("seed", range(40))
def test_random_functions(seed):
    random = np.random.default_rng(seed)
    batch, (m, n, k) = random.integers(1, 4, seed % 3), random.choice([1, 7, 40, 136, 200], 3)
    dtype = ("f2", "f4", "f8", "i1")[seed % 4]
    a, b = integers(random, (*batch, m, k), dtype), integers(random, (k, n), dtype)
    arguments = [random_argument(random, (*batch, m, n)) for _ in range(random.integers(4))]
    function, out = random_function(random, len(arguments)), np.empty((*batch, m, n), "f4", "CF"[seed % 5 == 0])
    co.gemm(a, b, epilogue=function, epilogue_args=arguments, out=out, split_k=2 if seed % 7 == 0 else None)
    assert_same(out, mapped(function, a.astype(float) @ b, *arguments))


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(
    ("dtype", "tile"),
    [*(("f2", own) for own in ("128x192_m2", "256x96_swap", "192x72", "64x64_half_swap")), ("f4", "128x96_n2")],
)
def test_a_short_function_of_vectors_on_several_waves_of_short_and_long_tiles(dtype, tile):
    random, side = np.random.default_rng(0), 8 * int(40 * device.current_device().gpu.sm_count ** 0.5)

    def function(acc, column, row, each):
        return np.maximum(acc * column, row) - each

    for k in 40, 136, 1000:
        a, b, bias = (integers(random, own, dtype) for own in ((2, side // 2 + 3, k), (k, side), side))
        arguments = [
            integers(random, own, kind) for own, kind in ((side, "f2"), ((a.shape[1], 1), "f4"), ((2, 1, 1), "i1"))
        ]
        found = co.gemm(a, b, bias=bias, epilogue=function, epilogue_args=arguments, tile=tile)
        assert np.array_equal(found, function(a.astype("f4") @ b + bias, *arguments).astype(dtype))


_SPECIAL = [0.0, 1, -1, 2, 3, -6, 0.5, -0.5, 2.5, 25, 0.1, 1e-3, 77.7, np.inf, -np.inf, np.nan]
_NAMES = sorted(ufuncs.SUPPORTED - {"fma", "where", *ufuncs.BITWISE})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", _NAMES)
def test_every_operation_on_special_values(name, dtype):
    operation = getattr(np, name, None) or getattr(scipy.special, name)
    inputs = [own.ravel() for own in np.meshgrid(*[np.array(_SPECIAL, dtype)] * getattr(operation, "nin", 1))]
    with np.errstate(all="ignore"):
        expected = mapped(operation, *inputs).astype(dtype)
    np.testing.assert_allclose(of_values(operation, *inputs), expected, 6 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


def test_quotients_and_roots_of_whole_numbers_are_exact():
    x, y = (own.ravel() for own in np.meshgrid(*[np.arange(1, 200, dtype="f4")] * 2))
    assert np.array_equal(of_values(lambda acc, y: acc / y + np.sqrt(y * y), x * y, y), x + y)


@pytest.mark.parametrize("name", sorted(ufuncs.OF_COMPLEX.keys() - {"where"}))
def test_every_complex_operation(name):
    operation, parts = getattr(np, name), np.random.default_rng(0).standard_normal((2, 99, 2), "f4")
    inputs = parts.view("c8")[: getattr(operation, "nin", 1), :, 0]
    found, expected = of_values(operation, *inputs), mapped(operation, *inputs)
    assert found.dtype == ("c8" if expected.dtype.kind == "c" else "f4")
    np.testing.assert_allclose(found, expected, 1e-6, 1e-6)


@pytest.mark.parametrize("sizes", [(5, 3, 4), (150, 70, 40)])
@pytest.mark.parametrize(
    ("dtypes", "function", "result"),
    [
        (("c8", "c8"), lambda acc, z: abs(acc) ** 2, "f4"),
        (("c16", "c16"), lambda acc, z: np.where(acc.real > 0, acc.conj() * z, 2j), "c16"),
        (("f4", "c8"), lambda acc, z: acc.imag - z.real, "f4"),
        (("f2", "f2"), lambda acc, z: acc * (1 - 2j) + z, "c8"),
        (("f4", "f4"), lambda acc, z: (acc * z).imag, "f4"),
    ],
)
def test_complex_products_arguments_and_numbers(dtypes, function, result, sizes):
    random, (m, n, k) = np.random.default_rng(0), sizes
    a, b, z = integers(random, (m, k), dtypes[0]), integers(random, (k, n), dtypes[1]), integers(random, n, "c8")
    found = co.gemm(a, b, epilogue=function, epilogue_args=(z,))
    assert found.dtype == result
    assert_same(found, mapped(function, a.astype(np.result_type(a, float)) @ b, z), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_a_gram_product_need_not_stay_symmetric(dtype):
    x = integers(np.random.default_rng(0), (9000, 1024), dtype)
    keywords = {"epilogue": lambda acc: acc.imag + acc.real, "conj_a": True}
    launches = co.explain(co.gemm, x.T, x, **keywords).launches
    assert "function" in launches[-1] if dtype == "c8" else "mirror" in launches[-1]
    rows = {"epilogue": lambda acc, row: acc + row, "epilogue_args": (x[0],)}
    assert "function" in co.explain(co.gemm, x.T, x, **rows).launches[-1]


def test_acc_is_what_the_call_would_return(library):
    random = np.random.default_rng(0)
    a, b, c, row = (integers(random, shape, "f4") for shape in ((50, 40), (40, 72), (50, 72), (72,)))
    own = {"bias": library.put(row), "c": library.put(c), "alpha": 2, "beta": -1, "activation": "relu"}
    found = co.gemm(library.put(a), library.put(b), **own, epilogue=lambda acc, x: x - acc, epilogue_args=[c])
    assert_same(library.get(found), c - np.maximum(2 * a @ b - c + row, 0))


def test_acc_is_not_rounded_first():
    a = np.full((2, 64), 100, "f2")
    assert (co.gemm(a, a.T, epilogue=lambda acc: (acc - 639_000) / 8) == 125).all()


def test_integers_and_float64_are_compared_as_numpy_compares_them():
    ids, acc = 2**60 + np.arange(3), np.ones(3, "f4")
    assert of_values(lambda acc, x, y: acc * (x == y), acc, ids, ids[1:2]).tolist() == [0, 1, 0]
    assert of_values(lambda acc, x: acc * (x > 2**24), acc, 2**24 + np.arange(3, dtype="i4")).tolist() == [0, 1, 1]
    assert of_values(lambda acc, x: (x + acc) - x, acc, np.full(3, 1e12)).tolist() == [1, 1, 1]
    assert of_values(lambda acc, x: np.where(~x, 5, acc), acc, np.array([True, False, True])).tolist() == [1, 5, 1]


def test_changed_numbers_give_new_results_from_the_same_source(library):
    sources, a, b = set(), library.put(A), library.put(B)
    for scale, shift in (1, 1), (0.5, 0), (-3, np.float32(7)), (0, np.inf):
        keywords = {"epilogue": lambda acc, shift: scale * acc + shift, "epilogue_args": (shift,)}  # noqa: B023
        assert_same(library.get(co.gemm(a, b, **keywords)), scale * A @ B + shift)
        sources.add(co.explain(co.gemm, a, b, **keywords).source)
    assert len(sources) == 1


def test_an_argument_may_be_the_output(strided_library):
    out = strided_library.put(before := np.arange(25, dtype="f4").reshape(5, 5))
    expected = B.T @ B * before.T
    co.gemm(*map(strided_library.put, (B.T, B)), epilogue=np.multiply, epilogue_args=(out.T,), out=out)
    assert_same(strided_library.get(out), expected)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("shape", [(8, 1, 1), (2, 1, 1, 1), (1, 1, 9, 1), (2, 8, 9, 9)])
@pytest.mark.parametrize(("name", "taps", "stride"), [("conv2d", 3, 1), ("conv2d", 1, 1), ("conv_transpose2d", 3, 2)])
def test_convolutions(name, taps, stride, shape, groups):
    random, side = np.random.default_rng(0), 4 if stride > 1 else 8 + taps
    x, w, bias, other = (
        integers(random, own, "f4") for own in ((2, 8, side, side), (8, 8 // groups, taps, taps), 8, shape)
    )
    acc = getattr(torch.nn.functional, name)(*map(torch.tensor, (x, w, bias)), stride, groups=groups).numpy()
    found = getattr(co, name)(
        x, w, bias, stride, groups=groups, epilogue=lambda acc, y: abs(acc) * y + 1, epilogue_args=[other]
    )
    assert_same(found, abs(acc) * other + 1)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_has_its_numbers_in_its_source(name):
    explanation = co.explain(co.gemm, A, B, activation=name)
    assert explanation.kernel.endswith(name)
    assert "struct Expression" in explanation.source
    assert "numbers" not in explanation.source


def test_no_text_of_the_user_s_reaches_the_source():
    class Number(float):
        __repr__ = __str__ = __format__ = lambda *_: "secret"

    def secret(secret_acc, secret_row):
        """secret"""
        return secret_acc * Number(123.25) + secret_row

    explanation = co.explain(co.gemm, A, B, epilogue=secret, epilogue_args=(B[0],))
    assert not any(text in explanation.source + "".join(explanation.launches) for text in ("secret", "123"))


def _assigning(acc):
    acc[acc < 0] = 0


def _too_long(acc):
    while True:
        acc = abs(acc)


def _from_another_call(acc, kept=[]):  # noqa: B006
    co.gemm(A, B, epilogue=lambda inner: kept.append(inner) or inner)
    return acc + kept.pop()


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"epilogue": lambda acc: acc if acc > 0 else 0}, TypeError, "branches on the data.*np.where"),
        ({"epilogue": lambda acc: max(acc, 0)}, TypeError, "branches on the data.*np.maximum"),
        ({"epilogue": math.exp}, TypeError, "as a Python number.*np.exp"),
        ({"epilogue": np.cumsum}, TypeError, "calls cumsum, which is not supported.*ufuncs"),
        ({"epilogue": scipy.special.gamma}, TypeError, "calls gamma, which is not supported"),
        ({"epilogue": np.add.reduce}, TypeError, "calls add.reduce.*reduce="),
        ({"epilogue": lambda acc: acc.sum()}, AttributeError, r"uses \.sum.*reduce="),
        ({"epilogue": lambda acc: np.exp(acc, out=acc)}, TypeError, "exp with out="),
        ({"epilogue": torch.exp}, TypeError, "torch's exp.*numpy's"),
        ({"epilogue": np.asarray}, TypeError, "makes an array"),
        ({"epilogue": _assigning}, TypeError, "indexes the data.*np.where"),
        ({"epilogue": lambda acc: B[0] - acc}, TypeError, "an array that it was not given.*epilogue_args"),
        ({"epilogue": _from_another_call}, TypeError, "a Traced from outside"),
        ({"epilogue": lambda acc: (acc, acc)}, TypeError, "returned a tuple"),
        ({"epilogue": lambda acc: acc & (acc > 0)}, TypeError, "bitwise_and.*parentheses"),
        ({"epilogue": lambda acc: np.tanh(1j * acc)}, TypeError, "tanh to a complex value; take abs"),
        ({"epilogue": lambda acc: 1j * acc, "out_dtype": "float32"}, TypeError, "result of epilogue is complex"),
        ({"epilogue": abs, "out_dtype": "int32"}, TypeError, "the result is int32"),
        ({"epilogue": lambda acc: acc == 2**60 + 1}, ValueError, "an integer of 2.53 or more.*int64 array"),
        ({"epilogue": _too_long}, ValueError, "more than 512 operations"),
        ({"epilogue": lambda acc: sum(acc * i for i in range(70))}, ValueError, "64 numbers"),
        ({"epilogue": "relu"}, TypeError, "epilogue is 'relu'.*activation="),
        ({"epilogue_args": (1,)}, TypeError, "no epilogue"),
        ({"epilogue": np.add, "epilogue_args": B[0]}, TypeError, "epilogue_args is of type ndarray; pass a tuple"),
        ({"epilogue": np.add, "epilogue_args": [1] * 9}, ValueError, "9 entries, and the limit is 8"),
        ({"epilogue": np.add, "epilogue_args": [None]}, TypeError, r"epilogue_args\[0\] is None"),
        ({"epilogue": np.add, "epilogue_args": ["x"]}, TypeError, r"epilogue_args\[0\] is of type str"),
        ({"epilogue": np.add, "epilogue_args": [np.ones(5, "u8")]}, TypeError, r"epilogue_args\[0\] has dtype uint64"),
        (
            {"epilogue": lambda acc, x, y: acc, "epilogue_args": (1, np.ones(3))},
            ValueError,
            r"epilogue_args\[1\] has shape \(3,\), which does not broadcast.*\[:, None\]",
        ),
    ],
)
def test_what_is_refused_is_named_and_nothing_is_written(keywords, error, message):
    out = None if "out_dtype" in keywords else np.full((3, 5), 7, "f4")
    with pytest.raises(error, match=message):
        co.gemm(A, B, out=out, **keywords)
    assert out is None or (out == 7).all()
