"""torch.func's transforms, forward mode and meta tensors, against the same computation in plain torch."""

import pytest
import torch
from support.transform_cases import CASES, loss_of
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

import cutlass_ops as co

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request):
    return lambda arrays: tuple(torch.tensor(own, device=request.param) for own in arrays)


@every_case
def test_vmap_of_the_call_and_of_its_gradients(case, put):
    places = tuple(range(len(case.shapes)))
    for mapped in case.mappings():
        tensors = put(case.values(mapped))
        for transform in (lambda own: own), (lambda own: func.grad(loss_of(own), places)):
            assert_close(*(func.vmap(transform(own), mapped)(*tensors) for own in (case.ours, case.plain)))


@every_case
def test_the_gradient_of_a_vmap(case, put):
    mapped = next(case.mappings())
    tensors = [own.requires_grad_() for own in put(case.values(mapped))]
    ours, plain = (loss_of(func.vmap(own, mapped)) for own in (case.ours, case.plain))
    assert_close(func.grad(ours, 1)(*tensors), func.grad(plain, 1)(*tensors))
    assert_close(torch.autograd.grad(ours(*tensors), tensors), torch.autograd.grad(plain(*tensors), tensors))


@every_case
def test_forward_mode(case, put):
    tensors = put(case.values())
    tangents = tuple(own.flip(list(range(own.ndim))) + 1 for own in tensors)
    assert_close(*(func.jvp(own, tensors, tangents) for own in (case.ours, case.plain)))
    with forward_ad.dual_level():
        duals = *tensors[:-1], forward_ad.make_dual(tensors[-1], tangents[-1])
        assert_close(*(forward_ad.unpack_dual(own(*duals)).tangent for own in (case.ours, case.plain)))


@pytest.mark.parametrize("name", ["layer", "convolution"])
def test_jacobians_and_hessians(name, put):
    case, tensors = CASES[name], put(CASES[name].values())
    for transform in func.jacrev, func.jacfwd, lambda own, place: func.hessian(loss_of(own), place):
        assert_close(*(transform(own, 1)(*tensors) for own in (case.ours, case.plain)))


def test_an_op_without_a_rule_is_mapped_by_a_loop(put):
    a, b = put(CASES["product"].values((0, None)))
    rows = torch.tensor([3, 0, 0], device=a.device)
    assert_close(func.vmap(lambda own: co.gather_gemm(own, b, a_rows=rows))(a), a[:, rows] @ b)


def test_a_call_that_writes_is_refused_by_name():
    a, out = torch.ones(3, 4, 4), torch.zeros(4, 4)
    with pytest.raises(ValueError, match="cannot take this call of gemm, since it writes"):
        func.vmap(lambda own: co.gemm(own, own, out=out))(a)
    assert not out.any()


@every_case
def test_meta_tensors_get_shapes_and_gradients(case):
    tensors = [torch.tensor(own).to("meta").requires_grad_() for own in case.values()]
    for _ in range(2):
        result = case.ours(*tensors)
        assert (result.device.type, result.shape) == ("meta", case.plain(*map(torch.tensor, case.values())).shape)
        gradients = torch.autograd.grad(abs(result).sum(), tensors)
        assert [own.shape for own in gradients] == [own.shape for own in tensors]


def test_vjp_for_one_operand_alone():
    a, b, grad = torch.randn(3, 4, 4, dtype=torch.float64)
    torch.testing.assert_close(torch.func.vjp(lambda a: co.gemm(a, b), a)[1](grad)[0], grad @ b.T)
