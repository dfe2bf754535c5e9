"""The tiles that widen, conjugate and split in registers, pinned, on ragged arrays between guard bands."""

import itertools

import numpy as np
import pytest
from support.contraction_cases import values
from support.guarded import Guarded, poisoned
from support.kernel_sample import complaints_in
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, C128, E4M3, F16, F32, F64, I8, I32, assert_exact, integers, product, wide

import cutlass_ops as co
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.kernels.architectures import typical_gpu
from cutlass_ops.kernels.sm80.tile import CATALOGUE
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.runtime.jit.compiler import compile_source

I16, U64 = np.dtype("int16"), np.dtype("uint64")
ON_TENSOR_CORES = (F32, F32), (C64, C64), (C128, C128), (F32, C64), (C64, F16), (C128, F32), (F16, BF16), (F16, I8)
TILES = [tile for tile in CATALOGUE if not (tile.stream_k or tile.tma)]
KINDS = [
    *((*pair, "convert") for pair in (*ON_TENSOR_CORES, (E4M3, BF16), (I8, F64), (C64, C128))),
    *((*pair, "convert_fma") for pair in ((C64, C64), (C64, F32), (I8, F32), (I32, I32), (I16, I32), (U64, U64))),
]
ORDERS = list(itertools.product(("row", "column"), repeat=3))


def name_of(kind):
    return "-".join(map(str, kind))


@pytest.fixture
def cupy():
    return LIBRARIES["cupy"].loaded()


def fits(*arrays, **keywords):
    try:
        return co.explain(co.gemm, *arrays, **keywords)
    except ValueError as error:
        if "not fit in the" not in str(error):
            raise
    return None


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS, ids=name_of)
def test_every_tile(kind, cupy):
    random, ran = np.random.default_rng(0), 0
    for turn, tile in enumerate(TILES, KINDS.index(kind)):
        unit = 4 if min(own.itemsize for own in kind[:2]) < 4 or turn % 3 else 1
        m, n, k = (size + -size % unit for size in (tile.m + 21, tile.n + 21, 461))
        given, orders = (values(random, (2, m, k), kind[0]), values(random, (2, k, n), kind[1])), ORDERS[turn % 8]
        a, b = (Guarded(cupy, own, order, align=unit, pad=4) for own, order in zip(given, orders, strict=False))
        conj_a, conj_b = turn % 3 == 0, turn % 5 < 2
        keywords = {"tile": f"{tile}_{kind[2]}", "split_k": 1 + 2 * (turn % 4 == 0), "conj_a": conj_a, "conj_b": conj_b}
        if explanation := fits(a.array, b.array, **keywords):
            assert explanation.copies == ()
            dtype = intercept(co.gemm, a.array, b.array).lower().problem.out.dtype.numpy
            out = poisoned(cupy, (2, m, n), dtype, order=orders[2])
            co.gemm(a.array, b.array, out=out.array, **keywords)
            left, right = (wide(own).conj() if flag else own for own, flag in zip(given, (conj_a, conj_b), strict=True))
            assert_exact(out.read(), product(left, right))
            ran += 1
    assert ran >= 9


