"""float32 loses nothing on tensor cores, and behaves as plain multiply-adds where they cannot."""

import re

import numpy as np
import pytest
from support.libraries import LIBRARIES
from support.oracle import F32, integers, product

import cutlass_ops as co
from cutlass_ops.benchmarks.matrices import KINDS, float32_errors, matrices

OF_PLANES = [pytest.param("128x64", marks=pytest.mark.hopper), "64x64_portable"]
HUGE, TINY = np.finfo(F32).max, np.finfo(F32).smallest_subnormal

DISTRIBUTIONS = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.random(shape),
    "offset": lambda random, shape: 100 + random.standard_normal(shape),
    "widely scaled": lambda random, shape: random.standard_normal(shape) * 10 ** random.uniform(-4, 4, shape),
}


def error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["full", "fma"])
def test_a_number_that_tf32_would_round(library, precision):
    a = np.full((64, 64), 2049, F32)
    result = co.gemm(library.put(a), library.put(np.eye(64, dtype=F32)), precision=precision)
    np.testing.assert_array_equal(library.get(result), a)


def tile_of_planes(a, b):
    """None if the selector picks BF16x3 unasked. It does not on GPUs whose multiply-adds are quicker, such as Ada's."""
    tile = None if "planes" in co.explain(co.gemm, a, b).kernel else "64x64_portable"
    assert "planes" in co.explain(co.gemm, a, b, tile=tile).kernel
    return tile


@pytest.mark.gpu
def test_a_large_product_with_the_identity_is_exact():
    torch = LIBRARIES["torch"].loaded().module
    identity = torch.eye(4096, device="cuda")
    tile = tile_of_planes(identity, identity)
    for a in (torch.full_like(identity, 1 + 2**-9 + 2**-18), torch.randn_like(identity)):
        assert torch.equal(co.gemm(a, identity, tile=tile), a)
        assert torch.equal(co.gemm(identity, a, tile=tile), a)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert", "64x64_fma"])
