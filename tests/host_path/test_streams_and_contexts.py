"""The order between streams, the memory that they share, graph captures, and the caller's GPU."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.every_op import FORMS, indices_in
from support.fake_driver import gpu
from support.fake_libraries import Stream, cupy, put, use
from support.oracle import F16, F32
from support.processes import run_script

import cutlass_ops as co

COLD_THEN_WARM = range(3)


def calls_of(name):
    """A function of keywords that returns one result, and the arrays that it reads."""
    if name == "list":
        a = put(np.ones((16, 16), F16))
        return lambda **keywords: co.grouped_gemm([a, a], [a, a], **keywords)[1], [a]
    if name == "checked gather":
        a, rows = put(np.ones((16, 16), F16)), put(np.arange(5))
        return lambda **keywords: co.gather_gemm(a, a, a_rows=rows, **keywords), [a]
    given, at = list(map(put, FORMS[name].values())), indices_in(put)
    gpu.cuCtxSynchronize()
    return lambda **keywords: FORMS[name].ours(*given, at, **keywords), given


CAPTURABLE = ["gemm", "gather", "groups", "conv2d", "sparse conv", "list"]
each_call = pytest.mark.parametrize("name", [*CAPTURABLE, "checked gather"])


def interface_of(array, stream):
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str, "stream": stream}
    return SimpleNamespace(__cuda_array_interface__={"data": (array.data.ptr, False), **layout}, owner=array)


@each_call
def test_another_stream_is_joined_both_ways(name):
    (call, given), side = calls_of(name), Stream(non_blocking=True)
    with Stream(non_blocking=True):
        for _ in COLD_THEN_WARM:
            use(given[0])
            gpu.launches.clear()
            result = call(stream=side)
            use(given[0]), use(result)
            assert {launch.stream for launch in gpu.launches} == {side.ptr}


def test_operands_on_different_streams_are_joined_both_ways():
    (a, b), other = (put(np.ones((16, 16), F16)) for _ in range(2)), Stream(non_blocking=True)
    with Stream(non_blocking=True):
        use(b, other)
        use(co.gemm(a, interface_of(b, other.ptr)))
        use(b, other)
    assert len(gpu.launches) == 1


@each_call
@pytest.mark.parametrize("reader", ["current", "side"])
@pytest.mark.parametrize("as_handle", [False, True])
def test_a_results_memory_outlasts_both_streams(name, reader, as_handle):
    (call, _), side = calls_of(name), Stream(non_blocking=True)
    with Stream(non_blocking=True) as current:
        for _ in COLD_THEN_WARM:
            result = call(stream=side.ptr if as_handle else side)
            use(result, current if reader == "current" else side)
            shape, address = result.shape, result.data.ptr
            del result
            for stream in (side, current):
                with stream:
                    use(cupy.ndarray(shape, F16))
            assert gpu.block_at(address).is_free


@pytest.mark.parametrize("as_handle", [False, True])
def test_a_result_may_outlive_its_stream(as_handle):
    (call, _), side = calls_of("gemm"), Stream(non_blocking=True)
    result = call(stream=side.ptr if as_handle else side)
    block = gpu.block_at(result.data.ptr)
    del side, result
    assert block.is_free


@each_call
def test_the_callers_stream_and_gpu_stay_as_they_were(name):
    (call, _), mine = calls_of(name), Stream()
    with Stream():
        mine.use()
        gpu.select(1)
        for _ in COLD_THEN_WARM:
            call(stream=Stream())
            assert (cupy.cuda.get_current_stream(), gpu.current_gpu) == (mine, 1)


@pytest.mark.parametrize("stream", [None, "side"])
def test_scratch_is_held_until_its_launches_are_queued_and_then_freed(stream):
    a, side = put(np.ones((64, 4096), F16)), stream and Stream(non_blocking=True)
    for _ in COLD_THEN_WARM:
        gpu.launches.clear()
        result = co.gemm(a, a.T, tile="64x64_portable", split_k=4, stream=side)
        (scratch,) = set(map(gpu.block_at, gpu.launches[-1].pointers)) - {gpu.block_at(result.data.ptr)}
        assert scratch.is_free


@pytest.mark.parametrize("name", CAPTURABLE)
def test_a_first_call_on_another_stream_is_captured(name):
    (call, _), side = calls_of(name), Stream(non_blocking=True)
    gpu.launches.clear()
    with Stream(non_blocking=True).capturing():
        for _ in COLD_THEN_WARM:
            call(stream=side)
    assert {launch.is_captured for launch in gpu.launches} == {True}


def test_what_cannot_be_captured_is_refused_before_the_capture_is_harmed():
    a, side = put(np.ones((16, 16), F16)), Stream(non_blocking=True)
    on_default_stream = interface_of(a, 1)
    co.gemm(a, a)
    with Stream(non_blocking=True).capturing():
        with pytest.raises(ValueError, match="one array's library is capturing"):
            co.gemm(on_default_stream, a)
        with pytest.raises(ValueError, match="default stream, which cannot be captured"):
            co.gemm(a, a, stream=0)
        with pytest.raises(ValueError, match="cannot be captured"):
            co.gemm(a, np.ones((16, 16), F16), stream=side)
        co.gemm(a, on_default_stream)
    assert gpu.launches[-1].is_captured


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("side", [16, 4096], ids=["whole", "in panels"])
def test_a_product_of_host_arrays_leaves_a_capture_whole(side, non_blocking):
    a = np.ones((side, side), F16)
    with Stream(non_blocking=non_blocking).capturing():
        co.gemm(a, a)
        co.gemm(np.ones((16, 16), F32), np.ones(16, F32))
    assert {launch.is_captured for launch in gpu.launches} == {False}


@pytest.mark.parametrize("place", [np.asarray, co.to_device])
@pytest.mark.parametrize("name", ["build_map", "voxelize", "global_pool", "insert", "query"])
def test_a_sparse_call_on_the_default_stream_leaves_a_capture_whole_or_is_refused(name, place):
    coords, points, keys = place(np.int32([[0, 1], [0, 2]])), place(np.ones((2, 3), F32)), place(np.int32([0, 0]))
    table = co.sparse.HashTable("int32", "int32", 8)
    call = {
        "build_map": lambda: co.sparse.build_map(coords, [4], 3),
        "voxelize": lambda: co.sparse.voxelize(points, 1, bounds=(0, 2)),
        "global_pool": lambda: co.sparse.global_pool(points, keys, 1),
        "insert": lambda: table.insert(keys),
        "query": lambda: table.query(keys),
    }[name]
    gpu.launches.clear()
    with Stream(non_blocking=True).capturing():
        call()
    with Stream(non_blocking=False).capturing(), pytest.raises(ValueError, match="cannot be captured"):
        call()
    assert {launch.is_captured for launch in gpu.launches} == {False}


def test_a_wait_on_the_default_stream_is_refused_while_a_blocking_stream_is_captured():
    coords, a = put(np.int32([[0, 1], [0, 2]])), put(np.ones((16, 16), F16))
    rows = put(np.arange(1237) % 16)  # no block of the result's size is in the pool yet
    for call in (
        lambda: co.sparse.build_map(coords, [4], 3),
        lambda: co.gather_gemm(a, a, a_rows=rows),
        lambda: co.gemm(a, np.ones((16, 16), F16)),
    ):
        for _ in COLD_THEN_WARM:
            with Stream(non_blocking=False).capturing(), Stream.null, pytest.raises(ValueError, match="be captured"):
                call()
            call()


def test_transfers_leave_a_capture_whole_or_are_refused():
    values = np.arange(4, dtype=F32)
    given, kept = put(values), co.to_device(values)
    with Stream(non_blocking=True).capturing():
        assert np.asarray(co.to_device(values)).tolist() == [0, 1, 2, 3]
        with pytest.raises(ValueError, match="to_device must wait for the GPU"):
            co.to_device(given)
    with Stream(non_blocking=False).capturing():
        for transfer in (lambda: co.to_device(values), lambda: np.asarray(kept)):
            with pytest.raises(ValueError, match="cannot be captured"):
                transfer()


def test_a_new_thread_is_left_without_a_context():
    call, _ = calls_of("gemm")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lambda: [call() and gpu.current_gpu for _ in COLD_THEN_WARM]).result() == [None] * 3


@pytest.mark.parametrize(
    "call",
    [
        "co.gemm(interface(a), interface(a))",
        "co.gemm(interface(a[:0], address=0), interface(a))",
        "co.gemm(dlpack(a), dlpack(a))",
        "[co.gemm(a, a, stream=side) for side in (None, None, Stream(), Stream())]",
    ],
)
def test_only_the_operands_gpu_is_opened(call):
    script = f"""
        import threading, types, numpy as np, cutlass_ops as co
        from cutlass_ops.frontends import capsule
        from cutlass_ops.problems import dtypes
        from support.fake_libraries import Stream, gpu, install, put

        def interface(x, address=None):
            data = x.data.ptr if address is None else address, False
            return types.SimpleNamespace(__cuda_array_interface__=dict(shape=x.shape, typestr="<f2", data=data))

        class dlpack:
            def __init__(self, x):
                self.__dlpack_device__ = lambda: (2, 1)
                layout = x.data.ptr, x.shape, None, dtypes.float16
                self.__dlpack__ = lambda **_: capsule.export(x, *layout, (2, 1), None)

        install()
        gpu.select(1)
        a = put(np.ones((16, 16), "f2"))
        (thread := threading.Thread(target=lambda: {call})).start()
        thread.join()
        print(gpu.opened, gpu.faults)
    """
    assert run_script(script) == ("{1} []\n", "")
