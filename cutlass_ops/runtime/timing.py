"""GPU time, from events and graphs. Needs an active device."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .driver import call, cu


class Event:
    def __init__(self) -> None:
        self.handle = call("cuEventCreate", 0)
        weakref.finalize(self, cu.cuEventDestroy, self.handle).atexit = False

    def record(self, stream: int) -> None:
        call("cuEventRecord", self.handle, stream)

    @property
    def is_complete(self) -> bool:
        return not cu.cuEventQuery(self.handle)[0]


class Stopwatch:
    """Times the work that is put on a stream between its creation and `stop`."""

    def __init__(self, stream: int) -> None:
        self._stream, self._start, self._end = stream, Event(), Event()
        self._start.record(stream)

    def stop(self) -> None:
        self._end.record(self._stream)

    @property
    def has_ended(self) -> bool:
        return self._end.is_complete

    def seconds(self) -> float:
        """Waits for the work."""
        call("cuEventSynchronize", self._end.handle)
        return call("cuEventElapsedTime", self._start.handle, self._end.handle) / 1e3


@contextlib.contextmanager
def captured(work: Callable[[], None], stream: int) -> Iterator[Any]:
    """A graph of what `work` puts on the stream. Replaying it costs the host next to nothing."""
    call("cuStreamBeginCapture", stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        work()
    finally:
        graph = call("cuStreamEndCapture", stream)
    try:
        executable = call("cuGraphInstantiate", graph, 0)
    finally:
        call("cuGraphDestroy", graph)
    try:
        call("cuGraphUpload", executable, stream)
        yield executable
    finally:
        call("cuGraphExecDestroy", executable)


def replay_in_turn(graphs: Sequence[Any], stream: int) -> list[float]:
    """Seconds that each graph takes. All are queued before any is waited for, so the GPU never idles."""
    call("cuGraphLaunch", graphs[-1], stream)  # untimed: gives the host its head start
    watches = []
    for graph in graphs:
        watches.append(Stopwatch(stream))
        call("cuGraphLaunch", graph, stream)
        watches[-1].stop()
    return [watch.seconds() for watch in watches]
