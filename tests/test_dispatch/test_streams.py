"""Streams, threads and graphs. Each race is run warm, since compile time would hide it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.families import own_tile
from support.libraries import LIBRARIES
from support.oracle import F16, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops.tuning import store

pytestmark = pytest.mark.gpu


@pytest.fixture
def library(device_library):
    return device_library


@pytest.fixture
def factors():
    random = np.random.default_rng(0)
    return integers(random, (96, 1000)), integers(random, (1000, 72))


def warm_up(library, a, b, **keywords):
    for _ in range(3):
        a[...] = a
        library.stall()
        co.gemm(a, b, **keywords)
    library.synchronise()


def test_a_call_follows_the_current_stream_without_waiting(library, factors):
    source, b = map(library.put, factors)
    a, side = library.put(np.zeros_like(factors[0])), library.new_stream()
    with library.on(side):
        warm_up(library, a, b)
        library.stall()
        a[...] = source
        result = co.gemm(a, b)
        assert library.is_busy(side)
    library.synchronise()
    assert_exact(library.get(result), product(*factors))


@pytest.mark.parametrize("owner", ["torch", "cupy"])
def test_an_explicit_stream_is_ordered_with_the_current_one_both_ways(library, factors, owner):
    other = LIBRARIES[owner].loaded()
    source, b = map(library.put, factors)
    explicit = other.new_stream()
    with library.on(library.new_stream()):
        for _ in range(4):  # cold, then warm
            a = library.put(np.zeros_like(factors[0]))
            with other.on(explicit):
                other.stall()
            library.stall()
            a[...] = source
            result = co.gemm(a, b, stream=explicit, split_k=3, tile=own_tile("64x64"))
            a[...] = 0
            copied = result.copy() if library.name == "cupy" else result.clone()
            library.synchronise()
            assert_exact(library.get(copied), product(*factors))


def test_libraries_on_different_streams_mix(factors):
    torch, cupy = LIBRARIES["torch"].loaded(), LIBRARIES["cupy"].loaded()
    a, source = torch.put(factors[0]), cupy.put(factors[1])
    for cupy_stream in (cupy.new_stream(), cupy.new_stream(), cupy.module.cuda.Stream.ptds):
        b = cupy.put(np.zeros_like(factors[1]))
        with torch.on(torch.new_stream()), cupy.on(cupy_stream):
            cupy.stall()
            b[...] = source
            result = co.gemm(a, b)
            b[...] = 0
        torch.synchronise()
        assert torch.owns(result)
        assert_exact(torch.get(result), product(*factors))


@pytest.mark.parametrize(("tile", "split_k"), [("64x32_k4", 4), ("64x64", 5)])
def test_two_streams_interleave_split_k_calls(library, factors, tile, split_k):
    a, b = factors
    inputs, right = [library.put(np.roll(a, i, axis=0)) for i in range(200)], library.put(b)
    sides, results = [library.new_stream() for _ in range(2)], []
    warm_up(library, inputs[0], right, tile=own_tile(tile), split_k=split_k)
    for i, left in enumerate(inputs):
        with library.on(sides[i % 2]):
            if i < 2:
                library.stall()  # lets both queues fill, so that they really run side by side
            results.append(co.gemm(left, right, tile=own_tile(tile), split_k=split_k))
    library.synchronise()
    expected = product(a, b)
    for i, result in enumerate(results):
        assert_exact(library.get(result), np.roll(expected, i, axis=0))


@pytest.mark.parametrize(
    ("size", "tile", "split_k"), [(512, "64x64_half", 1), (512, "64x64_k2", 4), (509, "128x128", 1)]
)
def test_a_chain_of_calls_that_start_early_and_depend_on_each_other(library, size, tile, split_k):
    start = integers(np.random.default_rng(0), (size, size))
    rotate, x, y = map(library.put, (np.roll(np.eye(size, dtype=F16), 1, axis=0), start, np.zeros_like(start)))
    warm_up(library, rotate, x, out=y, tile=own_tile(tile), split_k=split_k)
    library.stall()
    for _ in range(200):
        co.gemm(rotate, x, out=y, tile=own_tile(tile), split_k=split_k)
        x, y = y, x
    assert_exact(library.get(x), np.roll(start, 200, axis=0))


def test_eight_new_threads_share_one_signature(library, factors):
    a, b = factors
    inputs, right, together = (
        [library.put(np.roll(a, i, axis=0)) for i in range(8)],
        library.put(b),
        threading.Barrier(8),
    )

    def work(left):
        together.wait()
        return [co.gemm(left, right, split_k=2) for _ in range(40)]

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(work, inputs))
    library.synchronise()
    expected = product(a, b)
    for i, own in enumerate(results):
        for result in own:
            assert_exact(library.get(result), np.roll(expected, i, axis=0))


def test_a_repeated_signature_takes_the_warm_path_with_new_addresses(library, factors, monkeypatch):
    a, b = factors
    inputs, right = [library.put(np.roll(a, i, axis=0)) for i in range(4)], library.put(b)
    warm_up(library, inputs[0], right, split_k=16)
    monkeypatch.setattr("cutlass_ops.dispatch.execution.execute", None)
    for i, left in enumerate(inputs):
        assert_exact(library.get(co.gemm(left, right, split_k=16)), np.roll(product(a, b), i, axis=0))


def test_a_new_thread_is_left_without_a_context(factors):
    from cuda.bindings import driver

    with ThreadPoolExecutor(1) as thread:
        result, (_, context) = thread.submit(lambda: (co.gemm(*factors), driver.cuCtxGetCurrent())).result()
    assert_exact(result, product(*factors))
    assert int(context) == 0


def test_inside_a_backward_pass(factors):
    library = LIBRARIES["torch"].loaded()
    torch = library.module

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, a, b):
            context.save_for_backward(a, b)
            return co.gemm(a, b)

        @staticmethod
        def backward(context, gradient):
            a, b = context.saved_tensors
            return co.gemm(gradient, b.T), co.gemm(a.T, gradient)

    a, b = (library.put(values).requires_grad_() for values in factors)
    Product.apply(a, b).sum().backward()
    ones = np.ones((96, 72))
    assert_exact(library.get(a.grad), product(ones, factors[1].T))
    assert_exact(library.get(b.grad), product(factors[0].T, ones))


@pytest.mark.parametrize(("tile", "split_k"), [(None, None), ("64x56", 3)])
def test_a_new_shape_is_captured_and_replayed(library, tile, split_k):
    random = np.random.default_rng(0)
    first, second, b = (integers(random, shape) for shape in ((131, 777), (131, 777), (777, 93)))
    left, right, changed = map(library.put, (first, b, second))
    with co.autotune(), library.capture() as replay:
        result = co.gemm(left, right, tile=own_tile(tile), split_k=split_k)
    assert store.everything() == []
    replay()
    assert_exact(library.get(result), product(first, b))
    left[...] = changed
    replay()
    assert_exact(library.get(result), product(second, b))


def test_host_arrays_are_refused_under_capture(library, factors):
    a = library.put(factors[0])
    co.gemm(a, a.T)
    with library.capture():
        co.gemm(a, a.T)
        with pytest.raises(ValueError, match="cannot be captured"):
            co.gemm(a, factors[1])


@pytest.mark.parametrize("reader", ["current", "side"])
@pytest.mark.parametrize("as_handle", [False, True])
def test_a_results_memory_is_not_reused_while_either_stream_reads_it(library, factors, reader, as_handle):
    (a, b), current, side = map(library.put, factors), library.new_stream(), library.new_stream()
    copy, zeros = (library.put(np.zeros((96, 72), F16)) for _ in range(2))
    warm_up(library, a, b)
    with library.on(current):
        for _ in range(4):  # the first is cold, and compiles the library's own kernels
            result = co.gemm(a, b, stream=side.__cuda_stream__()[1] if as_handle else side)
            with library.on(current if reader == "current" else side):
                library.stall()
                copy[...] = result
            del result
            with library.on(side if reader == "current" else current):
                overwriting = [zeros * 2 for _ in range(4)]
            library.synchronise()
            assert_exact(library.get(copy), product(*factors))
            del overwriting


def test_a_stream_chosen_with_use_stays_current(factors):
    cupy = LIBRARIES["cupy"].loaded()
    (a, b), mine = map(cupy.put, factors), cupy.new_stream()
    with cupy.new_stream():
        mine.use()
        for _ in range(3):
            co.gemm(a, b, stream=cupy.new_stream())
            assert cupy.module.cuda.get_current_stream() is mine


def test_a_first_call_on_another_stream_is_captured(library, factors):
    (a, b), side = map(library.put, factors), library.new_stream()
    with library.capture() as replay:
        result = co.gemm(a, b, stream=side, split_k=16)
    a *= 2
    replay()
    assert_exact(library.get(result), 2 * product(*factors))


def test_a_call_that_mixes_libraries_is_captured_or_refused_without_harm(factors):
    torch, cupy = LIBRARIES["torch"].loaded(), LIBRARIES["cupy"].loaded()
    a, b = torch.put(factors[0]), cupy.put(factors[1])
    with torch.capture() as replay:
        with pytest.raises(ValueError, match="one array's library is capturing"):
            co.gemm(b.T, a.T)
        on_host = co.gemm(*factors)
        result = co.gemm(a, b)
    replay()
    assert_exact(torch.get(result), product(*factors))
    assert_exact(on_host, product(*factors))
