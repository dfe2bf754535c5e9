"""Calls run on stand-ins while their best kernels compile, with a compiler that the tests hold back."""

import contextlib

import numpy as np
import pytest
import torch
from support.every_op import FORMS, indices_in
from support.fake_driver import fake_cubin, gpu
from support.fake_libraries import PooledMemory, Stream, ndarray, put
from support.held_compiler import on_an_empty_cache
from support.launches import launches_of
from support.oracle import F16, F32
from support.processes import wait_until

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.benchmarks.suites import SUITES
from cutlass_ops.diagnostics.general_kernels import general_kernels
from cutlass_ops.dispatch import execution, stand_ins
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.jit import compile_queue
from cutlass_ops.runtime.jit.compile_queue import Priority

compiler = pytest.fixture(on_an_empty_cache, autouse=True, name="compiler")


def kernels_of(call):
    return [own[0].split()[0] for own in launches_of(call)]


def product(m, n=1024, k=1024, dtype=F16, **keywords):
    a, b = ndarray((m, k), dtype), ndarray((k, n), dtype)
    return lambda: co.gemm(a, b, **keywords), list(co.explain(co.gemm, a, b, **keywords).launches)


@pytest.mark.parametrize("dtype", [F16, F32])
def test_a_first_call_waits_once_and_its_best_kernel_takes_over_without_planning(compiler, monkeypatch, dtype):
    call, best = product(3000, dtype=dtype)
    stand_in = kernels_of(call)
    assert best != stand_in == kernels_of(call)
    assert [{source.name for source in sources} for sources in compiler.awaited] == [set(stand_in)]
    assert not co.wait_for_kernels(0)
    monkeypatch.setattr(execution, "execute", None)
    compiler.release()
    assert kernels_of(call) == best


def test_host_arrays_change_over_too(compiler):
    a = np.ones((300, 512), F16)
    best = list(co.explain(co.gemm, a, a.T).launches)
    assert kernels_of(lambda: co.gemm(a, a.T)) != best
    compiler.release()
    assert kernels_of(lambda: co.gemm(a, a.T)) == best


@pytest.mark.parametrize("name", FORMS)
def test_every_op_ends_on_what_it_would_run_after_waiting(name, compiler):
    form, at = FORMS[name], indices_in(put)
    given = list(map(put, form.values()))
    for _ in range(2):
        form.ours(*given, at)
    compiler.release()
    replaced = launches_of(lambda: form.ours(*given, at))
    with stand_ins.disabled():
        assert replaced == launches_of(lambda: form.ours(*given, at))


def test_sixty_lengths_wait_once_and_another_epilogue_only_for_its_reduction(compiler):
    for m in np.exp(np.random.default_rng(0).uniform(0, 8.3, 60)).astype(int).tolist():
        product(m)[0]()
    assert len(compiler.awaited) == 1
    product(77, activation="gelu")[0]()
    assert [source.name for source in compiler.awaited[1]] == ["reduce_float32_to_float16x4_gelu"]


def test_after_cache_warm_the_layers_of_a_network_do_not_wait(compiler):
    for source in general_kernels([("float16", "full")], H100):
        compiler.cache[source] = fake_cubin(source)
    compiler.awaited.clear()
    for layer in SUITES["resnet50"]:
        x, w, y = (ndarray((shape[0], *shape[2:], shape[1]), F16) for shape in layer.shapes)
        co.conv2d(x, w, None, *layer.geometry, layout="NHWC")
        co.conv_grad_weight(x, w.shape, y, *layer.geometry, layout="NHWC", out_dtype=F32)
        if layer.inputs > 3:
            co.conv_grad_input(x.shape, w, y, *layer.geometry, layout="NHWC")
    product(77, bias=ndarray((1024,), F16), activation="silu")[0]()
    assert compiler.awaited == []


