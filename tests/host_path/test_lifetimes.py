"""When memory of our own is freed, who is waited for, and what crosses the bus."""

import gc
import re

import numpy as np
import pytest
import torch
from support.fake_driver import gpu
from support.fake_libraries import Stream, put
from support.oracle import F16, F32, integers

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.problems import dtypes
from cutlass_ops.runtime import device, pinned_pool

VALUES = integers(np.random.default_rng(0), (6, 300, 200), F32)


def address_of(array):
    return array._address


@pytest.mark.parametrize("size", [1 << 20, 3 << 30])
def test_a_dropped_array_is_freed_at_once_and_a_large_one_leaves_the_pool(size):
    reserved, used = gpu.pool_bytes()
    view = co.DeviceArray((size,), dtypes.int8, 0)[5:]
    assert gpu.pool_bytes()[1] == used + size
    del view
    assert gpu.pool_bytes()[1] == used
    assert size < 1 << 30 or gpu.pool_bytes()[0] <= reserved


@pytest.mark.parametrize("protocol", ["dlpack", "interface", "interface, read on a later stream"])
def test_an_exported_array_waits_for_its_readers_and_nobody_else(protocol):
    x, reader, captured = co.to_device(VALUES), Stream(non_blocking=True), Stream(non_blocking=True)
    block = gpu.block_at(address_of(x))
    with reader if protocol == "interface" else Stream.null:
        exported = x.__dlpack__(stream=reader.ptr) if protocol == "dlpack" else x.__cuda_array_interface__
    gpu.work(reader.ptr, "the reader's kernel", block.address)
    with captured.capturing(), reader if "later" in protocol else Stream.null:
        del x, exported
        co.DeviceArray((8,), dtypes.int8, 0)
    assert block.is_free
    assert "cuCtxSynchronize" not in gpu.calls


def test_a_readers_stream_may_be_dropped_first():
    x = co.to_device(VALUES)
    with Stream(non_blocking=True) as reader:
        x.__dlpack__(stream=reader.ptr)
        gpu.work(reader.ptr, "the reader's kernel", address := address_of(x))
    del reader, x
    assert gpu.block_at(address).is_free


def test_an_array_that_is_dropped_during_a_blocking_capture_is_freed_after_it():
    x = co.to_device(VALUES)
    block = gpu.block_at(address_of(x))
    with Stream().capturing():
        del x
    co.to_device(VALUES[0])
    assert block.is_free


def test_a_hash_table_waits_for_its_queries_and_nobody_else():
    table, keys = co.sparse.HashTable("int64", "float32", 100), put(np.arange(5))
    for _ in range(2):
        table.insert(keys)
        with Stream(non_blocking=True):
            table.query(put(np.arange(5)))
    del table
    co.to_device(VALUES[0])
    assert "cuCtxSynchronize" not in gpu.calls


@pytest.mark.parametrize("seed", range(30))
def test_a_view_comes_back_with_its_values(seed):
    random = np.random.default_rng(seed)
    steps = random.choice([1, 1, -1, 2, -3, 50, -70], 3)
    key = tuple(int(random.integers(5)) if random.random() < 0.25 else np.s_[::step] for step in steps)
    x = co.to_device(VALUES)[key].T
    np.testing.assert_array_equal(np.asarray(x), VALUES[key].T)
    np.testing.assert_array_equal(np.asarray(co.to_device(put(VALUES)[(*key, ...)])), VALUES[key])


@pytest.mark.parametrize("key", [np.s_[0, :, 7], np.s_[:, ::-1, 3:5], np.s_[::5]], ids=str)
def test_only_a_views_own_elements_cross_the_bus(key):
    view = co.to_device(VALUES)[key]
    assert np.asarray(view).nbytes == gpu.downloaded_bytes
    used = gpu.pool_bytes()[1]
    copy = co.to_device(put(VALUES)[key])
    assert gpu.pool_bytes()[1] - used == copy.nbytes


@pytest.mark.filterwarnings("ignore:cutlass_ops runs")
def test_comparisons_and_truth_are_right_or_refused():
    x = co.to_device(np.float32([0, 2]))
    assert (bool(x[0]), bool(x[1:]), x in {x}, x == "text") == (False, True, True, False)
    assert [own.tolist() for own in (x == 0, x != x, np.zeros(2) == x)] == [
        [True, False],
        [False, False],
        [True, False],
    ]
    assert (0 in x, 1 in x) == (True, False)
    with pytest.raises(ValueError, match="2 elements has no truth value"):
        bool(x)


@pytest.mark.parametrize("rows", [1024, 8192])
def test_a_host_result_is_never_page_locked(rows):
    """Other libraries would copy from it without waiting, and we could not know when they are done."""
    column = np.ones((rows, 8), F16)
    for result in (co.gemm(column, column.T), np.asarray(co.to_device(column) @ column.T)):
        assert not any(result.ctypes.data in locked for locked in gpu.pinned.values())
    # The double cannot tell that the panels' streams only read the operand that they share.
    gpu.faults[:] = [fault for fault in gpu.faults if not re.match(r"sm90_gemm.* races with sm90_gemm", fault)]


def test_large_arrays_cross_the_bus_whole():
    values = torch.arange(3 << 20).view(-1, 3).numpy()[::-1, 1:]
    np.testing.assert_array_equal(np.asarray(co.to_device(values)), values)


@pytest.mark.parametrize(("megabytes", "buffers"), [(0, 0), (47, 0), (100, 2)])
def test_staging_buffers_stay_under_their_cap_and_are_reused(megabytes, buffers, monkeypatch):
    monkeypatch.setenv(settings.PINNED_MB, str(megabytes))
    with device.current_device().active():
        rounds = [
            {own.ctypes.data for own in [pinned_pool.lease() for _ in range(4)] if own is not None} for _ in range(2)
        ]
    assert rounds[0] == rounds[1]
    assert len(rounds[0]) == len(gpu.pinned) == buffers


def test_a_small_result_is_recycled_once_its_views_are_gone_unless_it_was_exported():
    a = co.to_device(np.ones((40, 40), F16))
    view = [a @ a for _ in range(2)][1][:8]
    address = address_of(view)
    assert address_of(a @ a) != address
    del view
    result = a @ a
    assert address_of(result) == address
    reader, block = Stream(non_blocking=True), gpu.block_at(address)
    result.__dlpack__(stream=reader.ptr)
    gpu.work(reader.ptr, "the reader's kernel", address)
    del result
    gc.collect()
    assert block.is_free


def test_a_recycled_result_in_a_garbage_cycle_keeps_its_memory():
    a = co.to_device(np.ones((48, 48), F16))
    cycle = [a @ a for _ in range(2)]
    cycle.append(cycle)
    block = gpu.block_at(address_of(cycle[1]))
    del cycle
    gc.collect()
    assert gpu.block_at(address_of(a @ a)) is block
    assert not block.is_free


def test_recycled_memory_is_bounded():
    a, used = co.to_device(np.ones((400, 8), F16)), []
    for rows in range(200, 100, -1):
        results = [a[:rows] @ a[:8] for _ in range(6)]
        del results
        used.append(gpu.pool_bytes()[1])
    assert used[-1] < used[50]
