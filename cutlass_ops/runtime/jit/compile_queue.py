"""Compiles the kernels that the cache lacks, side by side, and first those that a call is waiting for."""

import concurrent.futures
import contextlib
import enum
import functools
import math
import numbers
import os
import queue
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..progress import Report, progress_bar
from . import kernel_cache
from .claims import claimed
from .compiler import KernelSource
from .temporary import at_process_end
from .workers import Worker

_MOST_WORKERS = 16
_IDLE_SECONDS = 15
"""How long an idle worker lingers, since its start and its precompiled header take longer than a kernel."""
_QUIET_SECONDS, _POLL_SECONDS = 2, 0.1

Compiles = Sequence[Future[bytes]]
"""Each gives a cubin, which is then in the cache too."""


class Priority(enum.IntEnum):
    AWAITED = enum.auto()
    EXPECTED = enum.auto()
    """A call will probably wait for it soon."""
    BACKGROUND = enum.auto()


@dataclass(eq=False)
class _Task:
    source: KernelSource
    priority: Priority
    future: Future[bytes] = field(default_factory=Future)

    def run(self, worker: Worker, may_precompile: bool) -> bytes:
        source, folder = self.source, kernel_cache.folder
        name = f"{folder.path}/{kernel_cache.entry_name(source)}"
        stored = functools.partial(kernel_cache.stored, source)
        with claimed(name, stored) if folder.is_shared else contextlib.nullcontext():
            if not (cubin := stored()):
                cubin = worker.compile(source, may_precompile).cubin
                folder.write(*kernel_cache.entry(source, cubin))
        return cubin


@dataclass(eq=False)
class _Slot:
    """A worker, and the way to the thread that talks to it."""

    worker: Worker = field(default_factory=Worker)
    inbox: queue.SimpleQueue[_Task] = field(default_factory=queue.SimpleQueue)
    task: _Task | None = None


@functools.cache
def _most_workers() -> int:
    try:
        import loky  # slow to import. Unlike os, it knows a container's quota
    except RuntimeError:  # the main thread has ended
        return 1
    return min(loky.cpu_count(), _MOST_WORKERS)


class _Queue:
    """Its threads are daemons, so a script ends at once, whatever is pending."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.slots: list[_Slot] = []
        self._pending: dict[KernelSource, _Task] = {}
        self._failed: dict[KernelSource, _Task] = {}
        self._is_closed = False
        at_process_end(self._close)

    def submit(self, sources: Iterable[KernelSource], priority: Priority) -> Compiles:
        with self._lock:
            tasks = [self._task(source, priority) for source in sources]
            self._start_tasks()
            has_threads = self.slots and not sys.is_finalizing()
            stranded = [] if has_threads else [task for task in tasks if not task.future.done()]
        for task in stranded:  # no thread can start while the interpreter shuts down
            slot = _Slot()
            try:
                self._finish(task, slot)
            finally:
                slot.worker.stop()
        return [task.future for task in tasks]

    def all_pending(self, hurry: bool) -> Compiles:
        with self._lock:
            return self.submit(list(self._pending), Priority.AWAITED if hurry else Priority.BACKGROUND)

    def _task(self, source: KernelSource, priority: Priority) -> _Task:
        if priority is not Priority.AWAITED and source in self._failed and source not in self._pending:
            return self._failed[source]
        task = self._pending.setdefault(source, _Task(source, priority))
        task.priority = min(task.priority, priority)
        return task

    def _start_tasks(self) -> None:
        """Tasks that nobody awaits leave a worker for an urgent kernel, and background ones leave half to the job."""
        running = [slot.task for slot in self.slots if slot.task]
        for task in sorted(self._pending.values(), key=lambda task: task.priority):
            if task in running:
                continue
            if not self._has_room(task.priority, running) or not (slot := self._free_slot()):
                return
            running.append(task)
            slot.task = task
            slot.inbox.put(task)

    def _has_room(self, priority: Priority, running: Sequence[_Task]) -> bool:
        workers = _most_workers()
        if len(running) >= workers or priority is Priority.AWAITED:
            return len(running) < workers
        unawaited = sum(own.priority is not Priority.AWAITED for own in running)
        most = workers - 1 if priority is Priority.EXPECTED else workers // 2
        return not self._is_closed and unawaited < max(1, most)

    def _free_slot(self) -> _Slot | None:
        if idle := [slot for slot in self.slots if not slot.task]:
            return max(idle, key=lambda slot: slot.worker.has_precompiled_header)
        slot = _Slot()
        try:
            threading.Thread(target=self._serve, args=[slot], name="cutlass_ops-compile", daemon=True).start()
        except RuntimeError:
            return None
        self.slots.append(slot)
        return slot

    def _serve(self, slot: _Slot) -> None:
        while True:
            try:
                self._finish(slot.inbox.get(timeout=_IDLE_SECONDS), slot)
            except queue.Empty:
                with self._lock:
                    if not slot.task:
                        slot.worker.stop()
                        self.slots.remove(slot)
                        return

    def _finish(self, task: _Task, slot: _Slot) -> None:
        may_precompile = task.priority is not Priority.AWAITED or len(self._pending) > _most_workers()
        try:
            cubin, failure = task.run(slot.worker, may_precompile), None
        except Exception as error:
            cubin, failure = b"", error
        with self._lock:
            slot.task = None
            if self._pending.pop(task.source, None):
                if failure:
                    self._failed[task.source] = task
                    task.future.set_exception(failure)
                else:
                    self._failed.pop(task.source, None)
                    task.future.set_result(cubin)
            self._start_tasks()

    def _close(self) -> None:
        """A busy worker is left to store its kernel, after which it finds its parent gone."""
        with self._lock:
            self._is_closed = True
            for slot in self.slots:
                if not slot.task:
                    slot.worker.stop()


_queues: list[_Queue] = []
"""Holds this process's queue, once it has needed one."""


