"""Check the driver, the GPU, NVRTC, the headers and the cache, and say how to mend what is missing."""

import argparse
import importlib.metadata
import platform
import tempfile
import time
from collections.abc import Callable

from .. import __version__, settings
from ..benchmarks.shape import Shape
from ..diagnostics.explanation import gpu_for
from ..diagnostics.self_test import self_test
from ..errors import CudaError
from ..planning.plan import make_plan
from ..planning.planners import supports
from ..runtime import device, driver
from ..runtime.files import cache_root
from ..runtime.jit import kernel_cache, toolchain
from ..runtime.jit.compiler import compile_source
from ..tuning import store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test", action="store_true", help="also check exact results of each op in each dtype on this GPU"
    )


def _driver() -> str:
    if reason := driver.why_absent():
        raise CudaError(f"{reason}. Install NVIDIA's driver 580 or newer, and check it with nvidia-smi")
    if reason := driver.why_unsuitable():
        raise CudaError(reason)
    return f"supports {driver.supported_cuda()}"


def _gpu() -> str:
    if driver.why_absent():
        raise CudaError("none, so host arrays run on the NumPy reference. In a container, pass --gpus all")
    gpus = [device.describe(ordinal) for ordinal in range(driver.call("cuDeviceGetCount"))]
    found = "; ".join(f"{gpu.name} (sm_{gpu.capability[0]}{gpu.capability[1]}, {gpu.sm_count} SMs)" for gpu in gpus)
    if not any(map(supports, gpus)):
        raise CudaError(f"{found}: the kernels need sm_80 or later. {settings.BACKEND}=reference computes with NumPy")
    return found


def _located(find: Callable[[], toolchain.Component]) -> Callable[[], str]:
    return lambda: f"{(component := find())} in {component.path}"


def _compiles() -> str:
    lowered = Shape(64, 64, 64).lowered("bfloat16")
    (launch,) = make_plan(lowered.problem, gpu_for(None), lowered.request).launches
    compile_source(launch.kernel.source)
    return f"{launch.kernel.name} compiles"


def _cache() -> str:
    root, limit = cache_root(), settings.cache_limit_bytes()
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise CudaError(f"it cannot be written ({error}). Set {settings.CACHE_DIR} to a writable folder") from None
    try:
        kernels, records = len(kernel_cache.folder.on_disk()), len(store.folder.on_disk())
    except OSError as error:
        raise CudaError(f"it cannot be read ({error}). Set {settings.CACHE_DIR} to a folder of your own") from None
    return f"{root} holds {kernels} kernels, up to {limit / 2**20:g} MB, and {records} tuned problems"


_CHECKS = {
    "driver": _driver,
    "GPU": _gpu,
    "NVRTC": _located(toolchain.compiler),
    "CUDA headers": _located(toolchain.cuda_headers),
    "CCCL headers": _located(toolchain.cccl_headers),
    "CUTLASS": _located(toolchain.cutlass_headers),
    "test kernel": _compiles,
    "cache": _cache,
}


def _versions() -> str:
    packages = (f"{name} {importlib.metadata.version(name)}" for name in ("cuda-bindings", "numpy"))
    return ", ".join(
        [f"cutlass_ops {__version__}", f"Python {platform.python_version()}", *packages, platform.platform()]
    )


def _self_test() -> str:
    start, verdicts = time.perf_counter(), list(self_test())
    kernels = {kernel for verdict in verdicts for kernel in verdict.kernels}
    done = f"{len(verdicts)} calls on {len(kernels)} kernels in {time.perf_counter() - start:.0f} s"
    if faults := [f"{title}: {fault} ({', '.join(names)})" for title, names, fault in verdicts if fault]:
        raise CudaError("\n  ".join([f"{len(faults)} wrong, of {done}. Please report all of this output:", *faults]))
    return f"{done}, all exact"


def run(options: argparse.Namespace) -> int:
    troubles, asked = 0, {"versions": _versions, "self-test": _self_test} if options.self_test else {}
    for name, check in (_CHECKS | asked).items():
        try:
            verdict, detail = "ok", check()
        except (CudaError, ValueError) as error:
            verdict, detail, troubles = "PROBLEM", str(error), troubles + 1
        print(f"{verdict:8} {name:13} {detail}", flush=True)
    return 1 if troubles else 0
