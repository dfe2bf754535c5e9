"""A pool of threads that can be used at any time in a process's life."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class ThreadPool:
    """A forked child gets threads of its own. Once the main thread has ended, tasks run in the caller's."""

    def __init__(self, size: int, name: str) -> None:
        self._executor = functools.cache(lambda pid: ThreadPoolExecutor(size, f"cutlass_ops-{name}"))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future, unclaimed = Future[Any](), threading.Lock()

        def run() -> None:
            # An executor that fails to start a thread has queued the task all the same.
            if unclaimed.acquire(blocking=False) and future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments))
                except BaseException as error:
                    future.set_exception(error)

        with contextlib.suppress(RuntimeError):
            self._executor(os.getpid()).submit(run)
            return future
        run()
        return future
