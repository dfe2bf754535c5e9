"""A compiler for the fake driver, which the tests hold back."""

import collections
import threading

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import stand_ins
from cutlass_ops.runtime import launch
from cutlass_ops.runtime.jit import compile_queue, kernel_cache, workers
from cutlass_ops.runtime.jit.compile_queue import Priority
from cutlass_ops.runtime.jit.compiler import Compiled

from .fake_driver import fake_cubin


class HeldCompiler:
    """Compiles at once, except what is only wanted in the background."""

    def __init__(self):
        self.cache, self.awaited, self.failing, self._is_open = {}, [], False, threading.Event()

    def compile(self, source, may_precompile):
        task = compile_queue._queues[0]._pending[source]
        while task.priority is Priority.BACKGROUND and not self._is_open.wait(0.002):
            pass
        if self.failing:
            raise co.CudaError("the compiler is broken")
        self.cache[source] = fake_cubin(source)
        return Compiled(self.cache[source], "")

    def release(self):
        self._is_open.set()
        assert co.wait_for_kernels(60)


def on_an_empty_cache(monkeypatch, tmp_path):
    """The body of a fixture."""
    held, submit = HeldCompiler(), compile_queue.submit

    def noted(sources, priority):
        held.awaited += [sources] * bool(sources and priority is Priority.AWAITED)
        return submit(sources, priority)

    monkeypatch.delenv(settings.COMPILE)
    monkeypatch.setenv(settings.CACHE_DIR, str(tmp_path))
    monkeypatch.setattr(kernel_cache, "stored", held.cache.get)
    monkeypatch.setattr(workers.Worker, "compile", staticmethod(held.compile))
    monkeypatch.setattr(compile_queue, "submit", noted)
    monkeypatch.setattr(compile_queue, "_most_workers", lambda: 256)
    monkeypatch.setattr(compile_queue, "_queues", [])
    monkeypatch.setattr(launch, "_functions", {})
    monkeypatch.setattr(stand_ins, "_ready_tiles", collections.defaultdict(set))
    monkeypatch.setattr(stand_ins, "_warned", threading.Lock())
    yield held
    held.release()
