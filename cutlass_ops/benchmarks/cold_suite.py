"""The `cold` suite: first jobs in new processes with an empty cache, beside torch. cold_jobs.py has the jobs."""

import os
import tempfile
from collections.abc import Iterator

from .measurements import OURS, Measurement
from .new_process import rows_printed_by
from .workload import WorkloadInputs

_WARM = """
import contextlib, json, sys, time
from cutlass_ops.cli.main import main
start = time.perf_counter()
with contextlib.redirect_stdout(sys.stderr):
    status = main(["cache", "warm", "--dtype", "bfloat16"])
print(json.dumps(time.perf_counter() - start))
sys.exit(status)
"""


def _job(name: str, cache: str, state: str, with_peer: bool = True) -> Iterator[Measurement]:
    def rows(package: str) -> list[list]:
        return rows_printed_by("-m", f"{__package__}.cold_jobs", name, package, cache=cache)

    peer = {(title, unit): figure for title, unit, figure, _ in rows("torch")} if with_peer else {}
    for title, unit, figure, is_right in rows(OURS):
        figures = {OURS: figure} | ({"torch": peer[title, unit]} if (title, unit) in peer else {})
        yield Measurement(f"{title}, {state}", unit, figures, is_right, note=f"{len(os.sched_getaffinity(0))} cores")


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for name in ("float32", "resnet", "lengths"):
        with tempfile.TemporaryDirectory() as cache:
            yield from _job(name, cache, "empty cache")
    with tempfile.TemporaryDirectory() as cache:
        (seconds,) = rows_printed_by("-c", _WARM, cache=cache)
        yield Measurement("cache warm --dtype bfloat16", "s", {OURS: seconds}, None)
        yield from _job("resnet", cache, "after cache warm", with_peer=False)
        list(_job("new sizes", cache, "", with_peer=False))  # which compiles their kernels
        yield from _job("new sizes", cache, "full cache")
