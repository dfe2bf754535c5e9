"""`accelerate` on real libraries. Without a GPU, torch's hooks go on its CPU kernels, and ours is the reference."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.libraries import LIBRARIES
from support.processes import finish, run_script, start
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import cutlass_ops as co
from cutlass_ops.integrations.accelerate import torch_hooks, trials


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(torch_hooks, "DISPATCH_KEY", request.param.upper())
    torch.manual_seed(0)
    return request.param


def operators(rows):
    return {row.operator for row in rows}


def kernels():
    return [torch._C._dispatch_dump(f"aten::{name}") for name in ("mm", "convolution_backward")]


MODELS = {
    "perceptron": (lambda: nn.Sequential(nn.Linear(9, 16), nn.Tanh(), nn.Linear(16, 3, bias=False)), (4, 5, 9)),
    "attention": (lambda: nn.TransformerEncoderLayer(16, 2, 24, dropout=0), (6, 3, 16)),
    "1-D": (lambda: nn.Sequential(nn.Conv1d(4, 6, 3, 2, 1), nn.ConvTranspose1d(6, 4, 3, 2, 1, 1, groups=2)), (2, 4, 9)),
    "2-D": (
        lambda: nn.Sequential(nn.Conv2d(4, 8, (3, 2), dilation=(1, 2)), nn.Conv2d(8, 8, 3, groups=8)),
        (2, 4, 9, 8),
    ),
    "3-D": (lambda: nn.Sequential(nn.Conv3d(2, 4, 2), nn.ConvTranspose3d(4, 2, 2, 2, bias=False)), (2, 2, 4, 4, 4)),
}


@pytest.mark.parametrize(("new", "shape"), MODELS.values(), ids=MODELS)
def test_a_model_and_its_gradients(new, shape, device):
    model, x = new().to(device, torch.float64), torch.randn(shape, device=device, dtype=torch.float64)

    def step():
        result = model(x.requires_grad_())
        return result, torch.autograd.grad(result.sin().sum(), [x, *model.parameters()])

    expected = step()
    with co.accelerate(always=True) as report:
        for _ in range(3):
            assert_close(step(), expected)
    assert report.left == []
    assert operators(report.taken) & {"torch.mm", "torch.convolution_backward"}


@pytest.mark.parametrize("formats", [(torch.channels_last, torch.contiguous_format), (torch.contiguous_format,) * 2])
@pytest.mark.parametrize("order", [1, -1])
def test_a_convolution_has_torch_s_memory_format(formats, order, device):
    shapes = (2, 8, 6, 6), (8, 8, 3, 3)
    x, w = (
        torch.ones(shape, device=device).to(memory_format=own)
        for shape, own in zip(shapes, formats[::order], strict=True)
    )
    expected = functional.conv2d(x, w)
    with co.accelerate(always=True) as report:
        assert_close(functional.conv2d(x, w), expected, check_stride=True)
    assert operators(report.taken) == {"torch.convolution"}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_scalars_conjugates_and_a_c_that_is_not_read(dtype, device):
    a, b = torch.randn(2, 3, 5, 5, dtype=dtype, device=device)
    nan = torch.full_like(a[0], torch.nan)

    def results():
        return (
            torch.addmm(nan, a[0], b[0].mH, beta=0, alpha=2),
            torch.addmm(a[1, 0], a[0], b[0], beta=3),
            torch.baddbmm(a[0], a, b, alpha=-1),
            torch.addmv(a[1, 0], a[0], b[0, 0]),
            a @ b.conj(),
            a[0] @ b[0, 0],
            a[0, :, :0] @ b[0, :0],
        )

    expected = results()
    with co.accelerate(always=True) as report:
        assert_close(results(), expected)
    assert sum(row.calls for row in report.taken) == len(expected)


def test_autocast_inference_mode_and_other_threads(device):
    layer, x = nn.Linear(8, 8, device=device), torch.randint(3, (4, 8), device=device).float()
    twin = copy.deepcopy(layer)

    def step(layer):
        with torch.autocast(device, torch.bfloat16):
            result = layer(x)
            result.sum().backward()
        return result, layer.weight.grad, torch.inference_mode()(layer)(x)

    expected = step(twin)
    with co.accelerate(always=True) as report:
        assert_close(ThreadPoolExecutor(1).submit(step, layer).result(), expected, atol=0.02, rtol=0.02)
    assert {row.arguments.partition("[")[0] for row in report.taken} == {"bfloat16", "float32"}


@pytest.mark.parametrize(
    "call",
    [
        lambda a: torch.mm(a, a.double()),
        lambda a: torch.mm(a, a[:2]),
        lambda a: torch.mm(a[None], a),
        lambda a: torch.bmm(a[None], torch.stack([a, a])),
        lambda a: torch.addmm(torch.stack([a, a]), a, a),
        lambda a: functional.conv1d(a[None], a[None, :2]),
    ],
)
def test_torch_keeps_its_own_errors(call, device):
    a = torch.ones(4, 4, device=device)
    with pytest.raises(RuntimeError) as expected:
        call(a)
    with co.accelerate(always=True), pytest.raises(RuntimeError) as found:
        call(a)
    assert str(found.value) == str(expected.value)


def test_blocks_nest_and_an_exception_restores_everything(device):
    a, before = torch.ones(4, 4, device=device), kernels()

    @(decorator := co.accelerate(always=True))
    def fails():
        a @ a
        raise KeyError

    with co.accelerate(always=True) as outer:
        assert kernels() != before
        with pytest.raises(KeyError):
            fails()
        a @ a
    with pytest.raises(KeyError):
        fails()
    a @ a
    assert kernels() == before
    assert [row.calls for row in (*outer.taken, *decorator.report.taken)] == [2, 2]
    assert "2  torch.mm(float32[4, 4], float32[4, 4]): taken" in str(outer)


def test_deterministic_mode_takes_every_call(device, monkeypatch):
    monkeypatch.setattr(torch_hooks, "_is_deterministic", lambda: True)
    with co.accelerate() as report:
        torch.ones(3, 4, device=device) @ torch.ones(4, 5, device=device)
    assert len(report.taken) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_is_used_only_where_torch_allows_it(allowed, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", not allowed)
    a, identity = torch.full((512, 512), 2049.0, device="cuda"), torch.eye(512, device="cuda")
    with co.accelerate(always=True):
        results = a @ identity, functional.conv1d(a[None], identity[..., None])[0]
    assert [torch.equal(own, a) for own in results] == [not allowed, allowed]


@pytest.mark.gpu
def test_a_trial_on_the_gpu_ends_and_a_graph_can_hold_its_winner(monkeypatch):
    monkeypatch.setattr(trials, "_LEAST_GAIN", -np.inf)  # so that we win, whatever the times are
    monkeypatch.setattr(trials, "_LEAST_MICROSECONDS", -np.inf)
    a, small = torch.ones(2, 2048, 2048, device="cuda"), torch.ones(8, 8, device="cuda")
    with co.accelerate() as report:
        for _ in range(12):
            assert ((a[0] @ a[1])[0, 0].item(), (small @ small)[0, 0].item()) == (2048, 8)
        with LIBRARIES["torch"].loaded().capture() as replay:
            result = a[0] @ a[1]
    a[1] = 2
    replay()
    assert result[0, 0].item() == 4096
    assert [(row.arguments, row.calls > 3) for row in report.taken] == [
        ("float32[2048, 2048], float32[2048, 2048]", True)
    ]
    assert [row.reason for row in report.left if "[8, 8]" in row.arguments] == ["it is too small to gain"]


@pytest.mark.gpu
class TestCupy:
    @pytest.mark.parametrize(
        "dtypes", [("f4", "f4"), ("f2", "f8"), ("c8", "f4"), ("i1", "i1"), ("?", "?"), ("i4", "f4")], ids=str
    )
    def test_results_and_dtypes_are_cupy_s(self, dtypes):
        cupy, values = LIBRARIES["cupy"].loaded().module, np.random.default_rng(0).integers(9, size=(2, 3, 6, 6))
        a, b = map(cupy.asarray, values, dtypes)

        def results():
            by_name = cupy.matmul(a, b), cupy.dot(a, b), cupy.tensordot(a, b, axes=([0], [0])), np.dot(a[0, 0], b[0, 0])
            return *by_name, a @ b[0], a[0].T.dot(b[0]), cupy.einsum("bij,bkj->ik", a, b)

        before, expected = (cupy.matmul, cupy.einsum, dict(vars(cupy.ndarray))), results()
        with co.accelerate(always=True) as report:
            found = results()
        assert (cupy.matmul, cupy.einsum, dict(vars(cupy.ndarray))) == before
        assert (sum(row.calls for row in report.taken), report.left) == (len(found), [])
        for own, other in zip(found, expected, strict=True):
            assert own.dtype == other.dtype
            np.testing.assert_array_equal(own.get(), other.get())

    def test_what_is_left_alone_has_its_reason(self):
        cupy = LIBRARIES["cupy"].loaded().module
        a, out = cupy.ones((4, 4)), cupy.zeros((4, 4))
        with co.accelerate(always=True) as report:
            assert cupy.dot(a, a, out) is cupy.matmul(a, a, out=out) is out
            assert cupy.einsum("ii", a) == 4
            with pytest.raises(TypeError):
                a @ np.ones((4, 4))
        assert report.taken == []
        assert {row.reason[:11] for row in report.left} == {"it has out=", "it has one "}


def test_it_changes_nothing_on_the_host_and_imports_no_library():
    script = """
        import sys, cutlass_ops as co
        with co.accelerate() as report:
            print("torch" in sys.modules)
            import torch
            is_hooked = "torch_hooks" in torch._C._dispatch_dump("aten::mm")
            print((torch.ones(2, 2) @ torch.ones(2, 2)).sum().item(), is_hooked)
        print(report)
    """
    assert run_script(script) == ("False\n8.0 True\ncutlass_ops took 0 calls, and left 0 alone.\n", "")


def test_run_gives_a_script_its_arguments_its_folder_and_its_exit_status(tmp_path):
    (tmp_path / "helper.py").write_text("STATUS = 3")
    (script := tmp_path / "job.py").write_text(
        "import sys, helper\nprint(__name__, sys.argv[1:])\nsys.exit(helper.STATUS)"
    )
    output, errors = finish(start("-m", "cutlass_ops", "run", "--report", script, "--report", "-x"), status=3)
    assert (output, errors) == ("__main__ ['--report', '-x']\n", "cutlass_ops took 0 calls, and left 0 alone.\n")
    script.write_text("raise ValueError('its own')")
    _, errors = finish(start("-m", "cutlass_ops", "run", script), status=1)
    assert (errors.count("File "), errors.splitlines()[-1]) == (1, "ValueError: its own")
    assert "No such file" in finish(start("-m", "cutlass_ops", "run", tmp_path / "absent.py"), status=1)[1]


def test_a_decorator_without_brackets_is_refused():
    with pytest.raises(TypeError, match=r"write @accelerate\(\)"):
        co.accelerate(print)
