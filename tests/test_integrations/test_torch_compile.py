"""The ops under torch.compile, and their operators under opcheck."""

import functools

import numpy as np
import pytest
import torch
from support.every_op import DENSE, FORMS
from support.processes import run_script
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves, with_gradients
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import cutlass_ops as co
from cutlass_ops.integrations.torch import operators as torch_operators

on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def nothing_is_compiled_yet():
    torch.compiler.reset()


def whole(function, backend="aot_eager", **keywords):
    return torch.compile(function, fullgraph=True, backend=backend, **keywords)


@on_each_device
@pytest.mark.parametrize("name", DENSE)
def test_every_op_is_one_graph_with_its_gradients(name, device):
    form, at = DENSE[name], indices_on(device)
    ours = whole(lambda a, b: form.ours(a, b, at, alpha=0.5, activation="silu", hint=co.Hint.FORWARD))
    theirs = lambda a, b: torch.nn.functional.silu(form.theirs(a, b) / 2)  # noqa: E731
    assert_same_gradients(ours, theirs, leaves(device, *form.shapes))


@pytest.mark.parametrize("name", DENSE)
def test_opcheck(name):
    form, at, graphs = DENSE[name], indices_on("cpu"), []
    given = leaves("cpu", *form.shapes, form.bias_shape[:1])
    terms = {"bias": given[2]} if form.bias_shape else {}

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, arguments, keywords):
            if getattr(target, "namespace", None) == "cutlass_ops":
                graphs.append((target, arguments, keywords))
            return super().call_function(target, arguments, keywords)

    whole(lambda a, b: form.ours(a, b, at, **terms, activation="gelu"), lambda graph, _: Checker(graph).run)(*given[:2])
    ((operator, arguments, keywords),) = graphs
    torch.library.opcheck(operator, arguments, keywords)


@on_each_device
def test_opcheck_of_lists_and_of_those_that_write(device):
    a, b, out = leaves(device, (6, 8), (8, 8), (9, 8))
    operators, at, plain = torch.ops.cutlass_ops, indices_on(device), [x.detach() for x in (a, b, out)]
    corner = torch.zeros(1, dtype=torch.int64, device=device)
    torch.library.opcheck(operators.gemm, (a, b), {"activation": "relu"})
    torch.library.opcheck(operators.grouped_gemm_lists, ([a, out], [b, b]))
    torch.library.opcheck(operators.gather_gemm_, (plain[2], *plain[:2]), {"out_rows": at["places"]})
    torch.library.opcheck(operators.block_update_, ([plain[2]], [plain[0]], corner, corner, corner))


@on_each_device
def test_lists_and_a_scatter_have_gradients(device):
    def function(a, b, before):
        first, second = co.grouped_gemm([a, before], [b, b], bias=b[0], activation="relu")
        return co.gather_gemm(first, b, out_rows=at["picks"].to(a.device), out=second + 1, accumulate=True)

    at = indices_on(device)
    assert_same_gradients(whole(function), function, leaves(device, (6, 8), (8, 8), (9, 8)))


@on_each_device
def test_calls_that_write(device):
    def function(a, total, weights):
        co.gemm(a, a.T, c=total[1:], out=total[1:], alpha=2)
        co.block_update(weights, [a], corner, corner, corner, alpha=-1)

    corner, a = torch.ones(1, dtype=torch.int32, device=device), torch.ones(2, 8, device=device)
    total, weights = torch.ones(3, 2, device=device), torch.zeros(2, 3, 9, device=device)
    whole(function)(a, total, weights)
    assert total.tolist() == [[1, 1], [17, 17], [17, 17]]
    assert weights.sum() == weights[1, 1:, 1:].sum() == -16


@pytest.mark.parametrize("name", ["linear", "conv2d", "conv_transpose2d", "gather", "groups"])
def test_a_changing_batch_needs_one_graph(name):
    form, at, counter = DENSE[name], indices_on("cpu"), CompileCounterWithBackend("aot_eager")
    ours = whole(lambda a, b: form.ours(a, b, at), counter)
    for batch in (10, 11, 40, 300):
        given = leaves("cpu", (batch, *form.shapes[0][1:]), form.shapes[1])
        torch._dynamo.mark_dynamic(given[0], 0)
        assert_same_gradients(ours, form.theirs, given)
    assert counter.frame_count == 1


@on_each_device
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autocast(device, mode):
    a, b = (torch.ones(8, 8, device=device, requires_grad=True) for _ in range(2))
    with mode(), torch.autocast(device, torch.float16):
        result = whole(co.gemm)(a, b)
    assert (result.dtype, result.unique().tolist()) == (torch.float16, [8])


@pytest.mark.gpu
def test_inductor():
    def network(x, w, weight):
        return co.gemm(co.conv2d(x.sin(), w, padding=1, activation="relu").mean((2, 3)), weight.T).cos()

    x, w, weight = leaves("cuda", (2, 5, 6, 8), (8, 8, 3, 3), (3, 8))
    assert_same_gradients(whole(network, "inductor"), network, (x.permute(0, 3, 1, 2), w, weight))


def test_bad_arguments_keep_their_message():
    with pytest.raises(Exception, match="their inner sizes must be equal: 3 is not 4"):
        whole(co.gemm)(torch.ones(2, 3), torch.ones(4, 5))


def test_a_call_without_an_operator_breaks_the_graph_and_runs():
    form, at = FORMS["sparse conv"], indices_on("cpu")
    ours = torch.compile(lambda x, w: form.ours(x * 2, w, at) / 2, backend="aot_eager")
    assert_same_gradients(ours, form.theirs, leaves("cpu", *form.shapes))


