"""`epilogue` and `reduce` under torch, JAX and Dask, against the same computation in each library's own functions."""

import cloudpickle
import dask.array
import jax
import numpy as np
import pytest
import scipy.special
import torch
from jax import numpy as jnp
from support.epilogue_cases import REDUCTIONS, assert_same, reduced
from support.oracle import integers
from support.tensors import DEVICES

import cutlass_ops as co
from cutlass_ops.ops.epilogues import gradients, ufuncs

SHAPES = (2, 7, 5), (5, 9), (9,), (7, 1), (9,), ()
DIFFERENTIABLE = None, "sum", "logsumexp", "max", "min", co.TopK(3)
every_reduction = pytest.mark.parametrize(
    ("reduce", "axis"), [(own, -1) for own in DIFFERENTIABLE] + [(own, -2) for own in DIFFERENTIABLE[1::2]], ids=str
)


@pytest.fixture(params=[False, True], ids=["whole", "panels"])
def in_panels(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(gradients, "PANEL_ELEMENTS", 1)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_jax_device(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield


def values(dtype=float, shapes=SHAPES):
    random = np.random.default_rng(0)
    return [
        np.asarray(
            random.standard_normal(own) + 1j * random.standard_normal(own)
            if dtype is complex
            else random.standard_normal(own),
            dtype,
        )
        for own in shapes
    ]


def kernel(acc, row, column, width, xp=np):
    return xp.exp(-width * width * abs(row + column - 2 * acc)) + xp.where(acc.real > 0, acc.real, 0.5 * acc.real)


def ours(reduce, axis):
    def call(a, b, bias, *arguments):
        function = lambda *own: kernel(*own).real  # noqa: E731
        result = co.gemm(
            a, b, bias=bias, alpha=0.5, epilogue=function, epilogue_args=arguments, reduce=reduce, axis=axis
        )
        return result[0] if isinstance(reduce, co.TopK) else result

    return call


def plain(reduce, axis):
    def call(a, b, bias, *arguments):
        whole = kernel(0.5 * a @ b + bias, *arguments, xp=torch).real
        if isinstance(reduce, co.TopK):
            return whole.topk(reduce.k, axis).values
        return getattr(whole, {"max": "amax", "min": "amin"}.get(reduce, reduce))(axis) if reduce else whole

    return call


def loss(function):
    return lambda *arrays: (function(*arrays) ** 2).sum()


def torch_gradients(function, arrays, device="cpu", **keywords):
    leaves = [torch.tensor(own, device=device, requires_grad=True) for own in arrays]
    return leaves, torch.autograd.grad(loss(function)(*leaves), leaves, **keywords)


@every_reduction
@pytest.mark.usefixtures("in_panels")
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("device", DEVICES)
def test_torch_s_gradients(device, dtype, reduce, axis):
    found, expected = (torch_gradients(own(reduce, axis), values(dtype), device)[1] for own in (ours, plain))
    torch.testing.assert_close(found, expected)


@pytest.mark.usefixtures("in_panels")
def test_second_derivatives_and_jacobians():
    def second(function):
        leaves, first = torch_gradients(function, values(), create_graph=True)
        return torch.autograd.grad(sum(own.square().sum() for own in first), leaves), torch.func.jacrev(
            function, (0, 1, 3)
        )(*leaves)

    torch.testing.assert_close(second(ours("logsumexp", -1)), second(plain("logsumexp", -1)))


def test_no_panel_of_the_backward_pass_is_larger_than_it_must_be(monkeypatch):
    monkeypatch.setattr(gradients, "PANEL_ELEMENTS", 4000)
    sizes, evaluated = [], gradients._evaluated
    monkeypatch.setattr(gradients, "_evaluated", lambda *own: sizes.append(own[2].numel()) or evaluated(*own))
    x = torch.ones(300, 2, requires_grad=True)
    co.gemm(x, x[:200].T, epilogue=np.square, reduce="sum").sum().backward()
    assert sizes == [4000] * 15


def test_a_gradient_is_rounded_once_over_all_panels(monkeypatch):
    monkeypatch.setattr(gradients, "PANEL_ELEMENTS", 1)
    a, b = torch.ones(300, 1, dtype=torch.bfloat16), torch.ones(1, 2, dtype=torch.bfloat16, requires_grad=True)
    co.gemm(a, b, reduce="sum").sum().backward()
    assert b.grad.tolist() == [[300, 300]]  # in bfloat16, 256 + 1 is 256


@pytest.mark.parametrize("name", sorted(set(ufuncs.FLOATING) - {"fma"}))
def test_every_operation_has_its_derivative_in_torch_and_jax(name):
    operation, x = getattr(np, name, None) or getattr(scipy.special, name), 1.3 if name == "arccosh" else 0.3

    def function(acc):
        return operation(acc, 0.7 * acc - 0.1) if operation.nin == 2 else operation(acc)

    def call(a):
        return co.gemm(a, np.ones((1, 1)), epilogue=function).sum()

    expected = pytest.approx((function(x + 1e-6) - function(x - 1e-6)) / 2e-6, abs=1e-7)
    assert torch.func.grad(call)(torch.full((1, 1), x, dtype=torch.float64)).item() == expected
    with jax.enable_x64():
        assert jax.grad(call)(jnp.full((1, 1), x)).item() == expected


@pytest.mark.usefixtures("in_panels")
def test_a_convolution_s_gradients_with_an_activation_first():
    arrays = values(shapes=[(3, 2, 6), (4, 2, 3), (3, 4, 1)])
    found = torch_gradients(
        lambda x, w, y: co.conv1d(x, w, activation="tanh", epilogue=np.multiply, epilogue_args=[y]), arrays
    )
    torch.testing.assert_close(found[1], torch_gradients(lambda x, w, y: torch.conv1d(x, w).tanh() * y, arrays)[1])


def test_indices_of_tensors_that_require_grad_and_autocast():
    a, b = (torch.tensor(integers(np.random.default_rng(0), own, "f4"), requires_grad=True) for own in SHAPES[:2])
    assert torch.equal(co.gemm(a, b, reduce="argmin"), (a @ b).argmin(-1))
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(3):
            total = co.gemm(a, b, epilogue=abs, reduce="sum")
    assert total.dtype == torch.bfloat16
    torch.testing.assert_close(*(torch.autograd.grad(own.sum(), b) for own in (total, (a @ b).abs())))


@pytest.mark.parametrize("reduce", [None, "argmax", co.TopK(2)], ids=str)
@pytest.mark.parametrize("shapes", [((3, 4, 5), (5, 6), (3, 6)), ((3, 5), (5, 6), (3, 6)), ((3, 4, 5), (5,), (3, 4))])
def test_vmap(shapes, reduce):
    a, b, rows = (integers(np.random.default_rng(0), own, "f4") for own in shapes)
    whole = np.stack([own @ b - row for own, row in zip(a, rows, strict=True)])

    def call(a, b, row):
        return co.gemm(a, b, epilogue=np.subtract, epilogue_args=[row], reduce=reduce)

    expected = reduced(whole, reduce) if reduce else whole
    assert_same(torch.vmap(call, (0, None, 0))(*map(torch.tensor, (a, b, rows))), expected)
    with jax.enable_x64():
        assert_same(jax.jit(jax.vmap(call, (0, None, 0)))(a, b, rows), expected)


def test_torch_compile_breaks_its_graph_and_other_tracers_are_refused():
    tensors, call = list(map(torch.tensor, values())), ours("sum", -2)
    torch.testing.assert_close(torch.compile(call, backend="aot_eager")(*tensors), plain("sum", -2)(*tensors))
    with pytest.raises(TypeError, match="epilogue= or reduce= is no torch operator"):
        call(*(own.to("meta") for own in tensors))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jacfwd(call)(*tensors)
    with pytest.raises(ValueError, match="out= is not differentiable"):
        co.gemm(tensors[1].requires_grad_(), tensors[2], epilogue=abs, out=torch.empty(5))


@every_reduction
@pytest.mark.usefixtures("in_panels", "on_jax_device")
def test_jax_s_gradients(reduce, axis):
    arrays = values(complex if reduce in (None, "sum") else float)
    with jax.enable_x64():
        found = jax.jit(jax.grad(loss(ours(reduce, axis)), range(len(arrays))))(*arrays)
    for own, expected in zip(found, torch_gradients(plain(reduce, axis), arrays)[1], strict=True):
        np.testing.assert_allclose(own, expected.conj().resolve_conj(), 1e-9, 1e-9)


@pytest.mark.gpu
def test_xla_s_next_kernel_reads_a_finished_result():
    expected = torch_gradients(plain(co.TopK(3), -1), values())[1]
    with jax.enable_x64():
        arrays, large = list(map(jnp.asarray, values())), jnp.ones((2048, 2048))
        gradient, stall = (
            jax.jit(jax.grad(loss(ours(co.TopK(3), -1)), range(len(arrays)))),
            jax.jit(lambda x: x @ x @ x),
        )
        for _ in range(50):
            stall(large)  # behind which all kernels are queued in time to overlap
            torch.testing.assert_close(tuple(map(torch.tensor, jax.device_get(gradient(*arrays)))), expected)


@pytest.mark.usefixtures("on_jax_device")
def test_jax_gets_int32_indices_unless_it_has_64_bits():
    a, b = (jnp.asarray(integers(np.random.default_rng(0), own, "f4")) for own in SHAPES[:2])

    def picked(a):
        return jnp.take_along_axis(a @ b, co.gemm(a, b, reduce="argmax")[..., None], -1).sum()

    for found in co.gemm(a, b, reduce=co.TopK(2))[1], jax.jit(lambda a: co.gemm(a, b, reduce=co.TopK(2)))(a)[1]:
        assert found.dtype == "int32"
        assert np.array_equal(found, jax.lax.top_k(a @ b, 2)[1])
    assert np.array_equal(jax.grad(picked)(a), b.T[(a @ b).argmax(-1)])


@pytest.mark.parametrize(("dtype", "k_chunk"), [("f2", 40), ("f2", 16), ("i4", 16)])
@pytest.mark.parametrize(
    ("reduce", "axis"), [(None, -1), *((own, -1 - i % 3 // 2) for i, own in enumerate(REDUCTIONS))], ids=str
)
def test_dask_joins_the_partial_results_of_its_chunks(reduce, axis, dtype, k_chunk):
    a, b, row = (integers(np.random.default_rng(0), own, dtype) for own in ((2, 21, 40), (40, 17), 17))
    whole, keywords = a.astype("i8") @ b.astype("i8"), {}
    if dtype == "f2" or not reduce:
        whole, keywords = (
            abs(whole) * row.astype(float),
            {"epilogue": lambda acc, row: abs(acc) * row, "epilogue_args": [row]},
        )
    lazy = co.gemm(
        dask.array.from_array(a, (1, 10, k_chunk)),
        dask.array.from_array(b, (k_chunk, 8)),
        **keywords,
        reduce=reduce,
        axis=axis,
    )
    found, eager = dask.compute(lazy)[0], co.gemm(a, b, **keywords, reduce=reduce, axis=axis)
    assert_same(
        jax.tree.map(lambda x: x + np.int64(0), found),
        reduced(whole, reduce, axis) if reduce else whole,
        reduce,
        rtol=2**-11,
    )
    kinds = [jax.tree.map(lambda x: (x.shape, x.dtype), own) for own in (lazy, found, eager)]
    assert kinds[0] == kinds[1] == kinds[2]


@pytest.mark.parametrize(("m", "n"), [(0, 4), (4, 0)])
def test_dask_with_an_empty_side(m, n):
    a, b = dask.array.ones((m, 3), chunks=2), dask.array.ones((3, n), chunks=(3, 2))
    assert co.gemm(a, b, reduce="sum").compute().tolist() == [0] * m


def test_dask_tells_calls_apart_by_their_numbers_and_can_send_them():
    a = dask.array.ones((4, 4), chunks=(2, 4))
    lazy = [co.gemm(a, a.T, epilogue=lambda acc, x: acc * x, epilogue_args=[x], reduce="sum") for x in (1, 2)]
    assert [own.tolist() for own in dask.compute(*cloudpickle.loads(cloudpickle.dumps(lazy)))] == [[16] * 4, [32] * 4]
