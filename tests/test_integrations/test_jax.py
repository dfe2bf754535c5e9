"""JAX's jit, grad and vmap, against the same computation in plain torch."""

import jax
import numpy as np
import pytest
import torch
from jax import numpy as jnp
from support.processes import run_script
from support.transform_cases import CASES, loss_of

import cutlass_ops as co

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request):
    with jax.enable_x64(), jax.default_device(jax.devices(request.param)[0]):
        yield lambda arrays: list(map(jnp.asarray, arrays))


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected.resolve_conj().numpy(), rtol=1e-9, atol=1e-9)


@every_case
def test_results_and_gradients_with_and_without_jit(case, put):
    values, places = case.values(), tuple(range(len(case.shapes)))
    tensors, gradient = list(map(torch.tensor, values)), jax.grad(loss_of(case.ours), places)
    assert_close(jax.jit(case.ours)(*put(values)), case.plain(*tensors))
    for own in gradient, jax.jit(gradient):
        for ours, expected in zip(
            own(*put(values)), torch.func.grad(loss_of(case.plain), places)(*tensors), strict=True
        ):
            assert_close(ours, expected.conj())


@every_case
def test_vmap_of_the_call_and_of_its_gradient(case, put):
    for mapped in case.mappings():
        values = case.values(mapped)
        both = jax.jit(jax.vmap(lambda *own: (case.ours(*own), jax.grad(loss_of(case.ours), 1)(*own)), mapped))
        (result, gradient), tensors = both(*put(values)), list(map(torch.tensor, values))
        assert_close(result, torch.vmap(case.plain, mapped)(*tensors))
        assert_close(gradient, torch.vmap(torch.func.grad(loss_of(case.plain), 1), mapped)(*tensors).conj())


def test_transposes_second_derivatives_scans_and_numpy_operands(put):
    values = np.random.default_rng(0).standard_normal((5, 5))
    (x,) = put([values])

    def results(gemm):
        def chain(x):
            return jax.lax.scan(lambda carry, _: (jnp.tanh(gemm(carry.T, x)), None), gemm(values, x), length=3)[0].sum()

        return jax.jit(jax.grad(lambda x: (jax.grad(chain)(x) ** 2).sum()))(x)

    np.testing.assert_allclose(results(co.gemm), results(jnp.matmul), rtol=1e-8)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
def test_other_dtypes_with_scratch_memory(dtype, put):
    values = np.random.default_rng(0).integers(-1, 2, (2, 300, 257))
    a, b = (own.astype(dtype) for own in put(values))
    result = jax.jit(lambda a, b: co.gemm(a, b.T, split_k=2))(a, b)
    assert result.dtype == ("int32" if dtype == "int8" else dtype)
    np.testing.assert_array_equal(np.asarray(result, float), values[0] @ values[1].T)
    assert jax.jit(co.gemm)(a[:0], b.T).shape == (0, 300)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: co.gemm(x, x[:2]), ValueError, "inner sizes must be equal"),
        (lambda x: co.gather_gemm(x, x, a_rows=np.array([0])), TypeError, "gather_gemm cannot take JAX's tracers"),
        (lambda x: co.gemm(x, x, out=np.zeros((4, 4), "f4")), ValueError, "out and stream cannot be given"),
        (lambda x: co.gemm(x, torch.ones(4, 4)), TypeError, "b is a Tensor, beside JAX's tracers"),
        (lambda x: co.gemm(x, x, out_dtype="float64"), TypeError, "jax_enable_x64 is off"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        jax.jit(call)(jnp.ones((4, 4)))


def test_sharded_rows_are_refused_and_never_gathered():
    script = """
        import jax, numpy as np, cutlass_ops as co
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        mesh = Mesh(np.array(jax.devices()), ["rows"])
        x, w = jax.device_put(np.ones((4, 4), "f4"), NamedSharding(mesh, P("rows"))), np.ones((4, 4), "f4")
        for function in co.gemm, jax.shard_map(co.gemm, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows")):
            try:
                print(jax.jit(function)(x, w))
            except ValueError as error:
                print(error)
    """
    output, _ = run_script(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert output.count("gemm is in a program for 2 devices") == 2