def test_an_eager_call_goes_through_no_operator(monkeypatch):
    monkeypatch.setattr(torch_operators, "as_operator", None)
    assert co.gemm(torch.ones(1, 2, requires_grad=True), torch.ones(2, 1)).item() == 2


@on_each_device
@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "scalar"), [("gemm", "scale_a"), ("groups", "alpha"), ("conv2d", "beta"), ("gather", "alpha")]
)
def test_a_scalar_that_changes_is_followed_without_a_graph_for_each_value(name, scalar, kind, device):
    form, at, counter = DENSE[name], indices_on(device), CompileCounterWithBackend("aot_eager")
    given = leaves(device, *form.shapes, form.expected(form.values()).shape)
    ours = whole(lambda value, a, b, c: form.ours(a, b, at, c=c, **{scalar: value}), counter)
    for value in (0.5, 2.25, -3.0, 7.5, 0.125):
        alpha, beta = (1, value) if scalar == "beta" else (value, 1)
        theirs = lambda a, b, c, alpha=alpha, beta=beta: alpha * form.theirs(a, b) + beta * c  # noqa: E731
        assert_same_gradients(functools.partial(ours, kind(value)), theirs, given)
    assert counter.frame_count <= 2


def test_changing_scalars_of_other_kinds():
    def function(z, ints, weights, alpha, scale):
        co.block_update(weights, z.real[None], corner, corner, corner, alpha=scale)
        return co.gemm(z, z, alpha=alpha), co.gemm(ints, ints, scale_b=scale), co.grouped_gemm([z], [z], alpha=scale)[0]

    z, ints, corner = torch.ones(2, 2) + 1j, torch.ones(2, 2, dtype=torch.int8), torch.zeros(1, dtype=torch.int64)
    ours, weights = whole(function), torch.zeros(2, 1, 2, 2)
    for alpha, scale in ((np.complex64(1j), 1.0), (np.complex64(2 - 1j), 3.0), (np.complex64(3), 1.0)):
        torch.testing.assert_close(ours(z, ints, weights[0], alpha, scale), function(z, ints, weights[1], alpha, scale))
    assert weights.unique().tolist() == [5]


@pytest.mark.parametrize("checks", [True, False])
def test_only_operators_that_wait_are_kept_out_of_graphs(checks):
    def function(a, rows, weights):
        co.block_update(weights, a[None], rows[:1], rows[:1], rows[:1], check_indices=checks)
        return co.gather_gemm(a, a, a_rows=rows, check_indices=checks)

    graph = make_fx(function)(torch.ones(2, 2), torch.zeros(3, dtype=torch.int64), torch.ones(1, 2, 2)).graph
    ours = [node.target for node in graph.nodes if getattr(node.target, "namespace", None) == "cutlass_ops"]
    assert [torch.Tag.cudagraph_unsafe in operator.tags for operator in ours] == [checks] * 2


def test_the_tracer_does_not_read_the_table_of_modules():
    """It would walk the whole table, and fail if any thread imported a module meanwhile."""
    traced = torch._dynamo.explain(lambda a: co.gemm(a, a))(torch.ones(8, 8))
    assert traced.graph_break_count == 0
    assert [
        guard.name for guard in traced.out_guards if "sys'].modules" in guard.name or "sys.modules" in guard.name
    ] == []


@pytest.mark.gpu
def test_reduce_overhead_with_calls_that_wait_and_a_scalar_that_changes():
    def network(a, b, experts, alpha):
        picked = co.gather_gemm(a.sin(), b, a_rows=at["picks"])
        return co.gemm(co.grouped_gemm(picked.cos(), experts, offsets=at["ends"] - 1), b, alpha=alpha).tanh()

    at, ours = indices_on("cuda"), torch.compile(network, mode="reduce-overhead")
    for step in range(6):
        given = [(step + 1) / 8 * own for own in leaves("cuda", (9, 8), (8, 8), (3, 8, 8))]
        torch.compiler.cudagraph_mark_step_begin()
        found, expected = (with_gradients(lambda *x, f=f, s=step: f(*x, s + 2.5), given) for f in (ours, network))
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("imports", ["cutlass_ops, torch", "torch, cutlass_ops"])
def test_an_exported_program_loads_in_a_new_process(imports, tmp_path):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return co.gemm(co.conv1d(x, x[:, :, :1], activation="silu"), x[0].T)

    x = torch.arange(12.0).view(2, 2, 3)
    torch.export.save(torch.export.export(Layer(), (torch.ones_like(x),)), tmp_path / "layer.pt2")
    script = f"""
        import {imports}
        print(torch.export.load("layer.pt2").module()(torch.arange(12.0).view(2, 2, 3)).round().tolist())
    """
    expected = torch.nn.functional.silu(torch.conv1d(x, x[:, :, :1])) @ x[0].T
    assert run_script(script, cwd=tmp_path)[0] == f"{expected.round().tolist()}\n"


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    script = """
        import torch, cutlass_ops as co
        x = torch.ones(2, 2, requires_grad=True)
        torch.compile(lambda x: co.gemm(x, x).sum(), fullgraph=True, backend="aot_eager")(x).backward()
        print(x.grad.tolist())
    """
    assert run_script(script, PYTHONWARNINGS="error::UserWarning")[0] == "[[4.0, 4.0], [4.0, 4.0]]\n"
