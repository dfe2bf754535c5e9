"""Tables of the kernels and the transfers that a block of code runs."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from .. import settings
from ..dispatch import backend, execution
from ..kernels.standalone.delay import delay
from ..problems.gpu import Gpu
from ..runtime import transfer_log
from ..runtime.device import Device
from ..runtime.launch import Launch, Launcher
from ..runtime.timing import Stopwatch

SLOW_SHARE = 0.4
_HEAD_START_SECONDS = 100e-6
_MOST_PENDING = 1024


@dataclass
class KernelRow:
    kernel: str
    calls: int = 0
    seconds: float = 0
    flops: int = 0
    bytes_moved: int = 0
    least_seconds: float = 0
    """At the GPU's peak arithmetic or its peak bandwidth, whichever takes longer."""

    @property
    def milliseconds(self) -> float:
        return self.seconds * 1e3

    @property
    def tflops(self) -> float:
        return self.flops / self.seconds / 1e12

    @property
    def gbps(self) -> float:
        return self.bytes_moved / self.seconds / 1e9

    @property
    def share(self) -> float:
        """Of the GPU's limit, from 0 to 1."""
        return self.least_seconds / self.seconds


@dataclass
class TransferRow:
    direction: str
    """"upload" or "download"."""
    line: str
    """The file and the line of the user's that caused it."""
    calls: int = 0
    bytes_moved: int = 0


class Report:
    """Print it for tables, or read `rows` and `transfers`."""

    def __init__(self) -> None:
        self._rows: dict[str, KernelRow] = {}
        self._transfers: dict[tuple[str, str], TransferRow] = {}
        self._pending: list[tuple[Launch, Device, Stopwatch]] = []

    def add(self, launch: Launch, gpu: Gpu, seconds: float) -> None:
        row = self._rows.setdefault(launch.kernel.name, KernelRow(launch.kernel.name))
        row.calls += 1
        row.seconds += seconds
        row.flops += launch.flops
        row.bytes_moved += launch.bytes_moved
        row.least_seconds += max(launch.flops / launch.peak_flops, launch.bytes_moved / gpu.bytes_per_second)

    @contextlib.contextmanager
    def _observe(self, launch: Launch, device: Device, stream: int) -> Iterator[None]:
        if len(self._pending) >= _MOST_PENDING:
            self._collect()
        Launcher([_head_start(device.gpu)], device).launch((), (), stream)
        watch = Stopwatch(stream)
        yield
        watch.stop()
        self._pending.append((launch, device, watch))

    def _note_transfer(self, direction: str, size: int) -> None:
        line = next((f"{own.f_code.co_filename}:{own.f_lineno}" for _, own in backend.frames_of_the_user()), "")
        row = self._transfers.setdefault((direction, line), TransferRow(direction, line))
        row.calls += 1
        row.bytes_moved += size

    @property
    def transfers(self) -> list[TransferRow]:
        """One for each line and direction, the most bytes first."""
        return sorted(self._transfers.values(), key=lambda row: -row.bytes_moved)

    def _collect(self) -> None:
        pending, self._pending = self._pending, []
        for launch, device, watch in pending:
            with device.active():
                self.add(launch, device.gpu, watch.seconds())

    @property
    def rows(self) -> list[KernelRow]:
        """One per kernel, the most time first. Waits for the GPU."""
        self._collect()
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def __str__(self) -> str:
        """If standard output is a terminal, kernels under 40% of the GPU's limit are red."""
        from .tables import table_as_text  # slow to import

        rows = self.rows
        cells = [
            (r.kernel, str(r.calls), f"{r.milliseconds:.4f}", f"{r.tflops:.1f}", f"{r.gbps:.0f}", f"{r.share:.0%}")
            for r in rows
        ]
        slow = {index for index, row in enumerate(rows) if row.share < SLOW_SHARE}
        text = table_as_text(("kernel", "calls", "time, ms", "TFLOP/s", "GB/s", "of limit"), cells, slow)
        if transfers := [(f"{r.direction} at {r.line}", str(r.calls), f"{r.bytes_moved:,}") for r in self.transfers]:
            text += "\n\n" + table_as_text(("transfer", "calls", "bytes"), transfers, set())
        return text


@functools.cache
def _head_start(gpu: Gpu) -> Launch:
    return delay(_HEAD_START_SECONDS, gpu)


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Time every kernel that this library launches inside the block, in any thread, and list its transfers.

    Each kernel runs alone, after a pause, so the block as a whole is slower than without it.
    Launches that go into a CUDA graph are left out.
    """
    report = Report()
    execution.observers.append(report._observe)
    transfer_log.observers.append(report._note_transfer)
    settings.expire_decisions()
    try:
        yield report
    finally:
        execution.observers.remove(report._observe)
        transfer_log.observers.remove(report._note_transfer)
        report._collect()
