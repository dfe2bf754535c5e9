"""Picks a choice: the user's pin, else a stored measurement, else a shipped one, else the cost model."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import settings
from ..problem import Gpu
from . import store
from .choice import Choice, ChoiceSpace
from .hints import Hint
from .records import Record, gpu_key

Measure = Callable[[Hint | None], list[tuple[Choice, float]]]
"""Profiles the problem. Returns microseconds, the winner first, or nothing if it could not."""

_autotune_blocks: list[object] = []
_measuring = threading.RLock()  # timings taken side by side would disturb each other


class Request(NamedTuple):
    """The caller's say in the choice."""

    hint: Hint | None = None
    tile: str | None = None
    split_k: int | None = None


class Selection(NamedTuple):
    choice: Choice
    chosen_by: str


@contextlib.contextmanager
def autotune() -> Iterator[None]:
    """Inside this block, problems that were not tuned yet are profiled, and the results stored.

    It covers all threads, so it reaches a framework's backward pass too.
    """
    block = object()
    _autotune_blocks.append(block)
    settings.expire_decisions()
    try:
        yield
    finally:
        _autotune_blocks.remove(block)


def is_autotuning() -> bool:
    return bool(_autotune_blocks) or settings.autotune()


def _pinned(space: ChoiceSpace, tile: str | None, split_k: int | None) -> Choice:
    if tile is None or split_k is None:
        for choice, _ in space.ranked(tile, split_k):
            return choice
    return space.checked(Choice(str(tile), split_k or 1))


def _best_of(found: Iterable[Record], space: ChoiceSpace) -> Choice | None:
    for record in found:
        timings: dict[Choice, float] = {}
        for choice, microseconds in record.timings:
            with contextlib.suppress(ValueError):  # records are data from outside, and may not fit
                timings.setdefault(space.checked(choice), microseconds)
        if not timings:
            continue
        choices = list(timings)
        if record.sizes == space.sizes:
            return choices[0]
        # Other sizes fill the waves differently, so the model carries each measurement across.
        growth = space.estimate(choices, space.sizes) / space.estimate(choices, record.sizes)
        return choices[int(np.argmin(growth * list(timings.values())))]
    return None


def is_measured(space: ChoiceSpace, gpu: Gpu) -> bool:
    """Whether exactly these sizes have a usable record."""
    nearest = itertools.islice(store.stored(gpu_key(gpu), space.kind, space.sizes, None), 1)
    return _best_of((record for record in nearest if record.sizes == space.sizes), space) is not None


def tune(space: ChoiceSpace, gpu: Gpu, hint: Hint | None, measure: Measure) -> Choice | None:
    """Measure exactly these sizes, and store the result."""
    with _measuring:
        timings = measure(hint)
        if not timings:
            return None
        store.save(Record(gpu_key(gpu), space.kind, space.sizes, tuple(timings)))
    return timings[0][0]


def select(space: ChoiceSpace, gpu: Gpu, request: Request, measure: Measure | None = None) -> Selection:
    """With `measure`, a problem that has no stored measurement gets one."""
    hint, tile, split_k = request
    if tile is not None or split_k is not None:
        return Selection(_pinned(space, tile, split_k), "pin")

    question = gpu_key(gpu), space.kind, space.sizes, hint
    choice = _best_of(store.stored(*question), space)
    if measure and not choice:
        with _measuring:  # another thread may have measured it while this one waited
            choice = _best_of(store.stored(*question), space) or tune(space, gpu, hint, measure)
    if choice:
        return Selection(choice, "measurement")
    if choice := _best_of(store.shipped(*question), space):
        return Selection(choice, "table")
    return Selection(next(space.ranked())[0], "model")
