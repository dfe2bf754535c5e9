"""Which compiler is used, and what is said when none suits. scripts/check-lowest runs a real NVRTC 12."""

import ctypes
import sys
import types

import pytest
from support.processes import SMALL_KERNELS, run_script

import cutlass_ops as co
from cutlass_ops.kernels.program import INCLUDE_FOLDER
from cutlass_ops.runtime import driver
from cutlass_ops.runtime.jit import toolchain
from cutlass_ops.runtime.jit.compiler import KernelSource, compile_source

WHEELS = {
    "12.4": "cuda_nvrtc/lib/libnvrtc.so.12",
    "12.6": "cuda_nvrtc/lib/libnvrtc.so.12",
    "13.0": "cu13/lib/libnvrtc.so.13",
}


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Gives the version of the NVRTC that is chosen among some wheels. Each is a file that holds its version."""

    def load(path):
        return types.SimpleNamespace(path=path, version=tuple(map(int, path.read_text().split("."))))

    def already_loaded(name):
        return types.SimpleNamespace(abs_path=max(tmp_path.rglob("libnvrtc*"), key=lambda own: own.read_text()))

    def chosen(installed, driver_version, bindings):
        for version in installed:
            (path := tmp_path / "nvidia" / WHEELS[version]).parent.mkdir(parents=True)
            path.write_text(version)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path)])
            patch.setattr(toolchain, "Nvrtc", load)
            patch.setattr(toolchain, "_pathfinder", types.SimpleNamespace(load_nvidia_dynamic_lib=already_loaded))
            patch.setattr(driver, "installed_version", lambda: driver_version)
            patch.setattr(driver, "bindings_major", lambda: bindings)
            return toolchain.nvrtc.__wrapped__().version

    return chosen


@pytest.mark.parametrize(
    ("installed", "driver_version", "bindings", "expected"),
    [
        (["12.6", "13.0"], 12020, 12, (12, 6)),
        (["12.6", "13.0"], 12080, 13, (12, 6)),
        (["12.6", "13.0"], 13000, 12, (12, 6)),
        (["12.6", "13.0"], 13000, 13, (13, 0)),
        (["12.6", "13.0"], None, 12, (12, 6)),
        (["12.4", "13.0"], 13010, 12, (13, 0)),
        (["13.0"], 14000, 13, (13, 0)),
    ],
)
def test_the_compiler_suits_the_driver_whatever_is_loaded(choose, installed, driver_version, bindings, expected):
    assert choose(installed, driver_version, bindings) == expected


@pytest.mark.parametrize(("version", "fault"), [("13.0", "too new for the driver"), ("12.4", "too old")])
def test_where_no_compiler_suits_the_error_has_the_command(choose, version, fault):
    with pytest.raises(co.CudaError, match=rf'NVRTC {version} from .* is {fault}.*: pip install "\.\[cu12\]"'):
        choose([version], 12040, 12)


def test_a_gpu_that_is_newer_than_the_compiler_is_named():
    with pytest.raises(co.CudaError, match="cannot compile for sm_990: pip install --upgrade nvidia-cuda-nvrtc"):
        compile_source(KernelSource("none", "", "sm_990", INCLUDE_FOLDER))


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("libcuda.so.1: cannot open shared object file", "no NVIDIA driver is installed"),
        ("libc.so.6: version `GLIBC_2.99' not found", "is installed, but could not be loaded (libc.so.6: version"),
        (None, "is installed, but could not be loaded (cuGetProcAddress_v2 is missing)"),
    ],
)
def test_a_driver_that_does_not_load_gives_the_true_cause(cause, expected, monkeypatch):
    def load(name):
        if cause:
            raise OSError(cause)

    def start(flags):
        raise RuntimeError("cuGetProcAddress_v2 is missing")

    monkeypatch.setattr(driver, "cu", types.SimpleNamespace(cuInit=start))
    monkeypatch.setattr(ctypes, "CDLL", load)
    assert expected in driver._start.__wrapped__()


@pytest.mark.parametrize("program", ["sys.frozen = True", "sys.executable = None", "sys.executable = ''"])
def test_without_an_interpreter_to_start_kernels_compile_in_the_process(program, tmp_path):
    script = f"""
        import sys
        {program}
        workers.Worker._start = lambda self: print("a process was started")
        compile_queue.cubins(map(small_kernel, range(3)))
        print(sum(kernel_cache.stored(small_kernel(number)) is not None for number in range(3)))
    """
    assert run_script(SMALL_KERNELS, script, CUTLASS_OPS_CACHE_DIR=tmp_path)[0] == "3\n"
