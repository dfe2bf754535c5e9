"""The `startup` suite: the time of the import, of each best kernel's compile and of tuning, in new processes."""

import json
import tempfile
from collections.abc import Iterator

from .measurements import OURS, Measurement
from .new_process import rows_printed_by
from .workload import WorkloadInputs

CALLS = {
    "first call": ("float16", 512, 512, 512),
    "then a small one": ("float16", 8, 2048, 512),
    "then a large one": ("float16", 4096, 4096, 512),
    "then a float32 one": ("float32", 1024, 1024, 1024),
}
"""The dtype, m, n and k of each product that a new process calls, in order."""
TUNED = ((3000, 3072, 1024, "row"), (8192, 8192, 8192, "column"), (16, 512, 500000, "row"))
"""The m, n, k and layout of B of each product that a new process tunes, in order."""

# These are scripts, since a module of this package could not run before the package's own import.
_PREAMBLE = """
import json, sys, time
cases = json.loads(sys.argv[1])
def timed(title, work):
    start = time.perf_counter()
    work()
    print(json.dumps([title, time.perf_counter() - start]))
"""
_IMPORT = """
timed("import", lambda: __import__("cutlass_ops"))
"""
_FIRST_CALLS = """
import numpy as np, cutlass_ops as co
for title, (dtype, m, n, k) in cases.items():
    a, b = np.ones((m, k), dtype), np.ones((k, n), dtype)
    timed(title, lambda: co.gemm(a, b))
"""
_TUNING = """
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.benchmarks.shape_tuning import tune_shape
from cutlass_ops.runtime.device import current_device
for m, n, k, layout in cases:
    current_device()  # starting CUDA is not part of tuning
    shape = Shape(m, n, k, b_layout=layout)
    timed(f"tuning {shape}", lambda: tune_shape(shape, "bfloat16", again=True))
"""


def _in_new_process(script: str, cases: object, cache: str, suffix: str = "") -> Iterator[Measurement]:
    for title, seconds in rows_printed_by(
        "-c", _PREAMBLE + script, json.dumps(cases), cache=cache, compile_mode="wait"
    ):
        yield Measurement(title + suffix, "s", {OURS: seconds}, None)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as cache:
        yield from _in_new_process(_IMPORT, None, cache)
        for script, cases in ((_FIRST_CALLS, CALLS), (_TUNING, TUNED)):
            for state in ("empty", "warm"):
                yield from _in_new_process(script, cases, cache, f", {state} kernel cache")
