"""The runtime's contracts with the driver and the toolchain."""

import ctypes

import numpy as np
import pytest
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops.kernels.common.primitives import Divisor, divisor
from cutlass_ops.runtime import memory
from cutlass_ops.runtime.arguments import pack
from cutlass_ops.runtime.device import current_device
from cutlass_ops.runtime.driver import call
from cutlass_ops.runtime.jit import toolchain
from cutlass_ops.runtime.tensor_map import TiledMap

WITHOUT_A_GPU = {"CUDA_VISIBLE_DEVICES": "", "CUTLASS_OPS_BACKEND": None}
TWO_CALLS = """
    import warnings, numpy as np, cutlass_ops as co
    warnings.simplefilter("always")
    a = np.ones((2, 2), "f2")
    try:
        print(co.gemm(a, a).sum(), co.gemm(a, a).sum())
    except Exception as error:
        print(type(error).__name__, error)
"""


def test_without_a_gpu_the_reference_runs_with_one_warning_at_the_caller_s_line():
    output, errors = run_script(TWO_CALLS, **WITHOUT_A_GPU)
    assert output == "8.0 8.0\n"
    assert errors.count("RuntimeWarning") == 1
    assert errors.startswith("<string>:6: RuntimeWarning: cutlass_ops is computing with NumPy")


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("reference", "8.0 8.0"),
        ("cuda", "NoDeviceError a GPU is needed"),
        ("gpu", "ValueError CUTLASS_OPS_BACKEND is 'gpu'"),
    ],
)
def test_the_back_end_can_be_chosen(backend, expected):
    output, errors = run_script(TWO_CALLS, **{**WITHOUT_A_GPU, "CUTLASS_OPS_BACKEND": backend})
    assert output.startswith(expected)
    assert errors == ""


def test_division_by_reciprocal_is_exact_below_two_to_the_31():
    random = np.random.default_rng(0)
    for value in [*range(1, 300), 2**30, 2**31 - 1, *random.integers(1, 2**31, 300).tolist()]:
        packed = Divisor.from_buffer_copy(divisor(value).data)
        last = (2**31 - 1) // value * value
        for number in (0, value - 1, value, last - 1, last, 2**31 - 1, *random.integers(2**31, size=8).tolist()):
            assert ((number * packed.multiplier >> 32) + number) % 2**32 >> packed.shift == number // value


def test_a_field_that_overflows_is_refused():
    with pytest.raises(ValueError, match=r"Divisor\.value cannot hold 4294967296"):
        pack(Divisor, value=2**32)


def test_a_cccl_that_cutlass_cannot_use_is_named_with_the_cure(tmp_path, monkeypatch):
    header = tmp_path / "cuda/std/__cccl/version.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define CCCL_VERSION 3002001\n")
    monkeypatch.setattr(toolchain, "_header_folders", lambda *_: [tmp_path])
    with pytest.raises(co.CudaError, match=r"CCCL 3\.2\.1.*pip install 'nvidia-cuda-cccl>=13,<13\.2'"):
        toolchain.cccl_headers()


@pytest.mark.gpu
@pytest.mark.parametrize("lines", [4096, 65536])
def test_replacing_a_tensor_map_s_address_changes_only_its_first_word(lines):
    from cuda.bindings import driver

    device, layout = current_device(), TiledMap(2, (64, lines, 1, 1), (128, 16, 16), (64, 64, 1, 1))
    with (
        device.active(),
        memory.temporary(device, 16 << 20, 1) as first,
        memory.temporary(device, 16 << 20, 1) as second,
    ):
        storage = ctypes.create_string_buffer(256)
        aligned = ctypes.addressof(storage) + -ctypes.addressof(storage) % 64
        for address in (first + 16, second, second + 4096 + 48):
            ctypes.memmove(aligned, layout.encode(first), 128)
            call("cuTensorMapReplaceAddress", driver.CUtensorMap(_ptr=aligned), address)
            patched = address.to_bytes(8, "little") + layout.encode(first)[8:]
            assert ctypes.string_at(aligned, 128) == patched == layout.encode(address)


@pytest.mark.gpu
def test_use_after_a_fork_says_to_spawn():
    output, _ = run_script("""
        import os, numpy as np, cutlass_ops as co
        a = np.ones((8, 8), "f2")
        co.gemm(a, a)
        if os.fork() == 0:
            try:
                co.gemm(a, a)
            except co.CudaError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(co.gemm(a, a)[0, 0])
    """)
    assert output.endswith("use the 'spawn' start method\n8.0\n")
