"""The contractions and conjugates under autograd, autocast and torch.compile, beside torch's own."""

import numpy as np
import pytest
import torch
from support.contraction_cases import random_einsum
from support.oracle import C128, F64, integers

import cutlass_ops as co

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def leaves(arrays, device):
    return [torch.tensor(own, device=device, requires_grad=True) for own in arrays]


def assert_same_gradients(ours, theirs, tensors, note=""):
    """Also the second time, when the calls behind the gradients are bound, and the third, when those run."""
    expected = theirs(*tensors)
    grad = torch.as_tensor(integers(np.random.default_rng(1), expected.shape, C128 if expected.is_complex() else F64))
    wanted = torch.autograd.grad(expected, tensors, grad := grad.to(expected.device))
    for _ in range(3):
        result = ours(*tensors)
        found = torch.autograd.grad(result, tensors, grad)
        torch.testing.assert_close(
            [result, *found], [expected, *wanted], rtol=0, atol=0, msg=lambda text: f"{note}: {text}"
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtypes", [[F64], [C128, F64]], ids=["real", "mixed"])
def test_gradients_of_random_einsums(dtypes, seed, device):
    random = np.random.default_rng(seed)
    for _ in range(12):
        einsum = random_einsum(random, dtypes, most_operands=3, oddities=0.25)
        common = getattr(torch, np.result_type(*einsum.operands).name)
        assert_same_gradients(
            lambda *own, text=einsum.subscripts: co.einsum(text, *own),
            lambda *own, text=einsum.subscripts, dtype=common: torch.einsum(text, *(x.to(dtype) for x in own)),
            leaves(einsum.operands, device),
            einsum,
        )


PAIRS = {
    "conj_a": (lambda a, b: co.gemm(a, b, conj_a=True, alpha=2j), lambda a, b: 2j * a.conj() @ b),
    "conj_b": (lambda a, b: co.gemm(a, b[0], conj_b=True), lambda a, b: a @ b[0].conj()),
    "lazy": (lambda a, b: co.gemm(a.mH, b.conj(), conj_b=True), lambda a, b: a.mH @ b),
    "vecdot": (lambda a, b: co.vecdot(a, b, axis=0), lambda a, b: torch.linalg.vecdot(a, b, dim=0)),
    "tensordot": (lambda a, b: co.tensordot(a, b, (0, 1)), lambda a, b: torch.tensordot(a, b, ([0], [1]))),
    "chain": (lambda a, b: co.einsum("ij,jk,kk->i", a, b, a), lambda a, b: torch.einsum("ij,jk,kk->i", a, b, a)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_complex_gradients(name, device):
    assert_same_gradients(*PAIRS[name], leaves(integers(np.random.default_rng(0), (2, 5, 5), C128), device))


def test_second_derivatives(device):
    tensors = leaves(np.random.default_rng(0).standard_normal((2, 2, 2, 2)), device)
    assert torch.autograd.gradgradcheck(lambda a, b: co.einsum("iij,jkl->ik", a, b), tensors)


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,jk,kl->il", "ij,kl->ik"])
def test_autocast_applies(subscripts, device):
    tensors = [torch.ones(8, 8, device=device, requires_grad=True) for _ in subscripts.split(",")]
    with torch.autocast(device, torch.bfloat16):
        result = co.einsum(subscripts, *tensors)
    assert result.dtype == torch.bfloat16
    assert torch.equal(result.float(), torch.einsum(subscripts, *tensors))
    assert [own.dtype for own in torch.autograd.grad(result.sum(), tensors)] == [torch.float32] * len(tensors)


COMPILED = {
    "einsum": (
        lambda a, b: co.einsum("...ij,...kj->k...i", a, b),
        lambda a, b: torch.einsum("...ij,...kj->k...i", a, b),
    ),
    "trace": (lambda a, b: co.einsum("bii->b", a * b), lambda a, b: torch.einsum("bii->b", a * b)),
    "dot": (lambda a, b: co.dot(a, b), lambda a, b: torch.tensordot(a, b, ([2], [1]))),
    "vecdot": (co.vecdot, torch.linalg.vecdot),
    "matmul": (lambda a, b: co.matmul(a, co.transpose(b, (0, 2, 1))), lambda a, b: a @ b.mT),
}


@pytest.mark.parametrize("name", [*COMPILED, "chain"])
def test_torch_compile_keeps_one_graph_unless_a_path_is_needed(name, device):
    torch.compiler.reset()
    ours, theirs = (COMPILED | PAIRS)[name]
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=name != "chain")
    for side in (4, 6):
        shape = (2, side, side) if name == "chain" else (2, 3, side, side)
        assert_same_gradients(compiled, theirs, leaves(integers(np.random.default_rng(0), shape, F64), device))
