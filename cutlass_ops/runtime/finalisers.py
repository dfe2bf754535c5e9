"""GPU work that is due when a Python object dies, such as freeing its memory."""

import collections
import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..errors import CudaError
from . import driver, streams
from .device import Device


class _Finaliser(NamedTuple):
    device: Device
    streams_used: Callable[[], Iterable[int]]
    run: Callable[[], None]

    def try_to_run(self) -> bool:
        with contextlib.suppress(CudaError), self.device.active(), streams.outside_any_capture():
            if any(map(streams.would_disturb_capture, self.streams_used())):
                return False
            self.run()
        return True  # also after an error, which leaves nothing to free


_postponed = collections.deque[_Finaliser]()  # an object may die anywhere, so there is no lock


def run_postponed() -> None:
    """Runs the finalisers whose streams are no longer being captured."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_postponed)):
            if not (finaliser := _postponed.popleft()).try_to_run():
                _postponed.append(finaliser)


def _finalise(finaliser: _Finaliser) -> None:
    if not driver.is_started():
        return
    if finaliser.try_to_run():
        run_postponed()
    else:
        _postponed.append(finaliser)


def on_drop(owner: object, device: Device, streams_used: Callable[[], Iterable[int]], run: Callable[[], None]) -> None:
    """Calls `run` with the device active once `owner` has died, at a moment when that disturbs no graph capture."""
    weakref.finalize(owner, _finalise, _Finaliser(device, streams_used, run)).atexit = False
