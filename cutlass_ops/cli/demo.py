"""Run one matrix product, check it, and say what ran and how fast."""

import argparse
import time

import numpy as np

from .. import bench, explain, gemm, profile, settings
from ..benchmarks.shape import Shape
from ..dispatch import backend
from ..planning.plan import make_plan
from ..problems.gpu import H100
from ..runtime import driver
from ..runtime.jit.compiler import compile_source

_SIZE_ON_GPU, _SIZE_ON_HOST = 4096, 512
_CHECKED_ROWS, _TIMED_CALLS = 64, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """`demo` takes no arguments."""


def _show(label: str, text: object) -> None:
    print(f"{label:9} {text}", flush=True)


def _check(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> bool:
    rows = np.linspace(0, len(a) - 1, _CHECKED_ROWS, dtype=int)
    expected = a[rows].astype(np.float64) @ b.astype(np.float64)
    error = np.linalg.norm(result[rows] - expected) / np.linalg.norm(expected)
    is_right = bool(error < np.finfo(np.float16).eps / 2)
    _show("result", f"{'right' if is_right else 'WRONG'}: relative error {error:.1e} against float64")
    return is_right


def _report_gpu(shape: Shape, a: np.ndarray, b: np.ndarray) -> None:
    with profile() as report:
        for _ in range(_TIMED_CALLS):
            gemm(a, b)
    seconds = sum(row.seconds for row in report.rows) / _TIMED_CALLS
    _show("kernel", explain(gemm, a, b).kernel)
    _show("speed", f"{shape.flops / seconds / 1e12:.0f} TFLOP/s, {seconds * 1e6:.0f} us on the GPU, without transfers")


def _report_reference(shape: Shape, a: np.ndarray, b: np.ndarray) -> None:
    seconds = bench(lambda: gemm(a, b)).median / 1e3
    _show("speed", f"{shape.flops / seconds / 1e9:.0f} GFLOP/s, which is NumPy's and not a kernel's")
    lowered = shape.lowered("float16")
    for launch in make_plan(lowered.problem, H100, lowered.request).launches:
        start = time.perf_counter()
        cubin = compile_source(launch.kernel.source).cubin
        _show("kernel", launch.kernel.name)
        _show("", f"compiled for an H100 in {time.perf_counter() - start:.1f} s ({len(cubin):,} bytes), but not run")


def run(options: argparse.Namespace) -> int:
    on_host = backend.uses_reference()
    size = _SIZE_ON_HOST if on_host else _SIZE_ON_GPU
    shape = Shape(size, size, size)
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32).astype(np.float16)
    if on_host:
        forced = settings.backend() == "reference"
        reason = f"{settings.BACKEND} asks for it" if forced else f"there is no GPU: {driver.why_absent()}"
        _show("back end", f"NumPy reference, because {reason}")
        backend.skip_warning()
    else:
        driver.require()
        _show("back end", f"CUDA, on {explain(gemm, a, b).gpu}")
    _show("problem", f"{size} x {size} x {size}, float16, numpy arrays")
    is_right = _check(a, b, gemm(a, b))
    (_report_reference if on_host else _report_gpu)(shape, a, b)
    return 0 if is_right else 1
