"""Products that are reduced, against numpy on the whole product."""

import numpy as np
import pytest
from support.epilogue_cases import REDUCTIONS, assert_same, mapped, random_argument, random_function, reduced
from support.oracle import integers

import cutlass_ops as co
from cutlass_ops.dispatch import host_panels
from cutlass_ops.frontends.base import DeviceBuffer
from cutlass_ops.planning import panels
from cutlass_ops.planning.reduction import stored
from cutlass_ops.problems.arrays import ArraySpec
from cutlass_ops.problems.dtypes import float32
from cutlass_ops.runtime import device

A, B = np.ones((3, 4), "f4"), np.ones((4, 5), "f4")
TILES = {
    "f2": ("128x256_m2_reduce", "64x64_half_reduce", "128x64_portable_reduce"),
    "f4": ("128x128_reduce", "64x64_portable_reduce", "64x64_fma_reduce"),
    "f8": ("64x64_portable_reduce", "32x64_portable_reduce"),
    "i1": ("128x128_reduce", "32x128_portable_reduce"),
}


def _case(seed, sizes, dtype):
    random, reduce, axis = np.random.default_rng(seed), REDUCTIONS[seed % 8], -1 - seed // 8 % 2
    batch, (m, n, k) = random.integers(1, 3, seed % 3), random.choice(sizes, 3)
    a, b = integers(random, (*batch, m, k), dtype), integers(random, (*batch[seed % 2 :], k, n), dtype)
    arguments = [random_argument(random, (*batch, m, n)) for _ in range(random.integers(1, 4))]
    function, bias = random_function(random, len(arguments)), integers(random, n, "f4")
    keywords = {"bias": bias, "epilogue": function, "epilogue_args": arguments, "reduce": reduce, "axis": axis}
    expected = reduced(mapped(function, a.astype(float) @ b + bias, *arguments), reduce, axis)
    return a, b, keywords | {"out_dtype": "float64" if dtype == "f8" else "float32"}, expected


