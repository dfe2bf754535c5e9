"""Tracers, dispatch modes, tensor subclasses and the deterministic mode, none of which a call may go round."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from support.every_op import FORMS, INDICES
from support.processes import run_script
from support.tensors import DEVICES, assert_same_gradients, indices_on, leaves, with_gradients
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import cutlass_ops as co
from cutlass_ops import spconv
from cutlass_ops.dispatch import execution

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
on_each_device = pytest.mark.parametrize("device", DEVICES)

TRACERS = {
    "make_fx": lambda function, given: make_fx(function)(*given),
    "make_fx before dispatch": lambda function, given: make_fx(function, pre_dispatch=True)(*given),
    "jit": lambda function, given: torch.jit.trace(function, tuple(given), check_trace=False),
}


@on_each_device
@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", FORMS)
def test_a_traced_graph_follows_its_inputs(name, tracer, device):
    form, at, given = FORMS[name], indices_on(device), leaves(device, *FORMS[name].shapes)
    function, example = lambda a, b: form.ours(a, b, at), [torch.ones_like(own) for own in given]
    function(*example), function(*example)
    assert_same_gradients(TRACERS[tracer](function, example), form.theirs, given)


@pytest.mark.parametrize("tracer", TRACERS)
def test_traced_lists_and_writes_follow_their_inputs(tracer):
    def function(a):
        total, corner = torch.zeros_like(a), torch.zeros(1, dtype=torch.int64)
        co.gemm(a, a, out=total)
        co.block_update([total], [a], corner, corner, corner)
        return total + co.grouped_gemm([a, a], [a, 2 * a])[1]

    (a,) = (own.detach() for own in leaves("cpu", (4, 4)))
    with pytest.raises(TypeError, match=r"jit\.trace would drop") if tracer == "jit" else contextlib.nullcontext():
        torch.testing.assert_close(TRACERS[tracer](function, [torch.ones_like(a)])(a), 3 * a @ a + a)


@pytest.mark.parametrize("tracer", TRACERS)
def test_what_has_no_operator_is_refused_by_the_tracers_name(tracer):
    table, name = co.sparse.HashTable("int64", "int64", device="cpu"), "jit.trace" if tracer == "jit" else "make_fx"
    calls = (
        lambda x: co.gemm(x.float(), np.ones((2, 2), np.float32)),
        lambda x: co.sparse.build_map(x, [9], 3).order,
        lambda x: table.query(x[0])[0],
    )
    for call in calls:
        with pytest.raises(TypeError, match=name):
            TRACERS[tracer](call, [torch.tensor([[0, 1], [0, 2]])])


def test_symbolic_tracing_is_refused():
    with pytest.raises(TypeError, match="Proxy"):
        torch.fx.symbolic_trace(lambda x: co.gemm(x, x))


def selectively_checkpointed(function, seen, saves):
    def policy(context, operator, *arguments, **keywords):
        seen.append(operator.namespace)
        is_saved = saves and operator.namespace == "cutlass_ops"
        return CheckpointPolicy.MUST_SAVE if is_saved else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    return functools.partial(checkpoint, function, use_reentrant=False, context_fn=contexts)


@on_each_device
@pytest.mark.parametrize("name", FORMS)
def test_a_checkpoint_policy_sees_every_op(name, device):
    form, at, seen = FORMS[name], indices_on(device), []
    ours = selectively_checkpointed(lambda a, b: form.ours(a, b, at).sin(), seen, saves=True)
    assert_same_gradients(ours, lambda a, b: form.theirs(a, b).sin(), leaves(device, *form.shapes))
    assert "cutlass_ops" in seen


@on_each_device
@pytest.mark.parametrize("saves", [False, True])
@pytest.mark.parametrize("autocasts", [False, True])
def test_a_checkpointed_sparse_layer_may_build_its_map(device, saves, autocasts):
    net = spconv.SparseSequential(spconv.SubMConv2d(8, 8, 3), torch.nn.Tanh(), spconv.SparseConv2d(8, 8, 2, 2))
    net, sites = net.to(device), torch.tensor([[0, 1, 1], [0, 1, 2], [0, 5, 4]], dtype=torch.int32, device=device)

    def loss(features, *_, wrap):
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            return wrap(lambda x: net(x).features)(spconv.SparseConvTensor(features, sites, [8, 8], 1))

    given = [*leaves(device, (3, 8), dtype=torch.float32), *net.parameters()]
    wraps = lambda function: function, lambda function: selectively_checkpointed(function, [], saves)
    plain, checkpointed = (with_gradients(functools.partial(loss, wrap=wrap), given) for wrap in wraps)
    torch.testing.assert_close(checkpointed, plain, rtol=0, atol=0)


def test_a_call_without_an_operator_still_runs_under_a_mode():
    with FlopCounterMode(display=False):
        assert co.gather_gemm(torch.ones(9, 2), torch.ones(2, 1), a_rows=[3, -1]).tolist() == [[2], [0]]


@on_each_device
@pytest.mark.parametrize("name", FORMS)
def test_a_wrapper_subclass_goes_through_the_operator(name, device):
    form, at = FORMS[name], indices_on(device)
    a, b = (torch.as_tensor(values, device=device).float() for values in form.values())
    for _ in range(2):
        form.ours(a, b, at)
    result = form.ours(TwoTensor(torch.stack([a, a]), torch.stack([a, -a]))[1], b, at)
    expected = form.expected(form.values())
    assert (result.a.tolist(), result.b.tolist()) == (expected.tolist(), (-expected).tolist())


def test_distributed_tensors_work_or_are_refused_and_the_process_lives(tmp_path):
    script = """
        import torch, torch.distributed as dist, cutlass_ops as co
        from torch.distributed import _functional_collectives, tensor
        dist.init_process_group("gloo", "file://meeting", rank=0, world_size=1)
        x = torch.ones(4, 4)
        print(co.gemm(_functional_collectives.all_reduce(x, "sum", dist.group.WORLD)[1:], x).sum().item())
        sharded = tensor.distribute_tensor(x, tensor.init_device_mesh("cpu", (1,)))
        for other in (sharded, x.numpy()):
            try:
                co.gemm(sharded[1:], other)
            except (NotImplementedError, TypeError) as error:
                print("gemm" in str(error))
    """.replace("file://meeting", f"file://{tmp_path}/meeting")
    assert run_script(script, GLOO_SOCKET_IFNAME="lo")[0] == "48.0\nTrue\nTrue\n"


@on_each_device
def test_a_subclass_with_its_own_torch_function_is_asked(device):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            result = super().__torch_function__(function, types, arguments, keywords)
            return 2 * result if getattr(function, "namespace", None) == "cutlass_ops" else result

    x = torch.ones(4, 4, device=device)
    for _ in range(3):
        assert [co.gemm(own, x)[0, 0].item() for own in (x, x.as_subclass(Doubling))] == [4, 8]
    assert co.gather_gemm(x.as_subclass(Doubling), x, a_rows=[0]).tolist() == [[4] * 4]


@on_each_device
@pytest.mark.parametrize("size", [0, 600])
def test_a_view_past_its_storage_is_refused(device, size):
    flat, b = torch.ones(1024, device=device), torch.ones(16, 16, device=device)
    a = flat[64:320].view(16, 16)
    calls = (
        lambda: co.gemm(a, b),
        lambda: co.gemm(b, b, out=a),
        lambda: co.grouped_gemm([b, a], [b, b]),
        torch.autocast(device, torch.float16)(lambda: co.gemm(a, b.clone().requires_grad_())),
    )
    for call in calls * 3:
        call()
    flat.untyped_storage().resize_(size)
    for call in calls:
        with pytest.raises(ValueError, match=f"has a storage of {size} bytes"):
            call()


def test_functionalised_tensors_are_refused():
    with pytest.raises(TypeError, match="functionalize cannot take gemm"):
        torch.func.functionalize(lambda x: co.gemm(x[1:], x))(torch.ones(4, 4))


class TestDeterministicMode:
    @pytest.fixture
    def deterministic(self):
        torch.use_deterministic_algorithms(True)
        yield
        torch.use_deterministic_algorithms(False)

    @pytest.mark.gpu
    def test_a_gathers_gradient_has_the_same_bits_on_every_run(self, request):
        a, b, grad = leaves("cuda", (7, 64), (64, 64), (50_000, 64), dtype=torch.float32)
        rows = torch.arange(50_000, device="cuda") % 7
        run = lambda: torch.autograd.grad(co.gather_gemm(a, b, a_rows=rows), a, grad)[0]  # noqa: E731
        expected = [run() for _ in range(5)][-1]
        request.getfixturevalue("deterministic")
        first, *others = [run() for _ in range(10)]
        assert all(torch.equal(first, other) for other in others)
        torch.testing.assert_close(first, expected, rtol=1e-3, atol=1e-2)

    @on_each_device
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
    def test_a_scatter_adds_without_atomics(self, deterministic, device, dtype, monkeypatch):
        a, b, c, out = (torch.randint(-3, 4, shape).to(device, dtype) for shape in ((6, 8), (8, 5), (5,), (9, 5)))
        rows, added = INDICES["picks"], (a @ b + 2 * c)[INDICES["picks"] >= 0]
        expected, execute = out.index_add(0, torch.as_tensor(rows[rows >= 0], device=device), added), execution.execute

        def without_atomics(operands, lowered, *rest):
            assert not lowered.problem.epilogue.adds
            return execute(operands, lowered, *rest)

        monkeypatch.setattr(execution, "execute", without_atomics)
        assert co.gather_gemm(a, b, c=c, beta=2, out_rows=rows, out=out, accumulate=True) is out
        assert torch.equal(out, expected)
        with pytest.raises(IndexError, match=r"out_rows\[4\] is 9"):
            co.gather_gemm(a, b, out_rows=rows + 2, out=out, accumulate=True)

    def test_block_update_raises_torchs_usual_error(self, deterministic):
        weights = torch.zeros(1, 2, 2)
        with pytest.raises(RuntimeError, match="block_update does not have a deterministic implementation"):
            co.block_update(weights, weights + 1, [0], [0], [0])
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="deterministic"):
            co.block_update(weights, weights + 1, [0], [0], [0])
        assert weights.sum() == 4
