"""Repeated calls under autograd, which skip most of the first one's Python, against torch's own functions."""

import pytest
import torch
from support.every_op import FORMS
from support.sparse_cases import Case
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves
from torch.nn import functional

import cutlass_ops as co
from cutlass_ops.integrations.torch.autograd import BackwardPlan

REPEATS = 5
"""The last two run bound gradients."""

pytestmark = pytest.mark.parametrize("device", DEVICES)


def integers(device, *shapes, dtype=torch.float32):
    return [torch.randint(-3, 4, shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def assert_exact_gradients(result, expected, given, grad):
    """`expected` is a function, which gets the tensors in float64 on the host."""
    wide = [own.detach().cpu().double().requires_grad_() for own in given]
    exact = expected(*wide)
    found = result, *torch.autograd.grad(result, given, grad)
    for own, other in zip(found, (exact, *torch.autograd.grad(exact, wide, grad.cpu().double())), strict=True):
        assert own.tolist() == other.tolist()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("autocasts", [False, True])
def test_new_values_scalars_and_layouts_of_the_gradient(name, autocasts, device):
    form, at = FORMS[name], indices_on(device)
    for alpha, view in ((2, torch.clone), (-2, torch.clone), (-2, torch._neg_view), (-2, lambda x: x[:1].expand_as(x))):
        for _ in range(REPEATS):
            given = integers(device, *form.shapes)
            with torch.autocast(device, torch.float16, enabled=autocasts):
                result = form.ours(*given, at, alpha=alpha)
            grad = view(torch.randint_like(result, -1, 2))
            assert_exact_gradients(result, lambda a, b, alpha=alpha: alpha * form.theirs(a, b), given, grad)


def test_tensors_that_shared_an_address_come_apart(device):
    for shares in [True] * REPEATS + [False] * REPEATS:
        a, b, grad = integers(device, (8, 8), (8, 8), (8, 8))
        b, grad = (a.detach().requires_grad_(), a.detach()) if shares else (b, grad.detach())
        assert_exact_gradients(co.gemm(a, b), torch.matmul, (a, b), grad)


def test_saved_tensors_may_come_back_in_another_layout(device):
    for unpack in [lambda x: x] * REPEATS + [lambda x: x.mT.contiguous().mT] * REPEATS:
        x, w, grad = integers(device, (2, 8, 5, 5), (8, 8, 3, 3), (2, 8, 3, 3))
        with torch.autograd.graph.saved_tensors_hooks(lambda own: own, unpack):
            result = co.conv2d(x, w, activation="relu")
        assert_exact_gradients(result, lambda x, w: functional.conv2d(x, w).relu(), (x, w), grad.detach())


def test_second_derivatives_after_bound_gradients(device):
    for order in [1] * REPEATS + [2]:
        assert_same_gradients(co.conv2d, functional.conv2d, leaves(device, (2, 8, 5, 5), (8, 8, 3, 3)), order=order)


def test_a_filter_under_autocast_gets_an_unrounded_gradient_and_a_second_one(device):
    x, w = (torch.ones(shape, device=device, requires_grad=True) for shape in ((1, 8, 2049), (8, 8, 1)))
    for _ in range(REPEATS):
        with torch.autocast(device, torch.float16):
            total = co.conv1d(x, w).float().sum()
        assert torch.autograd.grad(total, w, retain_graph=True)[0].unique().tolist() == [2049]
    (for_x,) = torch.autograd.grad(total, x, create_graph=True)
    assert torch.autograd.grad(for_x[..., :5].sum(), w)[0].unique().tolist() == [5]


def test_sparse_layers_of_other_kinds_and_numbers_of_rows(device):
    for seed in range(4 * REPEATS):
        case = Case(seed=seed, density=0.05, kind="regular" if seed % 3 == 2 else "submanifold", padding=1)
        kmap = case.build_map(torch.as_tensor(case.sites, device=device))
        x, w, grad = integers(device, (kmap.in_count, 8), (8, 3, 3, 3, 8), (kmap.out_count, 8))
        result = co.sparse.conv(x, w, kmap)
        found = result, *torch.autograd.grad(result, (x, w), grad)
        expected = case.expected(kmap.out_coords.cpu(), *(own.detach().cpu() for own in (x, w, grad)))
        assert [own.tolist() for own in found] == [own.tolist() for own in expected.values()]


def test_a_linear_layers_gradients_are_right_in_any_layout(device):
    for shape in [(24, 16)] * REPEATS + [(2, 12, 16)] * REPEATS + [(16,)] * REPEATS:
        x, w, bias, grad = integers(device, shape, (32, 16), (32,), (*shape[:-1], 32))
        assert_exact_gradients(co.gemm(x, w.T, bias=bias), functional.linear, (x, w, bias), grad.detach())


def test_only_gradients_on_the_gpu_are_bound(device, monkeypatch):
    names, by_rule = [], BackwardPlan.by_rule
    monkeypatch.setattr(BackwardPlan, "by_rule", lambda *call: names.append(call[-1]) or by_rule(*call))
    for _ in range(REPEATS):
        names.clear()
        co.conv2d(*integers(device, (2, 8, 5, 5), (8, 8, 3, 3))).square().sum().backward()
    assert names == ([] if device == "cuda" else ["x", "w"])
