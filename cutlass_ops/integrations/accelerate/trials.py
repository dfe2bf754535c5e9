"""Finds out whether a kind of call is quicker here, by timing the program's own calls. It never waits for the GPU."""

import collections
from collections.abc import Callable
from typing import Any

from ...runtime.device import Device
from ...runtime.jit.compile_queue import Compiles
from ...runtime.timing import Stopwatch

COMPILING, TIMING = "our kernel was being compiled", "it was being timed against ours"
SAMPLES = 3
"""Of each kernel. The quickest counts, since a first call may load, plan or tune."""
FEWEST_BYTES = 2 << 20
"""In its arrays. A smaller call is over before the host has made the next."""
_LEAST_GAIN, _LEAST_MICROSECONDS = 0.03, 4


class Trial:
    """Serves calls of about the same sizes, whose times are therefore kept for each byte of their arrays."""

    def __init__(self) -> None:
        self.is_over = False
        self.reason: str | None = TIMING
        """Why the library's kernel runs, or None if ours does."""
        self.microseconds_saved = 0.0
        self.compiles: Compiles = []
        self._started = [0, 0]
        self._times: tuple[list[float], list[float]] = [], []
        self._running = collections.deque[tuple[bool, int, Device, Stopwatch]]()

    def end(self, reason: str | None) -> None:
        self.is_over, self.reason = True, reason

    def is_compiling(self) -> bool:
        if self.compiles and all(own.done() for own in self.compiles):
            if failure := next(filter(None, (own.exception() for own in self.compiles)), None):
                self.end(f"our kernel did not compile: {str(failure).splitlines()[0]}")
            self.compiles = []
        return bool(self.compiles)

    def whose_turn(self) -> bool | None:
        """True for ours, False for the library's, and None once both have had their turns."""
        theirs, ours = self._started
        return None if min(theirs, ours) >= SAMPLES else ours <= theirs

    def timed(self, is_ours: bool, size: int, device: Device, stream: int, run: Callable[[], Any]) -> Any:
        with device.active():
            watch = Stopwatch(stream)
        result = run()
        with device.active():
            watch.stop()
        self._running.append((is_ours, size, device, watch))
        self._started[is_ours] += 1
        return result

    def collect(self, size: int) -> None:
        """Reads the timings that the GPU has finished, and ends the trial if those are all."""
        while self._running and self._running[0][3].has_ended:
            is_ours, own_size, device, watch = self._running.popleft()
            with device.active():
                self._times[is_ours].append(1e6 * watch.seconds() / own_size)
        if min(map(len, self._times)) >= SAMPLES:
            theirs, ours = (size * min(own) for own in self._times)
            self.microseconds_saved = theirs - ours
            is_quicker = theirs - ours > max(_LEAST_MICROSECONDS, _LEAST_GAIN * theirs)
            self.end(None if is_quicker else f"the library took {theirs:.0f} us, and we took {ours:.0f}")
