"""Compiles many kernels at once, in processes: NVRTC hardly scales over threads.

Workers are plain subprocesses. multiprocessing would either fork a process that has started CUDA,
or run the user's script again.
"""

import contextlib
import ctypes
import functools
import os
import pickle
import select
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from typing import Any

from ...errors import CudaError
from ..threads import ThreadPool
from . import toolchain
from .compiler import Compiled, KernelSource, compile_source
from .temporary import at_process_end, remove_abandoned

_MOST_WORKERS = 16
_NICENESS = 10
_IDLE_SECONDS = 15
"""How long an idle worker lingers, since its precompiled header makes the next batch much faster."""

_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


def serve(nvrtc_path: str) -> None:
    """A compile worker's main loop. It ends when idle, or when its parent is gone."""
    os.nice(_NICENESS)  # the job's own threads come first
    ctypes.CDLL(nvrtc_path)  # so that one from outside the wheels is found again
    if str(toolchain.compiler().path) != nvrtc_path:  # the cache key names the parent's compiler
        return
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    with contextlib.suppress(EOFError, BrokenPipeError):
        while select.select([requests], [], [], _IDLE_SECONDS)[0]:
            source = pickle.load(requests)
            pickle.dump(compile_source(source), replies)
            replies.flush()


class _Worker:
    def __init__(self) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, str(toolchain.compiler().path), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def compile(self, source: KernelSource) -> Compiled:
        pickle.dump(source, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        remove_abandoned()  # a killed worker cannot remove its own precompiled headers


_threads = ThreadPool(min(len(os.sched_getaffinity(0)), _MOST_WORKERS), "compile")
_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


def _stop_idle_workers() -> None:
    while _idle:
        _idle.pop().stop()


@functools.cache
def _stop_workers_at_end_of(pid: int) -> None:
    at_process_end(_stop_idle_workers)


def _take_worker() -> _Worker:
    with contextlib.suppress(IndexError):
        while not (worker := _idle.pop()).is_alive():
            worker.stop()
        return worker
    return _Worker()


def compile_in_parallel(sources: Sequence[KernelSource]) -> Iterator[tuple[KernelSource, Compiled]]:
    """Compile sources in worker processes, and yield each with its result as they finish."""
    if getattr(sys, "frozen", False) or not sys.executable:  # there is no interpreter to start
        yield from ((source, compile_source(source)) for source in sources)
        return
    busy: set[_Worker] = set()
    _stop_workers_at_end_of(os.getpid())

    def attempt(source: KernelSource) -> Compiled | None:
        worker = None
        try:
            busy.add(worker := _take_worker())
            compiled = worker.compile(source)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError, CudaError):
            return None
        busy.discard(worker)
        _idle.append(worker)
        return compiled

    futures: dict[Future[Compiled | None], KernelSource] = {}
    try:
        futures.update((_threads.submit(attempt, source), source) for source in sources)
        for future in as_completed(futures):
            # Whatever stopped a worker, this process either succeeds or raises the real error.
            yield futures[future], future.result() or compile_source(futures[future])
    finally:
        running = [future for future in futures if not future.cancel()]
        for worker in list(busy):
            worker.stop()
        wait(running)
