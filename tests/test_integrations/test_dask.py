"""Dask arrays, on a cluster of processes."""

import os

import numpy as np
import pytest
from support.every_op import DENSE, INDICES
from support.oracle import F16, F32, I8, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops.dispatch import execution
from cutlass_ops.problems import dtypes

da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
CUT = [name for name in DENSE if not name.startswith(("gather", "groups"))]


@pytest.fixture(autouse=True)
def computed_here():
    with da.core.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("name", CUT)
@pytest.mark.parametrize("chunks", [(1, -1), (-1, 3), (2, 5)], ids=str)
def test_every_op_with_its_epilogue(name, chunks):
    form, random = DENSE[name], np.random.default_rng(0)
    expected, lazy = form.expected(form.values()), list(map(da.from_array, form.values(), chunks))
    c, bias = integers(random, expected.shape), integers(random, form.bias_shape)
    terms = {"c": da.from_array(c, 4)} | ({"bias": bias.ravel()} if form.bias_shape else {})
    result = form.ours(*lazy, INDICES, **terms, alpha=2, beta=3, activation="relu")
    assert (result.shape, result.dtype) == (expected.shape, F16)
    assert_exact(result.compute(), np.maximum(2 * expected + 3 * c + (bias if form.bias_shape else 0), 0))


def test_a_sum_over_chunks_is_rounded_once():
    b = da.from_array(np.array([32] * 4096 + [-32] * 4095 + [-31], F16), 4096)
    assert co.gemm(np.ones(8192, F16), b).compute() == 1
    full = da.full((1, 1041), 127, dtype=I8, chunks=500)
    assert_exact(co.gemm(full, full.T).compute(), [[16790289]])


def test_scales_and_a_term_that_broadcasts():
    random = np.random.default_rng(0)
    a, b, scale_a, scale_b, c = (integers(random, shape, F32) for shape in ((9, 8), (8, 6), 9, 6, (9, 1)))
    result = co.gemm(da.from_array(a, 4), b, scale_a=scale_a, scale_b=da.from_array(scale_b, 2), c=c)
    assert_exact(result.compute(), product(a, b, c, scale_a=scale_a, scale_b=scale_b))


def with_empty_chunks(values, random):
    """Cut at random places, of which some are the same or at the ends."""
    cuts = [[0, *sorted(random.integers(0, n + 1, random.integers(4))), n] for n in values.shape]
    return da.from_array(values, tuple(tuple(np.diff(own).tolist()) for own in cuts))


@pytest.mark.parametrize("kept", [[2], [0], []], ids=str)
def test_rows_that_a_filter_has_left(kept):
    values = integers(np.random.default_rng(0), (3, 4), F32)
    x = da.from_array(values, (1, 4))[da.from_array(np.isin(range(3), kept), 1)].compute_chunk_sizes()
    assert_exact(co.gemm(x, values.T).compute(), product(values[kept], values.T))
    assert_exact(co.gemm(x.T, x, bias=values[0]).compute(), product(values[kept].T, values[kept], bias=values[0]))


@pytest.mark.parametrize("seed", range(60))
def test_empty_chunks_and_empty_axes_in_any_operand(seed):
    random = np.random.default_rng(seed)
    batch, m, n, k = random.choice([0, 1, 1, 2, 3], 4).tolist()

    def some(*shape):
        return tuple(extent if random.random() < 0.6 else 1 for extent in shape)

    shapes = {"a": (batch, m, k), "b": (*some(batch), k, n), "c": some(batch, m, n), "bias": some(n), "scale_a": (m,)}
    values = {name: integers(random, shape, F32) for name, shape in shapes.items()}
    expected = values["scale_a"][:, None] * (values["a"].astype(float) @ values["b"]) + values["c"] + values["bias"]
    result = co.gemm(**{name: with_empty_chunks(own, random) for name, own in values.items()})
    assert result.shape == result.compute().shape == expected.shape
    assert_exact(result.compute(), expected)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "conv_grad_input", "conv_grad_weight"])
@pytest.mark.parametrize("batch", [0, 1, 2])
def test_convolutions_with_empty_chunks(name, batch):
    form, random = DENSE[name], np.random.default_rng(0)
    images = {"conv_grad_input": [1], "conv_grad_weight": [0, 1]}.get(name, [0])
    values = [own[:batch] if slot in images else own for slot, own in enumerate(form.values())]
    expected = np.zeros((8, 8, 3, 3)) if (name, batch) == ("conv_grad_weight", 0) else form.expected(values)
    for _ in range(4):
        result = form.ours(*(with_empty_chunks(own, random) for own in values), None).compute()
        assert result.shape == expected.shape
        assert_exact(result, expected)


