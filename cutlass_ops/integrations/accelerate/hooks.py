"""A hook on one operator of a library. For each call it runs either our kernel or the library's own."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...dispatch import stand_ins
from ...errors import NoDeviceError
from ...frontends.base import DeviceBuffer
from ...frontends.registry import frontend_of
from ...problems import dtypes
from ...runtime import device as devices
from ...runtime import streams
from ...runtime.timing import Event
from . import trials
from .report import Report
from .trials import Trial

HOST_MICROSECONDS = 60
"""What a hook adds to a call. That costs nothing while the GPU is still busy with earlier work."""
CALLS_PER_REVIEW, _CALLS_PER_LOOK = 128, 7  # an odd number, which does not keep step with a model's layers
_REPEATS, _SHORTEST_REVIEW_SECONDS = 8, 0.05
"""An operator that is seldom called is reviewed sooner: once its kinds of call have come so often, over so long."""
_NEGLIGIBLE_SHARE = 0.002
_MOST_ROUTES, _SIZES_PER_OCTAVE = 1 << 12, 4
ARRAY = object()
"""Starts the tuple that stands for an array in a key. Its shape and its strides follow, and then any other facts."""


class Declined(Exception):
    """Says why a call is left to its library."""


@dataclass
class Tally:
    """What one operator's hook has cost and saved since its last review."""

    calls: int = 0
    microseconds_saved: float = 0
    were_idle: list[bool] = field(default_factory=list)
    """For each call that was looked at, whether the GPU ran out of work during it."""
    is_settled: bool = True
    kinds: set[Trial] = field(default_factory=set)
    started: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def is_due(self) -> bool:
        has_repeated = self.calls >= _REPEATS * len(self.kinds)
        return self.calls >= CALLS_PER_REVIEW or (has_repeated and self.seconds > _SHORTEST_REVIEW_SECONDS)

    @property
    def has_lost(self) -> bool:
        idle_share = sum(self.were_idle) / max(1, len(self.were_idle))
        loss = self.calls * idle_share * HOST_MICROSECONDS - self.microseconds_saved
        return self.is_settled and loss > 1e6 * _NEGLIGIBLE_SHARE * self.seconds


@dataclass(eq=False)
class Block:
    """One use of `accelerate`. A decorator keeps it from call to call."""

    always: bool
    report: Report = field(default_factory=Report)
    tallies: dict[str, Tally] = field(default_factory=dict)


blocks: list[Block] = []
"""Those that are open, in any thread."""
lock = threading.RLock()


@dataclass
class _Route:
    """What is known of the calls with one key."""

    text: str
    trial: Trial
    run: Any = None
    refusal: str | None = None
    size: int = 0
    """The bytes in its arrays and its results, once it has run."""


