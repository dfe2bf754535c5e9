"""Products with more axes than tiles can follow take a few launches, and copies of bounded size."""

import numpy as np
import pytest
from support.contraction_cases import shuffled
from support.libraries import LIBRARIES
from support.oracle import C64, C128, F16, F32, F64, I8, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.planning import panels

CONTRACTIONS = {
    "two summed axes apart": ("akbl,lckd->abcd", {"a": 7, "b": 24, "c": 9, "d": 16, "k": 10, "l": 12}),
    "batch innermost": ("ikb,kjb->ijb", {"i": 70, "j": 66, "k": 72, "b": 5}),
    "many short axes": ("abcdefghij,bdfhjklmno->aklcmegnio", dict.fromkeys("abcdefghijklmno", 3)),
}


@pytest.mark.parametrize("dtype", [I8, F16, F32, F64, C128], ids=str)
@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_contraction_in_any_order_of_memory(name, dtype, strided_library):
    (subscripts, extents), random = CONTRACTIONS[name], np.random.default_rng(0)
    given = [
        integers(random, [extents[label] for label in term], dtype) for term in subscripts.split("-")[0].split(",")
    ]
    expected = np.einsum(subscripts, *(own.astype(C128 if dtype == C128 else F64) for own in given), optimize=True)
    for _ in range(3):
        a, b = (shuffled(random, strided_library, own).array for own in given)
        result = co.einsum(subscripts, a, b)
        assert_exact(strided_library.get(result), expected)
        out = shuffled(random, strided_library, np.zeros(expected.shape, result.dtype))
        with co.checked():
            co.einsum(subscripts, a, b, out=out.array)
        assert_exact(out.read(), expected)
        assert len(co.explain(co.einsum, subscripts, a, b, out=out.array).launches) <= 10


def broadcast_batches(random, dtype):
    shapes = {"a": (3, 1, 4, 1, 2, 40, 48), "b": (3, 5, 1, 3, 1, 48, 56), "c": (1, 5, 4, 3, 1, 40, 56), "bias": (56,)}
    scales = {"scale_a": (5, 1, 1, 2, 40, 1), "scale_b": (3, 1, 1, 56)}
    return {name: integers(random, shape, dtype) for name, shape in (shapes | scales).items()}


@pytest.mark.parametrize("most_bytes", [panels.LARGEST_COPIES, 1 << 20])
@pytest.mark.parametrize("dtype", [F16, C64], ids=str)
def test_many_batch_axes_with_a_full_epilogue(dtype, most_bytes, monkeypatch, strided_library):
    monkeypatch.setattr(panels, "LARGEST_COPIES", most_bytes)
    settings.expire_decisions()
    given = broadcast_batches(random := np.random.default_rng(0), dtype)
    placed = {name: shuffled(random, strided_library, own).array for name, own in given.items()}
    keywords = {"alpha": 2, "out_dtype": np.result_type(dtype, F32)}
    assert_exact(strided_library.get(co.gemm(**placed, **keywords)), product(**given, alpha=2))
    explanation = co.explain(co.gemm, **placed, **keywords)
    assert explanation.scratch_bytes <= 2 * most_bytes
    assert most_bytes == 1 << 20 or len(explanation.launches) <= 14


def test_twenty_batch_axes_take_a_few_launches():
    a, b = (np.empty((*pair * 6, 64, 64), F16) for pair in [(2, 1), (1, 2)])
    assert len(co.explain(co.gemm, a, b).launches) <= 4
    assert len(co.explain(co.gemm, a[..., :0], b[..., :0, :]).launches) == 1


def test_large_matrices_are_read_in_place_however_many_batch_axes_they_have():
    a, b = np.empty((2, 1, 2, 2048, 2048), F16), np.empty((1, 2, 1, 2048, 2048), F16)
    assert co.explain(co.gemm, a.swapaxes(-1, -2), b).copies == ()


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_an_operand_that_overlaps_out_is_copied_in_any_layout(seed):
    random, cupy = np.random.default_rng(seed), LIBRARIES["cupy"].loaded()
    for dtype in (F16, F32, F64, C128):
        given = integers(random, random.choice([2, 3, 5, 16, 70], 4, replace=False), dtype)
        placed = shuffled(random, cupy, given)
        co.einsum("abcd,->abcd", placed.array, cupy.put(np.full((), 2, dtype)), out=placed.array)
        assert_exact(placed.read(), 2 * given)