@pytest.mark.parametrize("draw", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_the_error_is_no_larger_than_that_of_one_running_sum(tile, draw):
    random = np.random.default_rng(0)
    a, b = draw(random, (40, 1024)).astype(F32), draw(random, (1024, 40)).astype(F32)
    running = np.zeros((40, 40), F32)
    for column, row in zip(a.T.astype(float), b.astype(float), strict=True):
        running = (running + np.outer(column, row)).astype(F32)
    assert error(co.gemm(a, b, tile=tile, split_k=1), product(a, b)) <= error(running, product(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("tile", OF_PLANES)
def test_tf32_is_used_only_on_request_and_rounds_to_nearest(tile):
    a, identity = np.full((64, 64), 2049.5, F32), np.eye(64, dtype=F32)
    assert np.all(co.gemm(a, identity, tile=tile, precision="tf32") == 2050)
    assert np.all(co.gemm(a, identity, tile=tile, hint=co.Hint.FORWARD) == 2049.5)


# A few elements of one row of a and of one column of b, and their dot product.
AWKWARD = {
    "inf": ([np.inf], [2], np.inf),
    "inf times zero": ([np.inf], [0], np.nan),
    "opposite infs": ([np.inf, 1], [1, -np.inf], np.nan),
    "NaN": ([1], [np.nan], np.nan),
    "largest": ([HUGE], [1], HUGE),
    "overflow": ([1e30], [-1e30], -np.inf),
    "subnormal factor": ([3 * TINY], [2**100], 3 * 2.0**-49),
    "subnormal product": ([2**-70 + 2**-78], [2**-70], 2.0**-140 + 2.0**-148),
    "subnormal low plane": ([2**-120 + 2**-143], [2**60], 2.0**-60 + 2.0**-83),
    "huge terms cancel": ([2**80, -(2**80), 1], [1, 1, 1], 1),
    "inf times inf": ([-np.inf, 5], [-np.inf, 1], np.inf),
    "inf times a subnormal": ([1, np.inf], [1, -TINY], -np.inf),
    "inf times three components": ([1 + 2**-9 - 2**-20], [np.inf], np.inf),
    "the largest on tensor cores": ([2**104 - 2**80], [2**-31], 2.0**73 - 2.0**49),
}


@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert", "16x16_short_convert"])
@pytest.mark.parametrize("split_k", [1, 2])
@pytest.mark.parametrize(("row", "column", "expected"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_values(library, tile, split_k, row, column, expected):
    random = np.random.default_rng(0)
    a, b = integers(random, (136, 256), F32), integers(random, (256, 72), F32)
    ordinary = product(a, b)
    arrays = library.put(a), library.put(b)
    assert np.array_equal(library.get(co.gemm(*arrays, tile=tile, split_k=split_k)), ordinary)

    a[-1], b[:, -1] = 0, 0
    a[-1, 200 : 200 + len(row)], b[200 : 200 + len(row), -1] = row, column
    result = library.get(co.gemm(library.put(a), library.put(b), tile=tile, split_k=split_k))
    np.testing.assert_array_equal(result[-1, -1], F32.type(expected))
    np.testing.assert_array_equal(result[:-1, :-1], ordinary[:-1, :-1])


@pytest.mark.parametrize("tile", OF_PLANES)
def test_the_kernel_that_stands_by_covers_more_tiles_than_it_has_blocks(tile):
    random = np.random.default_rng(0)
    a, b = integers(random, (1100, 130), F32), integers(random, (130, 1100), F32)
    np.testing.assert_array_equal(co.gemm(a * 2.0**110, b, tile=tile), product(a, b) * 2.0**110)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", OF_PLANES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [np.nan, np.inf, TINY, 1e35])
def test_only_a_huge_number_s_own_bands_fall_back(tile, order, value):
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), F32)
    out, others = np.empty((300, 300), F32, order), np.arange(300) // 64
    on_tensor_cores = co.gemm(a, b, tile=tile, split_k=1)
    a[70, 3], b[9, 200] = value, value
    expected, same = co.gemm(a, b, tile="64x32_fma", split_k=1), np.outer(others != 1, others != 3)
    co.gemm(a, b, tile=tile, split_k=1, out=out)
    np.testing.assert_array_equal(out[same], on_tensor_cores[same])
    np.testing.assert_array_equal(np.where(np.isfinite(out), 0, out), np.where(np.isfinite(expected), 0, expected))
    assert np.array_equal(out[~same], expected[~same], equal_nan=True) == (value >= 1e35)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", OF_PLANES)
def test_a_result_that_is_added_to_in_place_is_stored_once(tile, device_library):
    random = np.random.default_rng(0)
    a, b, c = (integers(random, (200, 200), F32) for _ in range(3))
    a[5, 5], b[5] = 2.0**110, 0
    out = device_library.put(c)
    co.gemm(device_library.put(a), device_library.put(b), c=out, out=out, tile=tile, split_k=1)
    np.testing.assert_array_equal(device_library.get(out), product(a, b) + c)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_keeps_the_rule(tile, kind):
    torch = LIBRARIES["torch"].loaded().module
    a, b = matrices(kind, 2048, torch.float32, "cuda")
    for first, second in (a, b), (a, a.nan_to_num(0).clamp(-9, 9)):
        results = co.gemm(first, second, tile=tile, split_k=1), first @ second
        ours, vendor = float32_errors(first, second, *results)
        assert ours <= max(4, vendor)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert"])
@pytest.mark.parametrize("k", [20, 48, 128, 256, 1024])
@pytest.mark.parametrize("is_positive", [False, True])
def test_sums_of_few_terms_keep_the_rule(tile, k, is_positive):
    torch = LIBRARIES["torch"].loaded().module
    torch.manual_seed(0)
    x, b = (torch.randn(shape, device="cuda") for shape in ((2048, k), (k, 2048)))
    x, b = (x.abs(), b.abs()) if is_positive else (x, b)
    kinds = {f"softmax of {scale} times": torch.softmax(scale * x, 1) for scale in (3, 8, 20, 50, 100, 300)}
    kinds |= {"dense": x, "offset": 100 + x}
    kinds |= {f"{terms} terms": x * (torch.rand_like(x) < terms / k) for terms in (2, 8, 32)}
    for kind, a in kinds.items():
        for first, second in (a, b), (b.T, a.T):
            ours, vendor = float32_errors(first, second, co.gemm(first, second, tile=tile, split_k=1), first @ second)
            assert ours <= max(4, vendor), kind


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert"])
@pytest.mark.parametrize("apart", [16, 64])
def test_small_terms_add_up_beside_a_large_one(tile, apart):
    a = np.zeros((64, 1024), F32)
    a[:, 0], a[:, apart : 9 * apart : apart] = 1, 2.0**-25  # multiply-adds would round each of them away
    assert np.all(co.gemm(a, np.ones((1024, 64), F32), tile=tile, split_k=1) == F32.type(1 + 2**-22))


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*OF_PLANES, "64x64_convert"])
@pytest.mark.parametrize("apart", [16, 64])
def test_a_small_term_before_a_large_one_is_kept(tile, apart):
    a = np.zeros((64, 1024), F32)
    a[:, : 3 * apart : apart] = 3 * 2.0**-26, 1, 3 * 2.0**-26  # Kahan's summation would lose the first
    assert np.all(co.gemm(a, np.ones((1024, 64), F32), tile=tile, split_k=1) == F32.type(1 + 2**-23))


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("tile", ["128x64", "128x192_m2", "192x96_n2", "256x64", "64x64_half", "128x32_k2"])
@pytest.mark.parametrize(("k", "terms"), [(100, 3), (700, 3), (700, 20)])
def test_compensated_sums_in_blocks_that_take_many_tiles(tile, k, terms):
    random = np.random.default_rng(0)
    a, b = integers(random, (2100, k), F32) * (random.random((2100, k)) < terms / k), integers(random, (k, 2100), F32)
    expected = product(a, b)
    np.testing.assert_array_equal(co.gemm(a, b, tile=tile), expected)
    np.testing.assert_array_equal(co.gemm(a, b, tile=tile, epilogue=lambda x: x * x + 1), expected**2 + 1)
    if tile == "128x64":
        np.testing.assert_array_equal(co.gemm(a, b, tile="128x64_reduce", reduce="max"), expected.max(1))


@pytest.mark.gpu
def test_a_captured_graph_follows_the_data_from_planes_to_multiply_adds_and_back():
    library = LIBRARIES["torch"].loaded()
    a, b = library.put(np.ones((2048, 2048), F32)), library.put(np.ones((2048, 2048), F32))
    tile = tile_of_planes(a, b)
    with library.capture() as replay:
        result = co.gemm(a, b, tile=tile)
    for corner in (2, 2.0**120, np.inf, 3):
        a[-1, -1] = corner
        replay()
        assert (result[0, 0].item(), result[-1, 0].item()) == (2048, 2047 + corner)


@pytest.mark.parametrize(
    ("precision", "k", "word"),
    [
        ("full", 4096, "planes|convert_[km]"),
        ("full", 8, "convert_[km]|fma|thin"),
        ("fma", 4096, "fma"),
        ("tf32", 64, "tf32"),
    ],
)
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_which_arithmetic_is_chosen(precision, k, word, arch):
    a, b = np.zeros((2, 4096, k), F32)
    assert re.search(word, co.explain(co.gemm, a, b.T, precision=precision, arch=arch).kernel)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("rows", "arch", "is_split"), [(4096, "sm_90", True), (4096, "sm_80", False), (10**6, "sm_90", False)]
)
def test_a_short_k_is_split_on_hopper_while_the_copies_are_small(rows, arch, is_split):
    a, b = np.empty((rows, 64), F32), np.empty((64, 4096), F32)
    assert ("planes" in co.explain(co.gemm, a, b, arch=arch).kernel) == is_split


def test_a_pin_cannot_lower_the_precision():
    a = np.zeros((256, 256), F32)
    with pytest.raises(ValueError, match="cannot compute this problem in this dtype and precision"):
        co.gemm(a, a, precision="fma", tile="64x64")
