"""numpy.matmul's shape rules, and every memory layout."""

import itertools

import numpy as np
import pytest
from support.guarded import Guarded, poisoned
from support.libraries import LIBRARIES
from support.oracle import BF16, F16, F32, assert_exact, integers, product

import cutlass_ops as co


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5, 7), (7, 3)),
        ((1, 37), (37, 13)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((5, 1), (1, 3)),
        ((4, 5, 8), (8, 16)),
        ((5, 8), (4, 8, 16)),
        ((8,), (4, 8, 16)),
        ((4, 5, 8), (8,)),
        ((5, 8), (4, 8, 1)),
        ((2, 3, 5, 8), (2, 3, 8, 16)),
        ((2, 1, 5, 8), (3, 8, 16)),
        ((2, 1, 4, 5, 7), (1, 3, 1, 7, 3)),
        ((2, 1, 4, 1, 5, 8), (1, 3, 1, 2, 8, 16)),
        ((0, 5), (5, 3)),
        ((2, 5), (5, 0)),
        ((0, 2, 5), (1, 5, 3)),
        ((2, 0), (0, 3)),
        ((0,), (0,)),
    ],
    ids=str,
)
def test_shape_rules(library, random, a_shape, b_shape):
    a, b = integers(random, a_shape), integers(random, b_shape)
    for _ in range(3):  # the later calls take the warm path
        result = co.gemm(library.put(a), library.put(b))
        assert library.owns(result)
        assert_exact(library.get(result), product(a, b))


def test_matmul_takes_gemm_s_keywords(random):
    a, bias = integers(random, (5, 5), F16), integers(random, (5,), F16)
    assert_exact(co.matmul(a, a, bias=bias, alpha=2), 2 * product(a, a) + bias)


@pytest.mark.parametrize("orders", list(itertools.product(("row", "column"), repeat=3)), ids="-".join)
def test_every_transposition(library, random, orders):
    a, b, bias = (integers(random, shape, BF16) for shape in ((24, 40), (40, 56), 56))
    left, right = Guarded(library, a, orders[0]), Guarded(library, b, orders[1])
    out = poisoned(library, (24, 56), BF16, order=orders[2])
    keywords = {"bias": library.put(bias), "activation": "relu", "out": out.array}
    assert co.gemm(left.array, right.array, **keywords) is out.array
    assert_exact(out.read(), product(a, b, bias=bias, activation="relu"))
    assert co.explain(co.gemm, left.array, right.array, **keywords).copies == ()


@pytest.mark.parametrize("columns", [4, 5])
def test_out_as_the_first_columns_of_a_wider_buffer(library, random, columns):
    a, b = integers(random, (9, 16)), integers(random, (16, columns))
    buffer = library.put(np.full((9, 16), 7, F16))
    co.gemm(library.put(a), library.put(b), out=buffer[:, :columns])
    assert_exact(library.get(buffer), np.hstack([product(a, b), np.full((9, 16 - columns), 7)]))


@pytest.mark.parametrize("size", [2, 1024])
def test_out_is_both_inputs(library, random, size):
    values = integers(random, (size, size))
    for _ in range(3):  # a warm plan for separate arrays must not serve these
        co.gemm(library.put(values), library.put(values), out=library.put(values))
        a = library.put(values)
        co.gemm(a, a, out=a)
        assert_exact(library.get(a), product(values, values))


@pytest.mark.parametrize("overlapping", ["a", "b", "c", "bias"])
def test_out_partly_overlaps_an_input(library, random, overlapping):
    values = integers(random, (600, 400))
    buffer, others = library.put(values), {name: integers(random, (400, 400)) for name in "abc"}
    part = np.s_[300] if overlapping == "bias" else np.s_[:400]
    given = {**{name: library.put(x) for name, x in others.items()}, overlapping: buffer[part]}
    co.gemm(**given, out=buffer[200:])
    assert_exact(library.get(buffer), np.vstack([values[:200], product(**{**others, overlapping: values[part]})]))


def test_c_is_out(library, random):
    a, b, c = (integers(random, shape) for shape in ((300, 72), (72, 200), (300, 200)))
    left, right, total = map(library.put, (a, b, c))
    for _ in range(3):
        co.gemm(left, right, c=total, out=total)
    assert_exact(library.get(total), product(a, b, c=c, alpha=3))
    assert co.explain(co.gemm, left, right, c=total, out=total).copies == ()


