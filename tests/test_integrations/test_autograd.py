"""Gradients and autocast, against torch's own functions."""

import pytest
import torch
from support.every_op import ACTIVATIONS, DENSE, FORMS, INDICES, rows
from support.processes import finish, start_script
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves

import cutlass_ops as co
from cutlass_ops.dispatch import execution, index_checks

on_each_device = pytest.mark.parametrize("device", DEVICES)


def with_epilogue(form, device, activation, alpha, dtype=torch.float64):
    """Our function, torch's, and the tensors for both."""
    at, factors = indices_on(device), leaves(device, *form.shapes, dtype=dtype)
    shape = form.expected(form.values()).shape
    given = [*factors, *leaves(device, shape, form.bias_shape[:1], dtype=dtype)]

    def ours(a, b, c, bias):
        terms = {"c": c, "bias": bias} if form.bias_shape else {"c": c}
        return form.ours(a, b, at, **terms, alpha=alpha, beta=-alpha, activation=activation)

    def theirs(a, b, c, bias):
        total = alpha * (form.theirs(a, b) - c)
        return ACTIVATIONS[activation](total + bias.view(form.bias_shape) if form.bias_shape else total)

    return ours, theirs, given


@on_each_device
@pytest.mark.parametrize("name", FORMS)
def test_every_op_with_its_epilogue(name, device):
    assert_same_gradients(*with_epilogue(FORMS[name], device, "relu", 0.5), order=1 if name == "groups" else 2)


@pytest.mark.parametrize("name", DENSE)
def test_complex_gradients(name):
    given = with_epilogue(DENSE[name], "cpu", None, 0.5 - 2j, torch.complex128)
    assert_same_gradients(*given, order=1 if name == "groups" else 2)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    assert_same_gradients(*with_epilogue(FORMS["gemm"], "cpu", activation, 0.5), order=2)


@on_each_device
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu", "sigmoid", "tanh"])
def test_a_scatter_changes_out_in_place(device, accumulate, activation):
    at, name = indices_on(device), "picks" if accumulate else "places"
    places = torch.as_tensor(INDICES[name])

    def ours(a, b, c, bias, before):
        out, keywords = before.clone(), {"accumulate": accumulate, "activation": activation, "beta": 2}
        co.gather_gemm(a, b, a_rows=at["others"], out_rows=at[name], c=c, bias=bias, out=out[:, 1:], **keywords)
        return out

    def theirs(a, b, c, bias, before):
        out, written = before.clone(), ACTIVATIONS[activation](rows(a, "others") @ b + 2 * c[places] + bias)
        out[:, 1:].index_put_((places[places >= 0],), written[places >= 0], accumulate)
        return out

    assert_same_gradients(ours, theirs, leaves(device, (5, 8), (8, 3), (9, 3), (3,), (9, 4)), order=2)


