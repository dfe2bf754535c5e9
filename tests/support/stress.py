"""Random ops, shapes, layouts and libraries from several threads and streams, each checked against float64.

A round has every thread run every case in every library, in an order of its own, and in one of several styles:
plain, on arrays that are dropped at once, with stream=, across libraries, as a gradient, or captured in a graph. The
first round has every style and fills the caches and pools, so memory may not grow after it.
"""

import argparse
import collections
import ctypes
import faulthandler
import gc
import importlib.util
import itertools
import mmap
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cutlass_ops.dispatch import backend
from cutlass_ops.runtime import device, memory, pinned_pool
from cutlass_ops.runtime.jit import compile_queue

from .libraries import LIBRARIES
from .stress_cases import random_cases
from .stress_styles import Caller

_ALPHAS = -2, -1, 2, 4
"""They keep results exact, and make those of two threads differ."""
_ALLOWED_GROWTH_MIB = 16
_LONGEST_SILENCE_SECONDS = 120


def _burst(library):
    """How many calls are made before a result is read. On the GPU they overlap."""
    return len(_ALPHAS) if library.on_device else 1


def usable_libraries():
    return [
        library.loaded()
        for name, library in LIBRARIES.items()
        if importlib.util.find_spec(name.removesuffix("-cpu")) and not (library.on_device and backend.uses_reference())
    ]


def used_mebibytes(libraries):
    """The process's resident memory, and what it holds of the GPU's allocators, without what the pools keep."""
    gc.collect()
    on_gpu = sum(library.allocated_bytes() for library in libraries if library.on_device)
    if not backend.uses_reference():
        (gpu := device.current_device()).synchronise()
        with gpu.active():
            on_gpu += memory.pool_bytes(gpu)[1]
    ctypes.CDLL(None).malloc_trim(0)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return (resident - pinned_pool.reserved_bytes()) / 2**20, on_gpu / 2**20


class Worker:
    def __init__(self, seed, cases, libraries):
        self._random, self._calls = random.Random(seed), list(itertools.product(cases, libraries))
        self._caller, self.thread = Caller(seed, libraries), ThreadPoolExecutor(1)
        self.made = collections.Counter()

    def run_round(self, progress, every_style):
        """Returns what was wrong."""
        wrong = []
        self._random.shuffle(self._calls)
        for (case, placed), library in self._calls:
            styles = self._caller.styles_for(case, library)
            for style in styles if every_style else [self._random.choice(styles)]:
                alphas, name = self._random.sample(_ALPHAS, _burst(library)), style.__name__
                with self._caller.on_some_streams():
                    results = zip(style(case, library, placed, alphas), alphas, strict=True)
                if not all(case.is_right(*pair, is_gradient=name == "gradient") for pair in results):
                    wrong.append(f"{library.name}, {name}: {case.title}")
                self.made[name] += len(alphas)
                progress.set()
        return wrong


def _results(futures, progress):
    while not all(future.done() for future in futures):
        if progress.wait(0.05):
            progress.clear()
            faulthandler.dump_traceback_later(_LONGEST_SILENCE_SECONDS, exit=True, file=sys.__stderr__)
            time.sleep(0.05)
    faulthandler.cancel_dump_traceback_later()
    return [line for future in futures for line in future.result()]


def stress(cases, least_calls, threads):
    """Returns the faults. A hang ends the process, with every thread's traceback."""
    libraries, progress = usable_libraries(), threading.Event()
    placed = [(case, {library: case.placed(library) for library in libraries}) for case in cases]
    workers = [Worker(seed, placed, libraries) for seed in range(threads)]
    used_mebibytes(libraries)  # it waits for the uploads
    faults, used, made, is_first = [], [], 0, True
    while made < least_calls or len(used) < 2:
        progress.set()
        faults += _results([worker.thread.submit(worker.run_round, progress, not used) for worker in workers], progress)
        made = (by_style := sum((worker.made for worker in workers), collections.Counter())).total()
        had_stand_ins, is_first = is_first and compile_queue.is_active(), False
        if had_stand_ins:  # the best kernels take memory too, so another round loads them before any is counted
            compile_queue.wait_for_kernels()
            continue
        used.append(used_mebibytes(libraries))
        growth = dict(
            zip(("host", "GPU"), (now - first for now, first in zip(used[-1], used[0], strict=True)), strict=True)
        )
        print(
            f"{made} calls, {len(faults)} wrong; MiB since the first round:",
            *(f"{k} {v:+.1f}" for k, v in growth.items()),
        )
    print(f"{threads} threads; {', '.join(library.name for library in libraries)}; calls by style: {dict(by_style)}")
    return faults + [f"{name} memory grew" for name, size in growth.items() if size > _ALLOWED_GROWTH_MIB]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/stress", description=__doc__)
    for name, default in {"calls": 100_000, "cases": 125, "threads": 8, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    sys.exit("\n".join(stress(random_cases(options.cases, options.seed), options.calls, options.threads)) or 0)