def _forget_parent_s_queue() -> None:
    while _queues:
        for slot in _queues.pop().slots:
            slot.worker.disconnect()  # or the worker would outlive the parent


os.register_at_fork(after_in_child=_forget_parent_s_queue)


def is_active() -> bool:
    """Whether a kernel is being compiled, or was a moment ago. If so, the cache is likely to lack others too."""
    return bool(_queues and _queues[0].slots)


def missing(sources: Iterable[KernelSource]) -> list[KernelSource]:
    return [source for source in dict.fromkeys(sources) if kernel_cache.stored(source) is None]


def submit(sources: Sequence[KernelSource], priority: Priority) -> Compiles:
    """Starts to compile `missing` sources. One that failed is tried again only if it is awaited."""
    if sources and not _queues:
        _queues.append(_Queue())
    return _queues[0].submit(sources, priority) if sources else []


def has_succeeded(compiles: Compiles) -> bool:
    return all(own.done() and not own.exception() for own in compiles)


def wait(compiles: Compiles, instead: Compiles = (), deadline: float = math.inf, report: Report | None = None) -> bool:
    """Waits until some compiles have ended, or until any that would do `instead` have all succeeded.

    Returns False if the time ran out. A long wait shows its progress, unless it tells `report` of that.
    """
    with contextlib.nullcontext(report) if report else progress_bar("cutlass_ops", _QUIET_SECONDS) as show:
        while (left := [own for own in compiles if not own.done()]) and not (instead and has_succeeded(instead)):
            if (pause := min(_POLL_SECONDS, deadline - time.monotonic())) <= 0:
                return False
            show("compiling kernels", len(compiles) - len(left), len(compiles))
            concurrent.futures.wait(left, pause)
    return True


def cubins(sources: Iterable[KernelSource], report: Report | None = None) -> dict[KernelSource, bytes]:
    """The cubins of some sources, from the cache or else compiled. Raises CudaError if one does not compile."""
    found = {source: kernel_cache.stored(source) or b"" for source in dict.fromkeys(sources)}
    if lacking := [source for source, cubin in found.items() if not cubin]:
        wait(compiles := submit(lacking, Priority.AWAITED), report=report)
        found.update(zip(lacking, (own.result() for own in compiles), strict=True))
    return found


def wait_for_kernels(timeout: float | None = None) -> bool:
    """Blocks until no kernel is being compiled in the background. Returns False if `timeout` seconds ran out first.

    Each call that ran on a stand-in then runs on its best kernel. Call it before you time anything.
    """
    if timeout is not None and not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout is {timeout!r}; pass a number of seconds, or None")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout is {timeout}, and must be at least 0")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while compiles := _queues[0].all_pending(hurry=timeout != 0) if _queues else []:
        if not wait(compiles, deadline=deadline):
            return False
    return True