@pytest.mark.parametrize("seed", range(48))
def test_random_reductions(seed):
    a, b, keywords, expected = _case(seed, [5, 33, 64, 257, 700], [*TILES][seed // 3 % 4])
    assert_same(co.gemm(a, b, **keywords), expected, keywords["reduce"])


@pytest.mark.hopper
@pytest.mark.parametrize("seed", range(80))
def test_random_reductions_inside_the_product_s_kernel(seed):
    dtype, tile = [(dtype, tile) for dtype, own in TILES.items() for tile in own][seed // 8]
    a, b, keywords, expected = _case(seed, [8, 72, 136, 328, 600], dtype)
    # A matrix that is wider than the accumulators is only read from a stored product.
    arguments = [
        own.astype("f4") if np.ndim(own) > 1 and min(own.shape[-2:]) > 1 else own for own in keywords["epilogue_args"]
    ]
    keywords["epilogue_args"] = arguments
    try:
        co.explain(co.gemm, a, b, **keywords, tile=tile)
    except ValueError as error:
        assert "registers" in str(error)  # noqa: PT017
        tile = "64x64_reduce"  # only Hopper's tiles make room for the function
    assert_same(co.gemm(a, b, **keywords, tile=tile), expected, keywords["reduce"])


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(
    ("dtype", "tile", "reduce"),
    [("f2", "128x256_m2_reduce", co.TopK(5)), ("f2", "192x64_reduce", "argmax"), ("f4", "128x128_reduce", "argmin")],
    ids=str,
)
def test_a_block_takes_several_long_segments_whose_steps_fill_its_stages_evenly_or_not(dtype, tile, reduce):
    random, rows = np.random.default_rng(0), 2 * 192 * device.current_device().gpu.sm_count
    for k in 40, 96, 192, 320, 900:
        a, b = integers(random, (101, k), dtype), integers(random, (k, 1900), dtype)
        expected, picks = reduced(a.astype(float) @ b, reduce), np.arange(rows) % len(a)
        expected = tuple(own[picks] for own in expected) if isinstance(expected, tuple) else expected[picks]
        assert_same(co.gemm(a[picks], b, reduce=reduce, tile=tile), expected, reduce)


@pytest.mark.parametrize(
    "tile", [None, "64x64_portable_reduce", pytest.param("128x128_reduce", marks=pytest.mark.hopper)]
)
@pytest.mark.parametrize("reduce", [*REDUCTIONS, co.TopK(64), co.TopK(64, largest=False)], ids=str)
def test_ties_nan_and_inf_on_ragged_tiles_and_in_several_segments(reduce, tile):
    n, nan, inf = 1030, np.nan, np.inf
    values = np.tile(np.array([0, nan, inf, -inf, 0, 0, 0, 0, -inf, nan, inf], "f4")[:, None], n)
    values[4, [700, 300, 1029]], values[5, [1029, 5]], values[6, 1029], values[7] = nan, (inf, -inf), 9, np.arange(n)
    values[8:, [1028, 513]] = 3
    a, b = np.zeros((len(values), 8), "f2"), np.zeros((8, n), "f2")
    found = co.gemm(a, b, c=values, beta=2, reduce=reduce, tile=tile, out_dtype="float32")
    assert_same(found, reduced(2 * values.astype(float), reduce), reduce)


@pytest.mark.parametrize("reduce", REDUCTIONS, ids=str)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((6, 4), (4,)), ((4,), (2, 4, 6)), ((2, 1, 3, 2, 4), (3, 1, 4, 6)), ((3, 0), (0, 6)), ((0, 4), (4, 6))],
)
def test_vectors_batches_and_empty_sides(a_shape, b_shape, reduce, library):
    a, b = (integers(np.random.default_rng(0), shape, "f4") for shape in (a_shape, b_shape))
    found = co.gemm(library.put(a), library.put(b), reduce=reduce)
    found = tuple(map(library.get, found)) if isinstance(found, tuple) else library.get(found)
    assert_same(found, reduced(a.astype(float) @ b, reduce), reduce)


@pytest.mark.parametrize("reduce", [None, co.TopK(64)], ids=str)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.hopper
def test_the_most_demanding_function_still_has_a_tile(dtype, reduce):
    def function(acc, *columns):
        return sum(np.tan(acc + own) for own in columns)

    a, columns = np.empty((4096, 256), dtype), np.empty((8, 4096), "i8")
    assert "sm90" in co.explain(co.gemm, a, a.T, epilogue=function, epilogue_args=[*columns], reduce=reduce).kernel


@pytest.mark.parametrize("reduce", ["sum", co.TopK(9)], ids=str)
def test_float32_that_the_split_cannot_take_and_the_checked_mode(reduce):
    a, b = (integers(np.random.default_rng(0), shape, "f4") for shape in ((70, 40), (40, 700)))
    a[3, 5] = np.inf
    with co.checked(), np.errstate(all="ignore"):
        assert_same(co.gemm(a, b, reduce=reduce, tile="64x64_portable_reduce"), reduced(a.astype(float) @ b, reduce))


def test_a_batch_of_single_columns_is_not_one_wide_matrix():
    b = np.arange(8, dtype="f4").reshape(2, 4, 1)
    assert_same(co.gemm(A, b, reduce="sum"), (A @ b).sum(-1))


def test_a_c_that_is_the_output_is_copied_since_every_row_reads_it():
    square, out = ArraySpec.dense((4, 4), float32), DeviceBuffer(1024, ArraySpec.dense((4,), float32), 0, 0, None)
    a = DeviceBuffer(256, square, 0, 0, None)
    assert "c: it overlaps out" in co.explain(co.gemm, a, a, c=out, out=out, reduce="sum").copies


def test_an_empty_line_has_a_sum():
    assert co.gemm(A, B[:, :0], reduce="sum").tolist() == [0] * 3
    assert co.gemm(A, B[:, :0], reduce="logsumexp").tolist() == [-np.inf] * 3


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i4", "i8", "u8"])
@pytest.mark.parametrize("reduce", ["sum", "max", "argmin", co.TopK(2)], ids=str)
def test_integers_are_exact(reduce, dtype):
    random, top = np.random.default_rng(0), {"?": 2, "u1": 256, "i1": 128}.get(dtype, 2**14 if dtype == "i4" else 2**29)
    a, b = (random.integers(top, size=shape).astype(dtype) for shape in ((9, 3), (3, 300)))
    product = a.astype("i4") @ b if dtype == "i1" else a @ b
    found, expected = co.gemm(a, b, reduce=reduce), reduced(product, reduce)
    for own, wanted in zip(found, expected, strict=True) if reduce == co.TopK(2) else [(found, expected)]:
        assert own.dtype == wanted.dtype
        assert np.array_equal(own, wanted)


@pytest.mark.parametrize("reduce", ["sum", "argmax", co.TopK(2, largest=False)], ids=str)
@pytest.mark.parametrize("tile", ["64x64_portable_reduce", pytest.param("128x128_reduce", marks=pytest.mark.hopper)])
def test_int8_stays_exact_inside_the_product_s_kernel(tile, reduce):
    a, b = np.full((3, 2048), 127, "i1"), np.full((2048, 304), 127, "i1")
    a[:, 0], b[0] = 1, np.random.default_rng(0).integers(-2, 2, 304)  # differences that float32 would round away
    np.testing.assert_equal(co.gemm(a, b, reduce=reduce, tile=tile), reduced(a.astype("i8") @ b, reduce))


def test_many_blocks_of_a_line_need_no_more_memory_than_one():
    queries, points = np.empty((1000, 128), "f4"), np.broadcast_to(np.empty((1, 128), "f4"), (10**7, 128))
    assert co.explain(co.gemm, queries, points.T, reduce=co.TopK(64)).scratch_bytes < 640 << 20


def test_complex_sums_and_beam_power():
    a, b = (integers(np.random.default_rng(0), shape, "c8") for shape in ((40, 16), (16, 300)))
    assert_same(co.gemm(a, b, reduce="sum", axis=-2), (a @ b).sum(0))
    power = co.gemm(a, b, epilogue=lambda acc: abs(acc) ** 2, reduce="sum", conj_a=True)
    assert power.dtype == "f4"
    assert_same(power, (abs(a.conj().astype(complex) @ b) ** 2).sum(1), rtol=1e-7)


@pytest.mark.parametrize("tile", [None, "64x64_portable_reduce"])
def test_a_long_sum_is_rounded_once_and_values_are_compared_before_rounding(tile):
    a, b = np.ones((2, 8), "f2"), np.full((8, 30_000), 2**-6, "f2")
    assert co.gemm(a, b, reduce="sum", tile=tile).tolist() == [3750] * 2
    b[:2, 777] = 2048, 2**-6
    b[:2, 999] = 2048, 2**-5
    assert co.gemm(a, b, reduce="argmax", tile=tile).tolist() == [999] * 2


def test_out_may_be_strided_and_overlap_an_input(strided_library):
    whole = integers(np.random.default_rng(0), (6, 6), "f4")
    own = strided_library.put(whole.copy())
    out = own[::-1, 2]
    assert co.gemm(own, own.T, c=own[:, 2], reduce="max", out=out) is out
    assert_same(strided_library.get(out), (whole @ whole.T + whole[:, 2]).max(1))
    indices = strided_library.put(np.zeros(6, "i4"))
    co.gemm(strided_library.put(whole), whole, reduce="argmin", axis=-2, out=indices)
    assert strided_library.get(indices).tolist() == (whole @ whole).argmin(0).tolist()


@pytest.mark.parametrize("reduce", ["logsumexp", "argmax", co.TopK(20, largest=False)], ids=str)
@pytest.mark.parametrize("tile", ["64x64_fma", "64x64_portable_reduce"])
def test_blocks_that_keep_within_the_bound(tile, reduce, monkeypatch):
    monkeypatch.setattr(stored, "LARGEST_WORKSPACE", 1 << 18)
    monkeypatch.setattr(panels, "LARGEST_COPIES", 1 << 18)
    a, b = (integers(np.random.default_rng(0), shape, "f4") for shape in ((2, 301, 64), (64, 777)))
    assert sum("gemm" in name for name in co.explain(co.gemm, a, b, reduce=reduce, tile=tile).launches) >= 6
    assert_same(co.gemm(a, b, reduce=reduce, tile=tile), reduced(a.astype(float) @ b, reduce), reduce)


@pytest.fixture
def pieces(monkeypatch):
    """Makes a call on host arrays go in panels, and lists them."""
    pieces, run = [], host_panels._Panels.run
    monkeypatch.setattr(host_panels, "_SMALLEST_CALL", 0)
    monkeypatch.setattr(host_panels, "_room", lambda: 30_000)
    monkeypatch.setattr(host_panels._Panels, "run", lambda *own: (pieces.append(x[0]) or x for x in run(*own)))
    return pieces


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("reduce", [None, *REDUCTIONS], ids=str)
def test_host_arrays_that_do_not_fit_go_in_panels(reduce, axis, pieces):
    a, b, row = (integers(np.random.default_rng(0), shape, "f2") for shape in ((65, 32), (32, 99), 99))
    row[50] = np.nan if axis == -1 and reduce in REDUCTIONS[4:] else 0
    keywords = {"reduce": reduce, "axis": axis} if reduce else {}
    found, values = co.gemm(a, b, epilogue=np.add, epilogue_args=(row,), **keywords), a.astype(float) @ b + row
    assert_same(found, reduced(values, reduce, axis) if reduce else values, reduce, rtol=2**-11)
    assert pieces[0].keys() == {"m", "n"}


@pytest.mark.parametrize(("reduce", "dtype"), [("sum", "f4"), ("argmin", "i4")])
def test_panels_are_reduced_into_a_strided_out(reduce, dtype, pieces):
    a, b = (integers(np.random.default_rng(0), shape, "f2") for shape in ((65, 32), (32, 99)))
    whole = np.full((65, 2), -7, dtype)
    assert co.gemm(a, b, reduce=reduce, out=(out := whole[::-1, 0])) is out
    assert np.array_equal(out, reduced(a.astype(float) @ b, reduce, -1))
    assert (whole[:, 1] == -7).all()
    assert len(pieces) > 1


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize(
    ("dtype", "reduce"), [("f2", "argmin"), ("f4", "argmin"), ("f2", co.TopK(10)), ("f8", "sum")], ids=str
)
def test_extra_memory_follows_the_result(dtype, reduce, arch):
    x = np.empty((10**6, 32), dtype)
    explanation = co.explain(co.gemm, x, x.T, epilogue=np.add, epilogue_args=(x[:, 0],), reduce=reduce, arch=arch)
    assert explanation.tile.endswith("_reduce")
    assert explanation.scratch_bytes < 1 << 29
    assert len(explanation.launches) <= 4


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("reduce", ["sum", "logsumexp"])
def test_the_bits_of_a_sum_do_not_depend_on_the_tile(reduce):
    a, b = (np.random.default_rng(0).standard_normal(shape).astype("f2") for shape in ((200, 16), (16, 1000)))
    found = [co.gemm(a, b, reduce=reduce, out_dtype="float32", tile=tile) for tile in (*TILES["f2"], "128x128")]
    assert all(np.array_equal(own, found[0]) for own in found)


@pytest.mark.gpu
@pytest.mark.parametrize("spread", [0, 4])
@pytest.mark.parametrize("k", [16, 32, 64, 96])
def test_float32_of_a_short_k_is_as_accurate_as_plain_multiply_adds(k, spread):
    random = np.random.default_rng(0)
    a, b = (
        random.random(own, "f4") * 10 ** random.uniform(-spread, spread, own).astype("f4")
        for own in ((17_000, k), (k, 64))
    )
    exact, plain = a.astype(float) @ b, np.zeros((len(a), 64), "f4")
    for i in range(k):
        plain = (plain + np.outer(a[:, i].astype(float), b[i])).astype("f4")
    values, indices = co.gemm(a, b, reduce=co.TopK(64))
    assert co.explain(co.gemm, a, b, reduce=co.TopK(64)).tile.endswith("_reduce")
    assert abs(values / np.take_along_axis(exact, indices, 1) - 1).max() <= max(abs(plain / exact - 1).max(), 2**-22)


@pytest.mark.parametrize(
    ("arrays", "keywords", "error", "message"),
    [
        ((A, B), {"reduce": "mean"}, ValueError, "reduce is 'mean', and must be 'sum'"),
        ((A, B), {"reduce": "sum", "axis": 0}, ValueError, "axis is 0; pass -1"),
        ((A, B), {"axis": -2}, ValueError, "nothing is reduced"),
        ((A, B[:, 0]), {"reduce": "sum", "axis": -2}, ValueError, r"axis is -2.*shape \(3,\)"),
        ((A[0], B[:, 0]), {"reduce": "sum"}, ValueError, r"axis is -1.*shape \(\)"),
        ((A, B[:, :0]), {"reduce": "argmax"}, ValueError, "selects 1 of 0 values"),
        ((A, B), {"reduce": co.TopK(4), "axis": -2}, ValueError, "selects 4 of 3 values"),
        ((A, B), {"reduce": co.TopK(1), "out": np.empty((3, 1))}, ValueError, "takes no out"),
        ((A, B), {"reduce": "sum", "out": np.empty(5)}, ValueError, r"out has shape \(5,\).*\(3,\)"),
        ((A, B), {"reduce": "argmin", "out": np.empty(3)}, TypeError, "must be int32 or int64"),
        ((A, 1j * B), {"reduce": "max"}, TypeError, "complex.*epilogue=abs"),
        ((A, 1j * B), {"reduce": "sum", "tile": "64x64_reduce"}, ValueError, "no tile that ends in _reduce"),
        ((A, B), {"reduce": "sum", "tile": "64x32_fma_reduce"}, ValueError, "a tile that reduces has"),
    ],
)
def test_bad_reductions_are_named(arrays, keywords, error, message):
    with pytest.raises(error, match=message):
        co.gemm(*arrays, **keywords)


@pytest.mark.parametrize("k", [0, 65])
def test_a_top_k_has_a_limit(k):
    with pytest.raises(ValueError, match=f"k is {k}, and must lie between 1 and 64"):
        co.TopK(k)
