"""Conjugated operands, and real ones beside complex ones."""

import itertools

import numpy as np
import pytest
import torch
from support.oracle import C64, C128, F32, assert_exact, integers, product

import cutlass_ops as co

SIZES = {"thin": (300, 2, 90), "tiles": (72, 80, 136), "wide b": (40, 700, 200)}


@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
@pytest.mark.parametrize("sizes", SIZES)
def test_either_operand_may_be_conjugated(sizes, dtype, strided_library):
    (m, n, k), random, put = SIZES[sizes], np.random.default_rng(0), strided_library.put
    a, b, c = (integers(random, shape, dtype) for shape in [(m, k), (k, n), (m, n)])
    for conj_a, conj_b, is_transposed in itertools.product((False, True), repeat=3):
        placed = put(a.T).T if is_transposed else put(a)
        epilogue = {"c": c, "beta": 2j} if is_transposed else {}
        result = co.gemm(placed, put(b), conj_a=conj_a, conj_b=conj_b, **epilogue)
        expected = product(a.conj() if conj_a else a, b.conj() if conj_b else b, **epilogue)
        assert_exact(strided_library.get(result), expected)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("types", [(F32, C64), (C64, F32), (F32, C128)], ids=str)
def test_a_real_operand_beside_a_complex_one(types, sizes):
    (m, n, k), random = SIZES[sizes], np.random.default_rng(0)
    a, b = integers(random, (m, k), types[0]), integers(random, (k, n), types[1])
    assert_exact(co.gemm(a, b), product(a, b))
    assert_exact(co.gemm(a, b, conj_a=True, conj_b=True, alpha=1j), product(a.conj(), b.conj(), alpha=1j))


def test_a_real_matrix_times_a_complex_one_copies_neither():
    assert co.explain(co.gemm, np.empty((512, 512)), np.empty((512, 512), C128)).copies == ()


def test_the_copy_of_an_operand_that_overlaps_out_is_conjugated_too(strided_library):
    for side in (4, 72):
        a = integers(np.random.default_rng(0), (side, side), C128)
        placed = strided_library.put(a)
        co.gemm(placed, placed, conj_a=True, out=placed)
        assert_exact(strided_library.get(placed), a.conj() @ a)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("sizes", SIZES)
def test_a_lazy_conjugate_is_never_taken_for_its_plain_twin(sizes, device):
    (m, n, k), random = SIZES[sizes], np.random.default_rng(0)
    a, b = integers(random, (k, m), C64), integers(random, (k, n), C64)
    x, y = (torch.as_tensor(own, device=device) for own in (a, b))
    for _ in range(2):
        assert_exact(co.gemm(x.T, y).cpu().numpy(), product(a.T, b))
        assert_exact(co.gemm(x.mH, y).cpu().numpy(), product(a.T.conj(), b))
        assert_exact(co.gemm(x.mH, y, conj_a=True).cpu().numpy(), product(a.T, b))
        assert_exact(co.einsum("km,kn->mn", x, y.conj()).cpu().numpy(), product(a.T, b.conj()))
        assert_exact(co.grouped_gemm([x.T], [y])[0].cpu().numpy(), product(a.T, b))
        assert_exact(co.grouped_gemm([x.mH], [y])[0].cpu().numpy(), product(a.T.conj(), b))


@pytest.mark.gpu
def test_an_adjoint_times_a_vector_needs_no_copy():
    a, x = (torch.ones(shape, dtype=torch.complex64, device="cuda") for shape in [(4096, 4096), (4096,)])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert co.gemm(a.mH, x).real.unique().tolist() == [4096]
    assert torch.cuda.max_memory_allocated() - before < a.nbytes / 8


def test_a_flag_must_be_true_or_false():
    with pytest.raises(TypeError, match="conj_b is 'yes'"):
        co.gemm(np.ones(2), np.ones(2), conj_b="yes")