@on_each_device
@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_lists(device, activation):
    def ours(a, b, x, w, bias, scale):
        keywords = {"bias": [bias, None, bias], "scale_b": scale, "activation": activation}
        return co.grouped_gemm([a, x, a[:0]], [b, w.T, b.detach()], **keywords)

    def theirs(a, b, x, w, bias, scale):
        return list(map(ACTIVATIONS[activation], (a @ b * scale + bias, x @ w.T * scale, a[:0] @ b)))

    assert_same_gradients(ours, theirs, leaves(device, (5, 8), (8, 4), (3, 6), (4, 6), (4,), (4,)), order=2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_scales_and_terms_for_each_group(dtype):
    ends, groups = INDICES["ends"], [0, 0, 0, 0, 2, 2, 2, 2, 2]

    def ours(a, b, scale_a, scale_b, bias):
        return co.grouped_gemm(a, b, offsets=ends, scale_a=scale_a, scale_b=scale_b, bias=bias, alpha=3)

    def theirs(a, b, scale_a, scale_b, bias):
        product = torch.cat([a[:4] @ b[0], a[4:7] @ b[2], 0 * a[7:] @ b[2]])
        return 3 * scale_a[:, None] * scale_b[groups] * product + bias[groups]

    assert_same_gradients(ours, theirs, leaves("cpu", (9, 8), (3, 8, 4), (9,), (3, 4), (3, 4), dtype=dtype))


@on_each_device
def test_bad_offsets_that_are_not_waited_for_give_no_plausible_gradient(device, monkeypatch):
    monkeypatch.setattr(index_checks, "verify", lambda *_: None)  # as on the GPU
    a, b, bias = leaves(device, (12, 8), (3, 8, 4), (3, 4))
    offsets = torch.tensor([6, 3, 3], device=device)
    total = co.grouped_gemm(a, b.detach(), offsets=offsets, bias=bias).sum()
    assert all(grad.isnan().all() for grad in torch.autograd.grad(total, (a, bias)))
    with pytest.raises(IndexError, match=r"offsets\[1\] is 3"):
        co.grouped_gemm(a, b, offsets=offsets).sum().backward()


@on_each_device
@pytest.mark.parametrize("as_array", [list, torch.tensor])
def test_bad_offsets_on_the_host_are_refused_when_the_operands_require_grad(device, as_array):
    with pytest.raises(IndexError, match=r"offsets\[1\] is 3"):
        co.grouped_gemm(*leaves(device, (12, 8), (3, 8, 4)), offsets=as_array([6, 3, 3]))


def test_a_real_factor_of_a_complex_product_and_scales():
    a, scale_a, scale_b = leaves("cpu", (2, 5, 8), (5,), ())
    given = a, *leaves("cpu", (8, 3), dtype=torch.complex128), scale_a, scale_b
    assert_same_gradients(
        lambda a, b, s, t: co.gemm(a, b, scale_a=s, scale_b=t), lambda a, b, s, t: (a + 0j) @ b * s[:, None] * t, given
    )


def test_other_libraries_may_give_the_constants(library):
    (weight,), x = leaves("cpu", (8, 3)), torch.ones(5, 8, dtype=torch.float64)
    co.gemm(library.put(x.numpy()), weight).sum().backward()
    assert weight.grad.tolist() == [[5] * 3] * 8


def test_float8_factors():
    a, b = (torch.ones(shape).to(torch.float8_e4m3fn).requires_grad_() for shape in ((2, 16), (16, 3)))
    scale = torch.tensor(0.5, requires_grad=True)
    co.gemm(a, b, scale_a=scale).sum().backward()
    assert (a.grad.float().unique().item(), b.grad.float().unique().item(), scale.grad.item()) == (1.5, 1, 96)


@on_each_device
@pytest.mark.parametrize("name", ["linear", "conv2d", "gather", "groups"])
def test_backward_calls_carry_their_hints(name, device, monkeypatch):
    result, hints, execute = (
        FORMS[name].ours(*leaves(device, *FORMS[name].shapes), indices_on(device)),
        [],
        execution.execute,
    )
    monkeypatch.setattr(execution, "execute", lambda *call: hints.append(call[1].request.hint) or execute(*call))
    result.sum().backward()
    assert hints == [co.Hint.BACKWARD_INPUT, co.Hint.BACKWARD_WEIGHT]


def test_a_transposed_weight_gets_a_gradient_in_its_own_order():
    x, weight = leaves("cpu", (5, 8), (3, 8))
    assert torch.autograd.grad(co.gemm(x, weight.T).sum(), weight)[0].is_contiguous()


def test_what_is_not_differentiable_says_so_and_writes_nothing():
    (x,), out = leaves("cpu", (2, 2)), torch.zeros(2, 2, dtype=torch.float64)
    with pytest.raises(ValueError, match="gemm with out= is not differentiable"):
        co.gemm(x, x, out=out)
    with pytest.raises(ValueError, match="block_update is not differentiable"):
        co.block_update([out], [x], [0], [0], [0])
    with pytest.raises(ValueError, match="out is a leaf that requires grad"):
        co.gather_gemm(out, out, out=x, accumulate=True)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="forward-mode differentiation cannot"):
        co.gemm(x.detach(), torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), out=out)
    assert not out.any()