def test_any_loaded_tile_of_the_kind_stands_in(compiler):
    (first, loaded), (second, best) = product(8192, 8192), product(3000)
    with stand_ins.disabled():
        first()
    assert kernels_of(second) == loaded != best
    assert len(compiler.awaited) == 1


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_graph_gets_the_best_kernel(is_bound):
    call, best = product(3000)
    if is_bound:
        assert kernels_of(call) != best
    with Stream(non_blocking=True).capturing():
        assert kernels_of(call) == best


@pytest.mark.parametrize("how", ["the variable", "a pin", "profile", "bench"])
def test_what_would_keep_or_report_a_stand_in_waits(how, monkeypatch):
    call, best = product(3000, **({"tile": "64x96"} if how == "a pin" else {}))
    if how == "the variable":
        monkeypatch.setenv(settings.COMPILE, "wait")
    if how == "profile":
        monkeypatch.setattr(execution, "observers", [lambda *_: contextlib.nullcontext()])
    if how == "bench":
        monkeypatch.setattr("cutlass_ops.diagnostics.benchmark._gpu_timer", lambda: contextlib.nullcontext(lambda _: 1))
        co.bench(call)
    assert kernels_of(call) == best
    assert co.wait_for_kernels(0)


def test_a_bad_mode_is_refused(monkeypatch):
    monkeypatch.setenv(settings.COMPILE, "never")
    with pytest.raises(ValueError, match="CUTLASS_OPS_COMPILE is 'never'"):
        product(8)[0]()


def test_a_failure_in_the_background_is_reported_once_and_the_calls_go_on(compiler):
    calls = [product(m)[0] for m in (3000, 40)]
    before = list(map(kernels_of, calls))
    compiler.failing = True
    compiler.release()
    with pytest.warns(RuntimeWarning, match="slower kernel.*the compiler is broken") as seen:
        assert [list(map(kernels_of, calls)) for _ in range(3)] == [before] * 3
    assert len(seen) == 1


@pytest.mark.parametrize("is_bound", [False, True])
def test_without_memory_for_the_stand_in_s_workspace_a_call_waits_for_its_best_kernel(is_bound, monkeypatch):
    (call, best), allocate = product(3000), PooledMemory.__init__

    def scarce(self, size):
        allocate(self, size)
        if size >= 4 * 3000 * 1024:
            raise MemoryError

    if is_bound:
        call()
    monkeypatch.setattr(PooledMemory, "__init__", scarce)
    assert kernels_of(call) == best


def test_the_gradients_kernels_compile_before_the_backward_pass_and_nothing_runs_early(compiler):
    x, w = (torch.zeros(shape, dtype=torch.half, requires_grad=True) for shape in ((4, 64, 9, 9), (64, 64, 3, 3)))
    with torch.no_grad():
        forward = kernels_of(lambda: co.conv2d(x, w, stride=2))
    gpu.launches.clear()
    y = co.conv2d(x, w, stride=2)
    assert [own.kernel.split()[0] for own in gpu.launches] == forward
    pending = compile_queue._queues[0]._pending
    wait_until(lambda: all(task.priority is Priority.BACKGROUND for task in list(pending.values())))
    compiler.awaited.clear()
    y.backward(torch.zeros_like(y))
    assert len(gpu.launches) > len(forward)
    assert compiler.awaited == []


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_the_layers_after_a_stem_compile_while_it_waits(compiler, layout):
    def layer(inputs, outputs, taps, side, stride=1):
        shapes = (32, inputs, side, side), (outputs, inputs, taps, taps)
        x, w = (ndarray((n, *sides, c) if layout == "NHWC" else (n, c, *sides), F16) for n, c, *sides in shapes)
        co.conv2d(x, w, None, stride, taps // 2, layout=layout)

    layer(3, 64, 7, 224, stride=2)
    pending = compile_queue._queues[0]._pending
    wait_until(lambda: all(task.priority is Priority.BACKGROUND for task in list(pending.values())))
    compiler.awaited.clear()
    layer(64, 256, 1, 56)
    layer(128, 128, 3, 28)
    assert [source.name for sources in compiler.awaited for source in sources if source.includes_cutlass] == []