class Hook:
    """A subclass names the library's operator, and says how we compute it."""

    array_type: type

    def __init__(self, name: str) -> None:
        self.name, self.is_on, self._calls = name, False, 0
        self._routes: dict[Hashable, _Route] = {}
        self._trials: dict[Hashable, Trial] = {}

    def put_on(self) -> None:
        raise NotImplementedError

    def take_off(self) -> None:
        raise NotImplementedError

    def prepared(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        """Our function of the same arguments, for calls with the key of this one. Raises Declined if we have none."""
        raise NotImplementedError

    def update(self) -> None:
        """Puts the hook on while any open block wants it."""
        with lock:
            is_wanted = any(self.name not in block.report.unhooked for block in blocks)
            if is_wanted != self.is_on:
                (self.put_on if is_wanted else self.take_off)()
                self.is_on = is_wanted

    def _arrays(self, values: Any) -> Iterator[Any]:
        return (own for own in (values if isinstance(values, tuple) else [values]) if isinstance(own, self.array_type))

    def _new_route(self, key: tuple[Any, ...], arguments: tuple[Any, ...], keywords: Any) -> _Route:
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        shown = [_text(own) if isinstance(own, self.array_type) else str(own) for own in arguments]
        trial = self._trials.setdefault(tuple(map(_rounded, key)), Trial())
        route = _Route(", ".join(shown), trial)
        try:
            route.run = self.prepared(*arguments, **keywords)
        except Declined as error:
            route.refusal = str(error)
        return self._routes.setdefault(key, route)

    def serve(
        self, key: tuple[Any, ...], arguments: tuple[Any, ...], keywords: Any, theirs: Callable[[], Any], always: bool
    ) -> Any:
        """Makes a call. `theirs` makes it on the library's own kernel."""
        route, open_blocks = self._routes.get(key) or self._new_route(key, arguments, keywords), blocks.copy()
        trial, reason, result = route.trial, route.refusal, None
        always = always or any(block.always for block in open_blocks)
        self._calls += 1
        look = self._look(arguments) if not always and self._calls % _CALLS_PER_LOOK == 0 else None
        try:
            if reason is None and always:
                result = _ours(route, route.run, *arguments, **keywords)
            elif reason is None and not trial.is_over:
                result, reason = self._in_trial(route, arguments, keywords, theirs)
            elif reason is None and (reason := trials.COMPILING if trial.is_compiling() else trial.reason) is None:
                result = _ours(route, stand_ins.without_waiting, route.run, *arguments, **keywords)
        except stand_ins.KernelsPending as pending:
            trial.compiles, reason = pending.compiles, trials.COMPILING
        except Declined as error:
            reason = str(error)
        if result is None:
            result = theirs()
        was_idle = None if look is None else _has_caught_up(*look)
        for block in open_blocks:
            block.report.counts[self.name, route.text, reason] += 1
            if not always:
                self._count(block, route, reason, was_idle)
        return result

    def _stream(self, arguments: tuple[Any, ...]) -> tuple[devices.Device, int] | None:
        """That of a call, unless it is being captured."""
        array = next(self._arrays(arguments), None)
        try:
            buffer = frontend_of(array, "an operand").describe(array, "an operand", writable=False)
        except (TypeError, ValueError):
            return None
        assert isinstance(buffer, DeviceBuffer)
        with (device := devices.device(buffer.device)).active():
            return None if streams.would_disturb_capture(buffer.stream) else (device, buffer.stream)

    def _look(self, arguments: tuple[Any, ...]) -> tuple[devices.Device, Event] | None:
        """An event behind the work that was queued before a call."""
        if not (place := self._stream(arguments)):
            return None
        with place[0].active(), streams.outside_any_capture():
            (event := Event()).record(place[1])
        return place[0], event

    def _in_trial(
        self, route: _Route, arguments: tuple[Any, ...], keywords: Any, theirs: Callable[[], Any]
    ) -> tuple[Any, str | None]:
        """A call's result, or None if the library has yet to compute it, and the reason unless it is ours."""
        trial, result = route.trial, None
        if not route.size:
            result = theirs()
            route.size = max(1, sum(own.nbytes for own in (*self._arrays(arguments), *self._arrays(result))))
            if route.size < trials.FEWEST_BYTES:
                trial.end("it is too small to gain")
            return result, trial.reason
        if trial.is_compiling():
            return None, trials.COMPILING
        if not (place := self._stream(arguments)):
            return None, "it was captured in a graph before it had been timed"
        with lock, streams.outside_any_capture():
            trial.collect(route.size)
        if (is_ours := trial.whose_turn()) is None:
            return None, trial.reason or trials.TIMING

        def ours() -> Any:
            return _ours(route, stand_ins.without_waiting, route.run, *arguments, **keywords)

        return trial.timed(is_ours, route.size, *place, ours if is_ours else theirs), None if is_ours else trials.TIMING

    def _count(self, block: Block, route: _Route, reason: str | None, was_idle: bool | None) -> None:
        """Takes the hook off for a block in which it costs more than it saves."""
        tally = block.tallies.get(self.name) or block.tallies.setdefault(self.name, Tally())
        tally.calls += 1
        tally.kinds.add(route.trial)
        if reason is None:
            tally.microseconds_saved += route.trial.microseconds_saved
        if not route.refusal and (not route.trial.is_over or reason is trials.COMPILING):
            tally.is_settled = False
        if was_idle is not None:
            tally.were_idle.append(was_idle)
        if tally.is_due:
            block.tallies[self.name] = Tally()
            if tally.has_lost:
                block.report.unhooked[self.name] = f"its hook cost more than it saved in {tally.calls} calls"
                self.update()


def _has_caught_up(device: devices.Device, event: Event) -> bool:
    """Whether the GPU ran out of earlier work during a call. At its start, the previous kernel is seldom over."""
    with device.active(), streams.outside_any_capture():
        return event.is_complete


def _ours(route: _Route, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except (NoDeviceError, TypeError, ValueError) as error:  # the library may take it, or else will say why not
        route.refusal = f"we refused it: {error}"
        raise Declined(route.refusal) from None
    except stand_ins.OUT_OF_MEMORY as error:
        if "out of memory" not in str(error).lower():
            raise
        raise Declined("our scratch memory did not fit") from None


def _text(array: Any) -> str:
    return f"{dtypes.name_of(array.dtype)}[{', '.join(map(str, array.shape))}]"


def _rounded(part: Any) -> Hashable:
    """A part of a key, with an array's sizes rounded, so that sizes that vary share their trials."""
    if type(part) is not tuple or part[:1] != (ARRAY,):
        return part
    _, shape, strides, *others = part
    sizes = [(round(_SIZES_PER_OCTAVE * math.log2(size + 1)), size % 8 == 0) for size in shape]
    return *sizes, *sorted(range(len(sizes)), key=strides.__getitem__), *others
