"""The streams on which other libraries may be using GPU memory of ours."""

from typing import Any

from ..runtime import streams
from .base import NativeFrontend
from .registry import native_frontends_in_use

_MOST_STREAMS = 64


class Readers:
    """The readers of one allocation. It keeps their streams alive, as the driver cannot tell if a handle is valid."""

    def __init__(self, device: int) -> None:
        self._device, self.is_empty = device, True
        self._libraries: list[NativeFrontend] = []
        self._streams: dict[int, Any] = {}

    def _add_current_streams(self) -> None:
        for stream in (library.current_stream(self._device) for library in self._libraries):
            if stream is not None:
                self._streams[streams.on_any_thread(streams.handle_of(stream))] = stream

    def add(self, handle: int = streams.LEGACY) -> None:
        """Notes a stream, and those that are current in torch and CuPy. It needs an active device."""
        self._libraries, self.is_empty = native_frontends_in_use(), False
        self._streams.setdefault(streams.on_any_thread(handle), None)
        self._add_current_streams()
        for oldest in list(self._streams)[:-_MOST_STREAMS]:
            if not any(map(streams.would_disturb_capture, (oldest, streams.LEGACY))):
                streams.order(oldest, streams.LEGACY)
                self._streams.pop(oldest, None)

    def handles(self) -> set[int]:
        """All that were noted, those that are current now, and the legacy stream."""
        self._add_current_streams()
        return {streams.LEGACY, *self._streams.copy()}

    def precede(self, stream: int) -> None:
        """Makes a stream wait, on the GPU, for what they hold. Work that is being captured has not started."""
        for handle in self.handles() - {stream}:
            if not streams.would_disturb_capture(handle):
                streams.order(handle, stream)