@pytest.mark.gpu
@pytest.mark.parametrize("dtypes", [(F32, F32), (C64, C64), (F32, C64)], ids=name_of)
@pytest.mark.parametrize("bits", [(19, 0), (0, 19), (10, 9)], ids=str)
def test_every_product_of_components_counts(dtypes, bits, cupy):
    random = np.random.default_rng(0)

    def drawn(shape, dtype, own_bits):
        real, imaginary = random.integers(-(2**own_bits), 2**own_bits + 1, (2, *shape))
        return (real + 1j * imaginary if dtype == C64 else real).astype(dtype)

    a, b = map(drawn, [(48, 96), (96, 48)], dtypes, bits)
    b *= random.random(b.shape).argsort(axis=0) < 4
    assert_exact(cupy.get(co.gemm(cupy.put(a), cupy.put(b), tile="32x32_convert")), product(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
def test_a_complex_epilogue_is_fused_and_c_may_be_the_result(dtype, cupy):
    random = np.random.default_rng(0)
    a, b, c, bias = (integers(random, shape, dtype) for shape in ((70, 90), (90, 50), (70, 50), 50))
    a[3], a[3, 0], c[3] = 0, 2.0**-140, 1000  # so that some squares fall back
    out, numbers = Guarded(cupy, c), {"alpha": 2j, "beta": 1 - 1j}
    call = cupy.put(a), cupy.put(b)
    keywords = {"c": out.array, "out": out.array, "bias": cupy.put(bias), "tile": "64x64_convert", "split_k": 1}
    assert len(co.explain(co.gemm, *call, **keywords, **numbers).launches) == 1
    co.gemm(*call, **keywords, **numbers)
    assert_exact(out.read(), product(a, b, c, bias, **numbers))


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


DATA = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.random(shape),
    "softmax": lambda random, shape: softmax(30 * random.standard_normal(shape)),
    "graded rows": lambda random, shape: random.random(shape) * 10 ** random.uniform(-36, 0, (shape[0], 1)),
    "tiny": lambda random, shape: 1e-36 * random.standard_normal(shape),
}


@pytest.mark.gpu
@pytest.mark.parametrize("k", [1, 8, 48, 1000])
@pytest.mark.parametrize("draw", DATA.values(), ids=DATA)
def test_the_error_is_that_of_multiply_adds_or_four_units_and_every_tile_gives_the_same_bits(draw, k, cupy):
    random = np.random.default_rng(0)
    a, b = draw(random, (200, k)).astype(F32), 2**20 * random.uniform(0.01, 1, (k, 104)).astype(F32)
    running = np.zeros((200, 104), F32)
    for column, row in zip(wide(a.T), wide(b), strict=True):
        running = (running + np.outer(column, row)).astype(F32)
    tiles = "64x64_convert", "128x16_convert", "32x64_short_convert"
    first, *others = (cupy.get(co.gemm(cupy.put(a), cupy.put(b), tile=tile, split_k=1)) for tile in tiles)
    ours, plain = (np.max(np.abs(own - product(a, b)) / product(np.abs(a), b)) for own in (first, running))
    assert ours <= max(plain, 4 * 2.0**-24)
    assert all(own.tobytes() == first.tobytes() for own in others)


@pytest.mark.gpu
def test_a_softmax_stays_on_tensor_cores_and_a_nan_costs_only_its_own_squares(cupy):
    random = np.random.default_rng(0)
    a, b = DATA["softmax"](random, (64, 512)).astype(F32), random.standard_normal((512, 64)).astype(F32)
    spoiled = a.copy()
    spoiled[::16, 0] = np.nan
    one_nan = np.where(np.arange(64)[:, None] < 16, spoiled, a)
    split, plain, mixed = (
        cupy.get(co.gemm(cupy.put(own), cupy.put(b), tile="64x64_convert", split_k=1)) for own in (a, spoiled, one_nan)
    )
    assert all((split[row + 1 : row + 16] != plain[row + 1 : row + 16]).any() for row in range(0, 64, 16))
    np.testing.assert_array_equal(mixed, np.vstack([plain[:16], split[16:]]))


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
def test_tiles_compile_cleanly(kind, request):
    cases, sources = list(itertools.product(TILES, "CF", "CF", [(9, 0), (8, 0)])), set()
    every = 1 if request.config.getoption("--every-kernel") else 47
    for tile, a_order, b_order, capability in cases[2 * KINDS.index(kind) % every :: every]:
        arrays = np.empty((256, 256), kind[0], a_order), np.empty((256, 256), kind[1], b_order)
        keywords = {"tile": f"{tile}_{kind[2]}", "split_k": 1, "conj_a": True}
        if fits(*arrays, **keywords, arch="sm_{}{}".format(*capability)):
            lowered = intercept(co.gemm, *arrays, **keywords).lower()
            sources.add(make_plan(lowered.problem, typical_gpu(capability), lowered.request).launches[0].kernel.source)
    assert sources
    assert {source.text: found for source in sources if (found := complaints_in(compile_source(source).log))} == {}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (((200_000, 256), F32), ((256, 64), F32)),
        (((32, 64), C64), ((64, 500_000), C64)),
        (((512, 32, 64), C64), ((512, 64, 1024), C64)),
        (((8192, 4096), C128), ((4096, 16), C128)),
        (((200_000, 256), C64), ((256, 48), F32)),
        (((16, 4096), F16), ((4096, 8192), I8)),
        (((2048, 2048), I32), ((2048, 2048), I32)),
    ],
    ids=str,
)
def test_the_selector_does_not_copy_a_large_operand_that_is_used_only_a_few_times(a, b):
    explanation = co.explain(co.gemm, np.empty(*a), np.empty(*b), conj_a=True, arch="sm_90")
    assert explanation.copies == ()


def test_multiply_adds_on_request_rule_out_the_split():
    a = np.zeros((256, 256), C64)
    with pytest.raises(ValueError, match="cannot compute this problem in this dtype and precision"):
        co.gemm(a, a, precision="fma", tile="64x64_convert")