@pytest.mark.parametrize("name", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_negative_strides(name, random):
    library = LIBRARIES[name].loaded()
    a, b, c = (integers(random, shape) for shape in ((3, 70, 40), (40, 24), (70, 24)))
    out = library.put(np.zeros((3, 70, 24), F16))
    for a_index in (np.s_[:, :, ::-1], np.s_[:, ::-1], np.s_[::-1]):
        arrays = library.put(a)[a_index], library.put(b)[::-1, ::-1]
        co.gemm(*arrays, c=library.put(c)[::-1, ::-1], out=out[:, ::-1, ::-1])
        assert_exact(library.get(out)[:, ::-1, ::-1], product(a[a_index], b[::-1, ::-1], c=c[::-1, ::-1]))


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (0, 0), (1, 1), (8, 1)], ids=str)
def test_broadcast_and_sliding_window_views(library, random, strides):
    flat, b = integers(random, 400), integers(random, (24, 16))
    a = LIBRARIES["numpy"].view(flat, 0, (33, 24), strides)
    result = co.gemm(library.view(library.put(flat), 0, (33, 24), strides), library.put(b))
    assert_exact(library.get(result), product(a, b))


def test_a_shifted_view_right_after_the_same_shape_aligned(library, random):
    a, b = integers(random, (64, 64)), integers(random, (64, 64))
    for shift in (0, 0, 0, 1, 0, 4, 2, 1):
        left, right = (Guarded(library, values, shift=shift) for values in (a, b))
        out = poisoned(library, (64, 64), F16, shift=shift)
        co.gemm(left.array, right.array, out=out.array)
        assert_exact(out.read(), product(a, b))


def test_heads_that_interleave_with_rows_are_read_in_place(library, random):
    q, k = integers(random, (2, 40, 3, 64)), integers(random, (2, 50, 3, 64))
    left, right = library.put(q).swapaxes(1, 2), library.put(k).swapaxes(1, 2).swapaxes(2, 3)
    assert_exact(library.get(co.gemm(left, right)), product(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1)))
    plan = co.explain(co.gemm, left, right)
    assert (plan.copies, len(plan.launches)) == ((), 1)


@pytest.mark.parametrize("batch", [65535, 65536, 70000])
def test_more_matrices_than_a_grid_axis_holds(library, random, batch):
    a, b = integers(random, (batch, 2, 3)), integers(random, (batch, 3, 2))
    assert_exact(library.get(co.gemm(library.put(a), library.put(b))), product(a, b))


@pytest.mark.parametrize("transposed", [False, True])
def test_more_tiles_than_a_grid_axis_holds(device_library, random, transposed):
    a, b = integers(random, (2, 4)), np.tile(integers(random, (4, 1000)), 20000)
    left, right = device_library.put(a), device_library.put(b)
    result = co.gemm(right.T, left.T).T if transposed else co.gemm(left, right)
    assert np.array_equal(
        device_library.get(result).view("u2"), np.tile(product(a, b[:, :1000]).astype(F16) + 0, 20000).view("u2")
    )


@pytest.mark.gpu
@pytest.mark.parametrize("width", [64, 63])
def test_arrays_past_two_to_the_31_elements(random, width):
    library = LIBRARIES["torch"].loaded()
    block, b = integers(random, (1021, width)), integers(random, (width, width))
    a = library.put(block).repeat(34000, 1)
    assert a.numel() > 2**31
    result = co.gemm(a, library.put(b))
    assert_exact(library.get(result[-1021:]), product(block, b))
    assert (result.view(34000, 1021, width) == result[-1021:]).all()
    del a, result
    library.module.cuda.empty_cache()


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_layouts_and_epilogues(library, seed):
    random = np.random.default_rng(seed)
    m, n, k = np.exp(random.uniform(0, np.log([300, 300, 1500]))).astype(int).tolist()
    batch, dtype = tuple(random.integers(1, 4, random.integers(4)).tolist()), (F16, BF16)[seed % 2]

    def layout():
        align, pad, shift, step = (
            random.choice(o).item() for o in ([1, 8, 8], [0, 0, 2, 8], [0, 0, 0, 1, 4], [1] * 5 + [2])
        )
        return {"order": random.choice(["row", "column"]), "align": align, "pad": pad, "shift": shift, "step": step}

    def partly_broadcast(shape):
        return tuple(extent if random.random() < 0.7 else 1 for extent in shape)

    values = {
        "a": integers(random, (*batch, m, k), dtype),
        "b": integers(random, (*partly_broadcast(batch), k, n), dtype),
    }
    for name in ("c", "bias"):
        if random.random() < 0.4:
            values[name] = integers(random, partly_broadcast((*batch, m, n)), (dtype, F32)[random.integers(2)])
    scalars = {"alpha": 0.5, "beta": -2, "activation": (None, "relu")[random.integers(2)]}
    guarded = {name: Guarded(library, array, **layout()) for name, array in values.items()}
    out = poisoned(library, (*batch, m, n), (dtype, F32)[random.integers(2)], **layout())

    split_k = (None, None, 3)[random.integers(3)]
    co.gemm(**{name: array.array for name, array in guarded.items()}, **scalars, out=out.array, split_k=split_k)
    assert_exact(out.read(), product(**values, **scalars))
    for array in guarded.values():
        array.assert_unchanged()
