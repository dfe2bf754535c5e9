"""Times a function's GPU work."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..dispatch import backend
from ..frontends.registry import native_frontends_in_use
from ..kernels.standalone.delay import delay
from ..runtime import device as devices
from ..runtime import memory, streams
from ..runtime.jit import compile_queue
from ..runtime.launch import Launcher
from ..runtime.timing import Stopwatch

_SECONDS = 0.2
_FEWEST_RUNS, _MOST_RUNS = 5, 200
_HEAD_START_SECONDS = 200e-6


@dataclass(frozen=True)
class Timing:
    """Milliseconds."""

    median: float
    p20: float
    p80: float


def _wall_seconds(fn: Callable[[], object]) -> float:
    start = time.perf_counter()
    fn()
    return time.perf_counter() - start


def _current_stream(device: devices.Device) -> int:
    """The side stream of torch or CuPy if either is on one, and otherwise the default stream."""
    frontends = (frontend for frontend in native_frontends_in_use() if frontend.current_device() == device.ordinal)
    return max((streams.canonical(f.stream_getter(device.ordinal)()) for f in frontends), default=streams.LEGACY)


@contextlib.contextmanager
def _gpu_timer() -> Iterator[Callable[[Callable[[], object]], float]]:
    device = devices.current_device()
    stream, l2_bytes = _current_stream(device), device.gpu.l2_bytes
    with device.active():
        if streams.would_disturb_capture(stream):
            raise streams.capture_refusal("bench")
        head_start = Launcher([delay(_HEAD_START_SECONDS, device.gpu)], device)
        with memory.temporary(device, 2 * l2_bytes, stream) as filler:

            def gpu_seconds(fn: Callable[[], object]) -> float:
                memory.fill(filler, 0, 2 * l2_bytes, stream)
                head_start.launch((), (), stream)
                watch = Stopwatch(stream)
                fn()
                watch.stop()
                return watch.seconds()

            yield gpu_seconds


def bench(fn: Callable[[], object]) -> Timing:
    """The GPU time of one `fn()` on the current stream, with a cold L2. Without a GPU, its wall time.

    `fn` may use any library. It is called once or twice untimed, to compile and tune, and then 5 to 200 times.
    """
    if not callable(fn):
        raise TypeError(f"fn is of type {type(fn).__name__}; pass a function, such as lambda: gemm(a, b)")
    fn()
    if compile_queue.is_active():
        compile_queue.wait_for_kernels()
        fn()  # which loads the kernels that have arrived
    with contextlib.nullcontext(_wall_seconds) if backend.uses_reference() else _gpu_timer() as timer:
        seconds: list[float] = []
        deadline = time.perf_counter() + _SECONDS
        while len(seconds) < _FEWEST_RUNS or (len(seconds) < _MOST_RUNS and time.perf_counter() < deadline):
            seconds.append(timer(fn))
    return Timing(*(1e3 * np.percentile(seconds, (50, 20, 80))).tolist())
