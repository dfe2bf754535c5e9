"""Gradients in 16 bits are rounded once, autograd changes no result, and it keeps nothing for longer than torch."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support.every_op import ACTIVATIONS, FORMS
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves

import cutlass_ops as co

pytestmark = pytest.mark.parametrize("device", DEVICES)


def full(device, value, *shape, dtype=torch.float16):
    return torch.full(shape, value, dtype=dtype, device=device, requires_grad=True)


def assert_rounded_once(found, expected):
    """Within half a unit in the last place, and a little more for the float32 sums."""
    assert all(own.isfinite().all() and own.any() for own in found)
    for own, exact in zip(found, expected, strict=True):
        half_unit = torch.finfo(own.dtype).eps / 2 * exact.abs().clamp(min=torch.finfo(own.dtype).tiny)
        assert ((own.cpu().double() - exact).abs() <= 1.01 * half_unit).all(), (own.unique(), exact.unique())


def check(ours, theirs, given, grad_value=1.0):
    wide = [own.detach().cpu().double().requires_grad_() for own in given]
    result, exact = ours(*given), theirs(*wide)
    grad = torch.full_like(result, grad_value)
    assert_rounded_once(torch.autograd.grad(result, given, grad), torch.autograd.grad(exact, wide, grad.cpu().double()))


@pytest.mark.parametrize("form", ["gemm", "offsets", "list"])
@pytest.mark.parametrize(
    "shapes", [{"scale_a": ()}, {"scale_a": (32,)}, {"scale_b": (64,)}, {"scale_a": (1,), "scale_b": (64,)}]
)
def test_a_small_scale_does_not_flush_the_gradient(device, form, shapes):
    scales = {name: torch.full(shape, 1e-5 ** (1 / len(shapes)), device=device) for name, shape in shapes.items()}
    calls = {
        "gemm": lambda a, b: co.gemm(a, b, **scales),
        "offsets": lambda a, b: co.grouped_gemm(a, b[None], offsets=torch.tensor([32], device=device), **scales),
        "list": lambda a, b: co.grouped_gemm([a], [b], **scales)[0],
    }
    check(calls[form], lambda a, b: 1e-5 * a @ b, [full(device, 1000, 32, 16), full(device, 1000, 16, 64)], 1e-3)


def test_alpha_is_applied_before_a_groups_gradient_is_rounded(device):
    ends = torch.tensor([512, 1024], device=device)
    check(
        lambda a, b: co.grouped_gemm(a, b, offsets=ends, alpha=1 / 256),
        lambda a, b: (a.view(2, 512, 8) @ b).flatten(0, 1) / 256,
        [full(device, 300, 1024, 8), full(device, 1, 2, 8, 8)],
    )


@pytest.mark.parametrize("side", ["a", "b"])
def test_the_batches_of_a_broadcast_operand_may_cancel(device, side):
    batches = torch.tensor([1000, -1000, 0.5], dtype=torch.float16, device=device).view(3, 1, 1).expand(3, 128, 128)

    def product(function):
        return lambda own: function(*(own, batches.to(own))[:: 1 if side == "a" else -1])

    check(product(co.gemm), product(torch.matmul), [full(device, 0, 1, 128, 128)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(("beta", "grad_value"), [(2**-10, 100), (2**-20, 2**-10)])
def test_beta_is_applied_before_the_gradient_of_c_is_rounded(device, dtype, beta, grad_value):
    a, b = full(device, 1, 3000, 8).detach(), full(device, 1, 8, 8).detach()
    c = full(device, 0, *((8,) if dtype is torch.float16 else (3000, 8)), dtype=dtype)
    check(lambda c: co.gemm(a, b, c=c, beta=beta), lambda c: beta * c.expand(3000, 8), [c], grad_value)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_row_of_c_that_a_scatter_reads_many_times(device, dtype):
    ones, rows = torch.ones(3000, 8, dtype=dtype, device=device), torch.zeros(3000, dtype=torch.int64, device=device)
    check(
        lambda c: co.gather_gemm(0 * ones, ones[:8], c=c, out_rows=rows, out=0 * ones[:1], accumulate=True),
        lambda c: 3000 * c,
        [full(device, 0, 1, 8, dtype=dtype)],
    )


def test_a_tensor_that_all_members_of_a_list_share(device):
    a = full(device, 1, 1, 8, dtype=torch.bfloat16).detach()
    check(
        lambda b, bias: torch.cat(co.grouped_gemm([a] * 300, [b] * 300, bias=bias)),
        lambda b, bias: (a.to(b) @ b + bias).expand(300, 8),
        [full(device, 1, 8, 8, dtype=torch.bfloat16), full(device, 1, 8, dtype=torch.bfloat16)],
    )


def test_a_backward_pass_inside_autocast_keeps_its_precision(device):
    a, b = full(device, 2049, 8, 8, dtype=torch.float32), full(device, 1, 8, 8, dtype=torch.float32)
    total = co.gemm(a, b).sum()
    with torch.autocast(device, torch.float16):
        assert torch.autograd.grad(total, b)[0].unique().item() == 8 * 2049


@pytest.mark.parametrize("name", FORMS)
def test_real_operands_with_a_complex_result(device, name):
    form, at = FORMS[name], indices_on(device)
    assert_same_gradients(
        lambda a, b: form.ours(a, b, at, alpha=2 - 1j, out_dtype="complex128"),
        lambda a, b: (2 - 1j) * form.theirs(a, b),
        leaves(device, *form.shapes),
    )


@pytest.mark.parametrize("activation", filter(None, ACTIVATIONS))
@pytest.mark.parametrize("out_dtype", [torch.float16, torch.float8_e4m3fn])
@pytest.mark.parametrize("form", ["gemm", "list", "conv", "scatter"])
def test_requires_grad_changes_no_result(device, form, out_dtype, activation):
    def ours(a, b):
        keywords = {"activation": activation, "out_dtype": out_dtype}
        if form == "scatter":
            out = torch.zeros(len(a), 8, device=device).to(out_dtype)
            return co.gather_gemm(a, b, out_rows=torch.arange(len(a), device=device), out=out, **keywords)
        if form == "conv":
            return co.conv1d(a.T, b.T[..., None], **keywords).T
        return co.gemm(a, b, **keywords) if form == "gemm" else co.grouped_gemm([a], [b], **keywords)[0]

    a = torch.linspace(-1, 1, 40 * 16).view(40, 16).half()
    a[0], a[1], b = -30_000, 1e-4, torch.linspace(0.1, 0.3, 16 * 8).view(16, 8).half()
    a, b = a.to(device), b.to(device)
    plain, result = ours(a, b), ours(a.requires_grad_(), b)
    assert torch.equal(plain.float(), result.float())

    wide = a.detach().cpu().double().requires_grad_()
    (expected,) = torch.autograd.grad(ACTIVATIONS[activation](wide @ b.cpu().double()).sum(), wide)
    (found,) = torch.autograd.grad(result, a, torch.ones_like(result, dtype=torch.float16).to(out_dtype))
    torch.testing.assert_close(found.cpu().double(), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("ends", [[1, 9, 9], [4, 5, 9], [0, 8, 9]], ids=str)
def test_an_expert_with_one_token(device, dtype, ends):
    a, b = full(device, 1, 9, 16, dtype=dtype), full(device, 2, 3, 16, 24, dtype=dtype)
    co.grouped_gemm(a, b, offsets=torch.tensor(ends, device=device)).sum().backward()
    assert b.grad[:, 3, 5].tolist() == np.diff(ends, prepend=0).tolist()
    assert a.grad.unique().item() == 48


@pytest.mark.parametrize("name", ["conv2d", "sparse conv", "linear", "gemm"])
def test_a_parameter_is_cast_once_for_an_autocast_block(device, name):
    form, at, saved = FORMS[name], indices_on(device), []
    x, w = (torch.as_tensor(values, device=device).float() for values in form.values())
    x, w = x.half().requires_grad_(), torch.nn.Parameter(w)
    for sign in (1, -1):
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda own: saved.append(own) or own, lambda own: own)
        with torch.autocast(device, torch.float16), hooks:
            results = [form.ours(x, w, at) for _ in range(50)]
        assert results[-1].tolist() == (sign * form.expected(form.values())).tolist()
        assert len({own.data_ptr() for own in saved}) == (2 if sign == 1 else 3)
        w.data.neg_()  # which no version counter notices
    (expected,) = torch.autograd.grad(form.theirs(x.cpu().float(), w.cpu()).sum(), w)
    assert torch.equal(torch.autograd.grad(sum(own.float().sum() for own in results), w)[0], 50 * expected)


def test_a_parameter_that_changes_inside_an_autocast_block_is_cast_again(device):
    x, w = torch.ones(1, 8, 4, device=device), full(device, 1, 8, 8, 1, dtype=torch.float32)
    with torch.autocast(device, torch.float16):
        first = co.conv1d(x, w)
        with torch.no_grad():
            w += 1
        (second := co.conv1d(x, w)).sum().backward()
        w.data += 1
        assert [own.unique().item() for own in (first, second, co.conv1d(x, w))] == [8, 16, 24]


def test_a_loss_keeps_neither_the_map_nor_the_filter_after_backward(device):
    for _ in range(5):
        at = indices_on(device)
        x, parameter = leaves(device, *FORMS["sparse conv"].shapes, dtype=torch.float32)
        with torch.autocast(device, torch.bfloat16):
            loss = co.sparse.conv(x, w := 2 * parameter, at["kmap"]).sum()
        alive = [weakref.ref(own.untyped_storage()) for own in (w, at["kmap"]._forward.links)]
        del w, at
        loss.backward(retain_graph=True)
        assert all(own() is not None for own in alive)
        loss.backward()
        gc.collect(0)
        assert [own() for own in alive] == [None, None]
