"""float64 and complex128 by residues: within two units of an exact oracle, or else the native kernel's own bits."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from support.guarded import Guarded, poisoned
from support.oracle import C128, F32, F64, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.benchmarks.matrices import KINDS, largest_errors, matrices, sampled_errors
from cutlass_ops.kernels.residues.moduli import COMPLEX, LIMB_BITS, LIMBS, REAL, wide_limbs
from cutlass_ops.planning import panels, residue_family

BOTH = pytest.mark.parametrize("dtype", [F64, C128], ids=str)
BOUND = 2.001


@pytest.fixture
def _any_size(monkeypatch):
    monkeypatch.setattr(residue_family, "_SHORTEST_SIDE_PER_RATE", 0)
    settings.expire_decisions()


def normal(random, shape, dtype):
    return random.standard_normal(shape) + (1j * random.standard_normal(shape) if dtype == C128 else 0)


def by_residues(a, b, **keywords):
    return co.gemm(a, b, tile="residues", **keywords)


def natively(a, b):
    return co.gemm(a, b, tile="64x64_convert" if "complex" in str(a.dtype) else "128x64_portable", split_k=1)


def rounded_multiple(fraction, modulus):
    return ((((fraction + 2**31) % 2**32 - 2**31) >> 16) * modulus + 2**15) >> 16


def test_the_oracle_counts_units_of_roundoff():
    a, b = np.array([[1, 2.0**-60, -1e-300]]), np.array([[1.0], [1], [0]])
    found = largest_errors(a, b, np.array([[1.0]]), np.array([[1 + 2.0**-51]]))
    assert found == pytest.approx([2**-7, 4 - 2**-7])
    assert largest_errors(np.array([[1 + 1e-30j]]), np.array([[1 + 0j]]), np.array([[1 + 0j]])) == [2**53]


@pytest.mark.parametrize("moduli", [REAL, COMPLEX], ids=["real", "complex"])
def test_the_constants_rebuild_a_product_and_keep_their_sums_exact(moduli):
    random, largest = np.random.default_rng(0), int(moduli.largest_norm / math.sqrt(moduli.parts))
    extremes = [largest, -largest, (largest >> 42 << 42) - 1, 0]

    def planes(parts, modulus):
        limbs = [
            own >> LIMB_BITS * i if i == LIMBS - 1 else (own >> LIMB_BITS * i) % 2**LIMB_BITS
            for own in parts
            for i in range(LIMBS)
        ]
        terms = list(map(math.prod, zip(limbs, moduli.fractions(modulus), strict=True)))
        return [rounded_multiple(sum(terms[:LIMBS]) + sign * sum(terms[LIMBS:]), modulus) for sign in (1, -1)]

    for numbers in [*itertools.product(extremes, repeat=4), *random.integers(-largest, largest, (50, 4)).tolist()]:
        (x, y), (u, v) = ((re, im * (moduli is COMPLEX)) for re, im in (numbers[:2], numbers[2:]))
        for part, expected in enumerate((x * u - y * v, x * v + y * u)[: moduli.parts]):
            total = 0
            for modulus in moduli.values:
                pairs = zip(
                    planes((x, y)[: moduli.parts], modulus), planes((u, v)[: moduli.parts], modulus), strict=True
                )
                sums = (
                    a * b + modulus * ((residue_family.LONGEST_K - 1) * 2**14 // modulus) * (-1) ** (a % 2)
                    for a, b in pairs
                )  # as large as they come
                plus, minus = (rounded_multiple(own * moduli.multiplier(modulus), modulus) for own in sums)
                total += (plus + minus * (moduli is COMPLEX) * (1 - 2 * part)) * moduli.weight(modulus, part)
            assert total - round(Fraction(total, moduli.product)) * moduli.product == expected

    most = [own // 2 * moduli.parts for own in moduli.values]
    for part in range(moduli.parts):
        weights = abs(np.array([wide_limbs(moduli.weight(own, part)) for own in moduli.values], object))
        assert max(most @ weights + sum(most) // 2 * abs(np.array(wide_limbs(moduli.product), object))) < 2**53


@pytest.mark.parametrize(
    ("arch", "side", "precision", "is_taken"),
    [
        ("sm_90", 4096, "full", True),
        ("sm_90", 4096, "fma", False),
        ("sm_90", 1100, "full", False),
        ("sm_89", 512, "full", True),
    ],
)
@BOTH
def test_residues_are_taken_where_they_win(arch, side, precision, is_taken, dtype, monkeypatch):
    monkeypatch.delenv(settings.FAMILY, raising=False)  # without wgmma, Hopper's own float64 is quicker
    a, b = np.empty((2, side, side), dtype)
    assert (co.explain(co.gemm, a, b, precision=precision, arch=arch).tile == "residues") == is_taken


@pytest.mark.parametrize(
    "sizes", [(8192, 8192, 8192), (40000, 20000, 4099), (5000, 5000, residue_family.LONGEST_K), (1024, 10**6, 1024)]
)
@pytest.mark.parametrize("out_dtype", [None, "complex64"])
@BOTH
def test_extra_memory_stays_within_the_bound(sizes, dtype, out_dtype):
    m, n, k = sizes
    a, b = np.broadcast_to(np.zeros((), dtype), (m, k)), np.broadcast_to(np.zeros((), dtype), (k, n))
    assert co.explain(co.gemm, a, b, tile="residues", out_dtype=out_dtype).scratch_bytes <= 5 << 28


@pytest.mark.gpu
@pytest.mark.usefixtures("_any_size")
class TestOnTheGpu:
    @pytest.mark.parametrize("kind", KINDS)
    @BOTH
    def test_every_kind_of_data_keeps_the_rule(self, kind, dtype):
        a, b = matrices(kind, 1100, getattr(torch, dtype.name), "cuda")
        result, native = by_residues(a, b), natively(a, b)
        ours, plain = sampled_errors(a, b, result, native, count=12)
        assert ours <= max(BOUND, plain)
        assert torch.equal(result.isfinite(), native.isfinite())
        assert torch.equal(result.nan_to_num(), by_residues(a, b).nan_to_num())
        if kind in ("normal", "positive", "graded rows and columns", "cancelling"):
            assert ours <= BOUND
            assert (result != native).double().mean() > 0.5

    @pytest.mark.parametrize("layouts", list(itertools.product(((0, 1), (1, 0)), repeat=3)), ids=str)
    @BOTH
    def test_whole_numbers_are_exact_in_every_layout(self, layouts, dtype, strided_library):
        random = np.random.default_rng(0)
        a, b = (np.round(2**20 * normal(random, own, dtype)) for own in ((131, 517), (517, 259)))
        given = [
            Guarded(strided_library, own, order=order, align=1, pad=1)
            for own, order in zip((a, b), layouts, strict=False)
        ]
        out = poisoned(strided_library, (131, 259), dtype, order=layouts[2], align=1, pad=3)
        by_residues(given[0].array, given[1].array, out=out.array)
        assert_exact(out.read(), a @ b)

    @BOTH
    def test_products_with_the_identity_and_of_bits_are_exact(self, dtype):
        random = np.random.default_rng(0)
        identity, bits = np.eye(384, dtype=dtype), (random.random((384, 384)) < 0.3).astype(dtype)
        for a in normal(random, (384, 384), dtype), (1 + random.random((384, 384))).astype(dtype):
            assert_exact(by_residues(a, identity), a)
            assert_exact(by_residues(identity, a), a)
        assert_exact(by_residues(bits, bits.T.copy()), bits @ bits.T)

    def test_rows_of_zeros_of_extremes_and_with_an_infinity(self):
        random = np.random.default_rng(0)
        a, b = random.random((1024, 4096)), random.random((4096, 256)) - 0.3
        a[1], a[2], a[3], a[4] = 0, 1e300 * a[2], 1e-300 * a[3], 1e-318 * a[4]
        a[1000, 7], b[7, 0] = np.inf, 0
        result, native = by_residues(a, b), natively(a, b)
        assert largest_errors(a[:6], b[:, :8], result[:6, :8])[0] <= BOUND
        np.testing.assert_array_equal(result[896:], native[896:])
        assert np.isnan(result[1000, 0])
        assert np.isinf(result[1000, 1:]).all()

    def test_an_overflow_between_terms_that_cancel_is_the_native_kernel_s(self):
        a, b = np.full((128, 256), 2.0**1020), np.ones((256, 128))
        b[128:] = -1
        assert np.isinf(by_residues(a, b)).all()

    def test_a_tiny_imaginary_part_keeps_its_digits(self):
        a, b, step = np.random.default_rng(0).random((3, 256, 256))
        np.testing.assert_allclose(by_residues(a + 1e-30j * step, b + 0j).imag, 1e-30 * step @ b, 1e-13)

    @BOTH
    def test_a_search_for_the_worst_case(self, dtype):
        """Rows of a few ones and many equal small numbers, whose rounding errors add up. The ones may meet little."""
        random, passed, failed = np.random.default_rng(0), 0, 0
        for trial in range(150):
            k, large = int(random.choice([128, 1000, 4096])), int(2 ** random.uniform(0, 6))
            small, weight = 10 ** (-11 * random.random(2) ** 2)
            if trial == 0:
                k, large, small, weight = 4096, 8, 1e-10, 1
            a, b = np.ones((128, k), dtype), np.ones((k, 128), dtype)
            a[:, large:], b[:large] = small * (1 + random.random((128, 1))), weight
            a, b = (a * (1 + 0.7j), b * (0.3 + 1j)) if dtype == C128 else (a, b)
            result = by_residues(a, b)
            if np.array_equal(result, natively(a, b)):
                failed += 1
            else:
                passed += 1
                assert largest_errors(a[:8], b[:, :1], result[:8, :1])[0] <= BOUND
        assert min(passed, failed) >= 10

    @BOTH
    def test_panels_batches_conjugates_and_an_epilogue_in_place(self, dtype, device_library, monkeypatch):
        monkeypatch.setattr(panels, "LARGEST_COPIES", 20 << 20)
        monkeypatch.setattr(residue_family, "LARGEST_WORKSPACE", 0)
        random = np.random.default_rng(0)
        a, b, c, bias = (integers(random, own, dtype) for own in ((2, 700, 300), (300, 650), (2, 700, 650), 650))
        a[1, 699], a[1, 699, :2], b[0] = 0, (2.0**100, 1), 0  # which only the native kernel can take
        given, out = [device_library.put(own) for own in (a, b)], device_library.put(c)
        keywords = {"bias": device_library.put(bias), "alpha": 2, "c": out, "beta": -3, "out": out, "conj_b": True}
        launches = co.explain(co.gemm, *given, tile="residues", **keywords).launches
        assert sum(name.startswith("rebuild") for name in launches) >= 8
        by_residues(*given, **keywords)
        assert_exact(device_library.get(out), 2 * product(a, b.conj()) - 3 * c + bias)

    @pytest.mark.parametrize("rows", [0, 1, 1400], ids=["none", "some", "all"])
    @BOTH
    def test_each_result_is_stored_once_however_many_regions_fall_back(self, rows, dtype, device_library):
        random = np.random.default_rng(0)
        a, b, c = (integers(random, own, dtype) for own in ((1400, 200), (200, 1700), (1400, 1700)))
        a[:rows], a[:rows, :2], b[0] = 0, (2.0**100, 1), 0  # which only the native kernel can take
        out = device_library.put(c)
        by_residues(device_library.put(a), device_library.put(b), c=out, beta=-3, out=out)
        assert_exact(device_library.get(out), product(a, b) - 3 * c)

    def test_a_gram_product_a_narrow_result_and_a_function(self):
        a = integers(np.random.default_rng(0), (300, 400), F64)
        assert_exact(by_residues(a, a.T, out_dtype=F32, epilogue=abs), abs(product(a, a.T)))

    def test_a_captured_graph_follows_the_data(self, device_library):
        a, b = device_library.put(np.ones((512, 512))), device_library.put(np.ones((512, 512)))
        by_residues(a, b)
        with device_library.capture() as replay:
            result = by_residues(a, b)
        for rows, corner in (1, 2), (1, np.inf), (512, np.inf), (512, 3):
            a[:rows, -1] = corner
            replay()
            assert (device_library.get(result)[:rows] == 511 + corner).all()
