"""The thin kernels, pinned, on ragged arrays between guard bands."""

import itertools

import numpy as np
import pytest
from support.contraction_cases import THIN_PAIRS, shuffled, values
from support.guarded import Guarded, poisoned
from support.kernel_sample import complaints_in
from support.libraries import LIBRARIES
from support.oracle import F16, F32, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.kernels.architectures import typical_gpu
from cutlass_ops.kernels.thin.tile import SIDES, TEAMS
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.runtime.jit.compiler import compile_source

SHAPES = list(itertools.product(SIDES, SIDES))


def name_of(pair):
    return "-".join(map(str, pair))


@pytest.fixture
def cupy():
    return LIBRARIES["cupy"].loaded()


def pins_that_fit(arrays, lines, positions, teams_and_splits, **keywords):
    for team, split_k in teams_and_splits:
        pins = {"tile": f"{lines}x{positions}_t{team}_thin", "split_k": split_k}
        try:
            yield (
                pins,
                intercept(co.gemm, *arrays, **pins, **keywords),
                co.explain(co.gemm, *arrays, **pins, **keywords),
            )
        except ValueError as error:
            if "registers" not in str(error):
                raise


@pytest.mark.gpu
@pytest.mark.parametrize("pair", THIN_PAIRS, ids=name_of)
def test_every_tile_with_every_team(pair, cupy):
    random, ran = np.random.default_rng(0), 0
    for turn, (lines, positions) in enumerate(SHAPES):
        m, n, k = ((21, 13, 333), (16, 24, 400), (9, 32, 208))[turn % 3]
        given = values(random, (3, m, k), pair[0]), values(random, (3, k, n), pair[1])
        orders = ("row", "column")[turn // 2 % 2], ("row", "column")[turn % 2]
        a, b = (Guarded(cupy, own, order, align=16, pad=16) for own, order in zip(given, orders, strict=True))
        teams_and_splits = zip(TEAMS, itertools.cycle((1, 3, 1, 2)))
        for pins, call, explanation in pins_that_fit((a.array, b.array), lines, positions, teams_and_splits):
            assert explanation.kernel.startswith("thin_gemm")
            out = poisoned(cupy, (3, m, n), np.dtype(call.lower().problem.out.dtype.numpy))
            co.gemm(a.array, b.array, out=out.array, **pins)
            assert_exact(out.read(), product(*given))
            ran += 1
    assert ran > 70


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_many_batch_axes_and_a_full_epilogue_in_any_order(seed, cupy):
    random = np.random.default_rng(seed)
    for tile, split_k in ("1x1_t1_thin", 1), ("2x4_t4_thin", 1), ("4x2_t64_thin", 1), ("2x2_t32_thin", 3):
        batch, (m, n, k) = (2, 3, 2, 2, 3)[seed % 3 :], (5, 12, 200)
        shapes = {"a": (m, k), "b": (k, n), "c": (m, n), "bias": (1, n), "scale_a": (m, 1), "scale_b": (1, n)}
        given = {
            name: integers(
                random, [extent if random.random() < 0.7 or name == "a" else 1 for extent in batch] + [*shape]
            )
            for name, shape in shapes.items()
        }
        placed = {name: shuffled(random, cupy, own).array for name, own in given.items()}
        out, numbers = shuffled(random, cupy, np.zeros((*batch, m, n), F32)), {"alpha": 2, "beta": -3}
        with co.checked():
            co.gemm(**placed, **numbers, activation="relu", out=out.array, tile=tile, split_k=split_k)
        assert_exact(out.read(), product(**given, **numbers, activation="relu"))


@pytest.mark.gpu
def test_inf_and_nan_reach_only_their_own_results(cupy):
    a, b = np.ones((5, 37), F32), np.ones((37, 7), F32)
    a[4, 36], b[0, 6] = np.inf, np.nan
    for tile in "4x4_t8_thin", "8x2_t1_thin":
        assert_exact(cupy.get(co.gemm(cupy.put(a), cupy.put(b), tile=tile)), product(a, b))


@pytest.mark.parametrize("pair", THIN_PAIRS, ids=name_of)
def test_tiles_compile_cleanly(pair, request):
    is_whole = request.config.getoption("--every-kernel")
    cases = list(itertools.product(SHAPES, "CF", "CF", [(9, 0), (8, 0)]))
    sources = set()
    for (lines, positions), a_order, b_order, capability in cases if is_whole else cases[THIN_PAIRS.index(pair) :: 23]:
        arrays = np.empty((32, 64), pair[0], a_order), np.empty((64, 32), pair[1], b_order)
        for _, call, _ in pins_that_fit(arrays, lines, positions, [(4, 1)]):
            lowered = call.lower()
            sources.add(make_plan(lowered.problem, typical_gpu(capability), lowered.request).launches[0].kernel.source)
    assert sources
    assert {source.text: found for source in sources if (found := complaints_in(compile_source(source).log))} == {}


@pytest.mark.parametrize(
    ("shapes", "dtype"),
    [
        ([(10**7,), (10**7,)], F16),
        ([(4096, 4096), (4096,)], F32),
        ([(4096,), (4096, 4096)], F32),
        ([(10**6, 3), (3, 3)], F32),
        ([(4096, 1), (1, 4096)], F32),
        ([(10**6, 3, 3), (10**6, 3, 3)], F16),
        ([(2, 1, 2, 1, 2, 1, 99, 4, 4), (3, 1, 3, 1, 3, 1, 4, 4)], F32),
    ],
    ids=str,
)
def test_the_selector_gives_thin_products_thin_kernels_and_no_copy(shapes, dtype):
    explanation = co.explain(co.gemm, *(np.empty(shape, dtype) for shape in shapes), arch="sm_90")
    assert explanation.tile.endswith("_thin")
    assert explanation.copies == ()
    assert len(explanation.launches) <= 2


@pytest.mark.parametrize(
    ("tile", "message"),
    [("3x4_t1_thin", "is no thin tile"), ("8x8_t1_thin", "do not fit in the registers"), ("4x8_t1_thin", "accurate")],
)
def test_a_bad_thin_pin_is_refused(tile, message):
    with pytest.raises(ValueError, match=message):
        co.gemm(np.ones((8, 500), F32), np.ones((500, 8), F32), tile=tile, split_k=1)
