"""The ops under torch.compile, and their operators under opcheck."""

import pytest
import torch
from support.every_op import DENSE, FORMS
from support.processes import run_script
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

import cutlass_ops as co
import cutlass_ops.integrations.torch_operators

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


def test_an_eager_call_goes_through_no_operator():
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            assert function.namespace != "cutlass_ops"
            return function(*arguments, **keywords or {})

    with Watcher():
        assert co.gemm(torch.ones(1, 2, requires_grad=True), torch.ones(2, 1)).item() == 2


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    script = """
        import torch, cutlass_ops as co
        x = torch.ones(2, 2, requires_grad=True)
        torch.compile(lambda x: co.gemm(x, x).sum(), fullgraph=True, backend="aot_eager")(x).backward()
        print(x.grad.tolist())
    """
    assert run_script(script, PYTHONWARNINGS="error::UserWarning")[0] == "[[4.0, 4.0], [4.0, 4.0]]\n"
