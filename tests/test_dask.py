"""Dask arrays, on a cluster of processes."""

import os

import numpy as np
import pytest
from support.every_op import DENSE, INDICES
from support.oracle import F16, F32, I8, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import execution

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
        from cutlass_ops import backend, execution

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