@on_each_device
@pytest.mark.parametrize("name", FORMS)
def test_autocast_after_a_call_without_it(name, device):
    form, at = FORMS[name], indices_on(device)
    given = [torch.as_tensor(values, device=device).float() for values in form.values()]
    for _ in range(2):
        assert form.ours(*given, at).dtype == torch.float32
        with torch.autocast(device, torch.float16):
            result = form.ours(*given, at)
            assert form.ours(*(x.double() for x in given), at).dtype == torch.float64
        assert result.dtype == torch.float16
        assert result.tolist() == form.expected(form.values()).tolist()
    with torch.autocast(device, torch.float16):
        result = form.ours(given[0].requires_grad_(), given[1], at)
    expected = torch.autograd.grad(form.theirs(*(x.cpu() for x in given)).sum(), given[0])
    torch.testing.assert_close(torch.autograd.grad(result.sum(), given[0]), expected, rtol=0, atol=0)


@on_each_device
@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv_transpose2d", "sparse conv"])
def test_autocast_does_not_round_a_filters_gradient(name, device):
    form, at = FORMS[name], indices_on(device)
    x, w = (torch.as_tensor(values).double() for values in form.values())
    x *= 85  # bfloat16 holds these numbers, but not all their sums
    (expected,) = torch.autograd.grad(form.theirs(x, w.requires_grad_()).sum(), w)
    assert not torch.equal(expected.bfloat16().double(), expected)
    x, w = x.float().to(device), w.float().to(device)
    for _ in range(3):  # cold, then warm
        with torch.autocast(device, torch.bfloat16):
            result = form.ours(x, w, at)
        assert torch.autograd.grad(result.sum(), w)[0].tolist() == expected.tolist()


@on_each_device
def test_autocast_of_lists(device):
    x = torch.ones(8, 8, device=device)
    co.grouped_gemm([x], [x]), co.grouped_gemm([x], [x])
    with torch.autocast(device, torch.float16):
        assert [y.dtype for y in co.grouped_gemm([x, x.half()], [x, x])] == [torch.float16] * 2
        assert co.grouped_gemm([x], [x])[0].dtype == torch.float16


RANK = """
    import os, torch, cutlass_ops as co
    from torch.nn import functional
    rank, device = int(os.environ["RANK"]), os.environ["DEVICE"]
    torch.distributed.init_process_group("gloo", f"file://{os.environ['MEETING']}", rank=rank, world_size=2)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.linear = torch.nn.Conv2d(8, 8, 3), torch.nn.Linear(72, 4)

        def forward(self, x):
            y = co.conv2d(x, self.conv.weight, self.conv.bias, activation="relu")
            return co.gemm(y.flatten(1), self.linear.weight.T, bias=self.linear.bias)

    torch.manual_seed(0)
    ours, theirs, batches = Network().double().to(device), Network().double(), torch.randn(3, 2, 4, 8, 5, 5).double()
    theirs.load_state_dict(ours.state_dict())
    shared = torch.nn.parallel.DistributedDataParallel(ours)
    optimiser = torch.optim.SGD([*ours.parameters(), *theirs.parameters()], 0.1)
    for batch in batches:
        shared(batch[rank].to(device)).square().mean().backward()
        theirs.linear(theirs.conv(batch.flatten(0, 1)).relu().flatten(1)).square().mean().backward()
        optimiser.step(), optimiser.zero_grad()
    torch.testing.assert_close(ours.cpu().state_dict(), theirs.state_dict())
    torch.distributed.destroy_process_group()
"""


@on_each_device
def test_two_ranks_train_as_one_and_share_an_empty_cache(device, tmp_path):
    shared = {"DEVICE": device, "MEETING": tmp_path / "meeting", "CUTLASS_OPS_CACHE_DIR": tmp_path / "cache"}
    for process in [start_script(RANK, RANK=rank, GLOO_SOCKET_IFNAME="lo", **shared) for rank in range(2)]:
        finish(process)
    assert device == "cpu" or list((tmp_path / "cache").rglob("*.cubin"))
