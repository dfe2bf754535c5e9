"""Times what a user waits for: the import, first calls, and tuning, each in a new process. Needs a GPU."""

import os
import subprocess
import sys
import tempfile

PREAMBLE = """
import time
def timed(label, work):
    start = time.perf_counter()
    work()
    print(f"{time.perf_counter() - start:6.2f} s  {label}", flush=True)
"""
IMPORT = """timed("import", lambda: __import__("cutlass_ops"))"""
CALLS = """
import numpy as np, cutlass_ops as co
calls = (("first call", 512, 512, 512), ("a small one", 8, 2048, 512), ("a large one", 4096, 4096, 512))
for label, m, n, k in calls:
    a, b = np.ones((m, k), "f2"), np.ones((k, n), "f2")
    timed(f"{label}, CACHE cache", lambda: co.gemm(a, b))
a = np.ones((1024, 1024), "f4")
timed("then a float32 one, CACHE cache", lambda: co.gemm(a, a))
"""
TUNING = """
from cutlass_ops.planning import plan
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.runtime.device import current_device
device = current_device()
for shape in (Shape(3000, 3072, 1024), Shape(8192, 8192, 8192, b_layout="column"), Shape(16, 512, 500000)):
    timed(f"tuning {shape}, CACHE kernel cache", lambda: plan.tune(shape.lowered("bfloat16").problem, device, None))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        runs = [IMPORT] + [script.replace("CACHE", state) for script in (CALLS, TUNING) for state in ("empty", "warm")]
        for script in runs:
            environment = {**os.environ, "CUTLASS_OPS_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", PREAMBLE + script], env=environment, check=True)


if __name__ == "__main__":
    main()
