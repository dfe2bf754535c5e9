"""Drivers and GPUs that differ from a whole H100 with CUDA 13."""

import functools

import numpy as np
import pytest
from support.fake_driver import ATTRIBUTES, gpu
from support.fake_libraries import Stream, put
from support.oracle import F16

import cutlass_ops as co
from cutlass_ops.dispatch import host_panels
from cutlass_ops.runtime import device, driver, launch
from cutlass_ops.runtime.threads import ThreadPool

A = np.ones((40, 5000), F16)


@pytest.fixture(autouse=True)
def devices_are_opened_again(monkeypatch):
    monkeypatch.setattr(device, "_open", functools.cache(device.Device))


@pytest.mark.parametrize("name", ["MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH", "CLOCK_RATE", "L2_CACHE_SIZE"])
def test_a_driver_may_report_a_figure_as_zero(name, monkeypatch):
    monkeypatch.setitem(ATTRIBUTES, name, 0)
    images = np.ones((2, 16, 9, 9), np.float32)
    with co.profile() as report:
        co.gemm(A, A.T), co.conv2d(images, images[:, :, :3, :3]), co.conv2d(images, np.ones((16, 1, 3, 3)), groups=16)
    assert len(report.rows) >= 3


def test_a_gpu_without_memory_pools_takes_host_arrays_and_device_arrays(monkeypatch):
    monkeypatch.setitem(ATTRIBUTES, "MEMORY_POOLS_SUPPORTED", 0)
    # The fake driver takes two lanes that read one operand for a race.
    monkeypatch.setattr(host_panels, "_lanes", ThreadPool(1, "panel"))
    on_gpu, large = co.to_device(A), np.ones((3000, 3000), np.float32)
    np.testing.assert_array_equal(np.asarray(on_gpu), A)
    with Stream(non_blocking=True) as stream:
        co.gemm(A, A.T, stream=stream), co.gemm(large, large), co.gemm(on_gpu, on_gpu.T, split_k=30)
    del on_gpu
    assert not [name for name in gpu.calls if "Pool" in name or name == "cuMemFreeAsync"]
    assert gpu.calls.count("cuMemAlloc") == gpu.calls.count("cuMemFree") > 3


def test_without_memory_pools_a_graph_that_needs_scratch_is_refused_unharmed(monkeypatch):
    monkeypatch.setitem(ATTRIBUTES, "MEMORY_POOLS_SUPPORTED", 0)
    a = put(A)
    with Stream(non_blocking=True).capturing(), pytest.raises(ValueError, match="has no memory pools"):
        co.gemm(a, a.T, tile="64x64_portable", split_k=30)


@pytest.mark.parametrize(
    ("version", "bindings", "refusal"),
    [(12000, 12, "install driver 530"), (12080, 13, r'CUDA 12\.8, but .* for CUDA 13: pip install "\.\[cu12\]"')],
)
def test_a_driver_that_is_too_old_is_refused_with_the_remedy(version, bindings, refusal, monkeypatch):
    monkeypatch.setattr(gpu, "cuDriverGetVersion", lambda: version)
    monkeypatch.setattr(driver, "bindings_major", lambda: bindings)
    with pytest.raises(co.NoDeviceError, match=refusal):
        co.gemm(A, A.T)


@pytest.mark.parametrize(("version", "attributes"), [(12020, 0), (12030, 1), (13000, 1)])
def test_cuda_12_drivers_launch_and_start_kernels_early_from_12_3(version, attributes, monkeypatch):
    monkeypatch.setattr(gpu, "cuDriverGetVersion", lambda: version)
    monkeypatch.setattr(driver, "bindings_major", lambda: 12)
    configs, configure = [], launch._configuration
    monkeypatch.setattr(launch, "_configuration", lambda *given: configs.append(configure(*given)) or configs[-1])
    co.gemm(A[:, :64], A[:, :64].T)
    assert gpu.launches
    assert {config.numAttrs for config in configs} == {attributes}