def test_refusals_come_before_anything_is_computed():
    x = da.from_delayed(da.core.delayed(pytest.fail)(), (4, 6), F32)
    with pytest.raises(ValueError, match="inner sizes must be equal"):
        co.gemm(x, x)
    with pytest.raises(ValueError, match="neither out= nor stream="):
        co.gemm(x, x.T, out=np.empty((4, 4), F32))
    with pytest.raises(ValueError, match=r"a\.compute_chunk_sizes"):
        co.gemm(x[x[:, 0] > 0], x.T)
    with pytest.raises(TypeError, match="a is a Dask array, which only gemm and the convolutions take"):
        co.gather_gemm(x, x.T)


@pytest.mark.gpu
def test_chunks_on_the_gpu_stay_there():
    cupy, values = pytest.importorskip("cupy"), integers(np.random.default_rng(0), (64, 16))
    x = da.from_array(values, 16).map_blocks(cupy.asarray, meta=cupy.empty((0, 0), F16))
    assert_exact(co.gemm(x.T, x, bias=values[0]).compute().get(), product(values.T, values, bias=values[0]))


def test_the_workers_of_a_cluster_run_the_calls(monkeypatch):
    def plans():
        from cutlass_ops.dispatch import backend, execution

        return os.getpid(), execution._plan.cache_info().currsize > 0 or backend.uses_reference()

    monkeypatch.setattr(execution, "execute", None)
    random, form = np.random.default_rng(0), DENSE["conv2d"]
    tall, images, w = integers(random, (4096, 64)), integers(random, (32, 6, 7, 8)), form.values()[1]
    settings = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(processes=True, **settings) as cluster, distributed.Client(cluster) as client:
        x = da.from_array(tall, (256, 32))
        gram, maps = client.gather(client.compute([co.gemm(x.T, x), form.ours(da.from_array(images, 4), w, None)]))
        workers = dict(client.run(plans).values())
    assert_exact(gram, product(tall.T, tall))
    assert_exact(maps, form.expected([images, w]))
    assert list(workers.values()) == [True, True]
    assert os.getpid() not in workers


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(processes=True, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def narrow_calls(dtype, put=np.asarray):
    """With that dtype in an operand, and in the result. Each comes with its exact value."""
    values = np.random.default_rng(0).integers(-1, 2, (6, 4)).astype(F32)
    narrow, wide = (
        da.from_array(own, 2).map_blocks(put, meta=put(own[:0, :0]))
        for own in (values.astype(dtypes.numpy_dtype(dtype)), values)
    )
    expected = product(values.T, values)
    return [(co.gemm(narrow.T, narrow, out_dtype=F32), expected), (co.gemm(wide.T, wide, out_dtype=dtype), expected)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_chunks_on_a_cluster(client, dtype):
    for lazy, expected in narrow_calls(dtype):
        result = client.compute(lazy).result(timeout=120)
        assert result.dtype == lazy.dtype
        assert_exact(result, expected)


def test_a_cluster_refuses_the_dtype_that_it_cannot_send(client):
    for lazy, expected in narrow_calls("float8_e5m2"):
        assert_exact(lazy.compute(), expected)
        with pytest.raises(TypeError, match=r"numpy chunks of dtype float8_e5m2, which dask\.distributed cannot send"):
            client.compute(lazy).result(timeout=30)


@pytest.mark.parametrize("dtype", dtypes.RESULTS, ids=str)
def test_chunks_of_other_libraries_keep_only_the_dtypes_that_a_type_string_names(dtype):
    from cutlass_ops.integrations.dask.graph import _is_garbled_in_transit

    is_named = dtype.numpy.str in (np.dtype(code).str for code in np.typecodes["AllFloat"] + "i")
    assert _is_garbled_in_transit(object(), dtype.numpy) is not is_named


@pytest.mark.gpu
def test_a_cluster_refuses_cupy_chunks_of_bfloat16(client):
    for lazy, _ in narrow_calls("bfloat16", pytest.importorskip("cupy").asarray):
        with pytest.raises(TypeError, match=r"cupy chunks of dtype bfloat16, which dask\.distributed cannot send"):
            client.compute(lazy).result(timeout=120)
