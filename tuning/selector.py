"""Picks a choice: the user's pin, else a stored measurement, else a shipped one, else the cost model."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import settings
from ..problems.gpu import Gpu
from ..problems.jobs import Sizes
from . import store
from .choice import Choice, ChoiceSpace
from .fine_buckets import FineBuckets
from .hints import Hint, bucket
from .records import Record, gpu_key

Measure = Callable[[Hint | None], list[tuple[Choice, float]]]
"""Profiles the problem. Returns microseconds, the winner first, or nothing if it could not."""

_TRUST = 1.15
"""How much slower than its own pick the model may expect a neighbour's measured tile to be, and still follow it."""

_autotune_blocks: list[object] = []
_measuring = threading.RLock()  # timings taken side by side would disturb each other


class Request(NamedTuple):
    """What the caller asks of the choice: a pinned tile or split, and a hint."""

    hint: Hint | None = None
    tile: str | None = None
    split_k: int | None = None


class Selection(NamedTuple):
    choice: Choice
    chosen_by: str


class _Found(NamedTuple):
    choice: Choice
    is_exact: bool
    """Whether the choice was measured at these very sizes, or at those that stand for their fine bucket."""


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


def rounded(sizes: Sizes, buckets: FineBuckets | None, hint: Hint | None) -> Sizes:
    """The sizes for which a choice is made. All that round alike get one choice, unless they were tuned."""
    return Sizes(*map(min, buckets.largest_like(sizes), bucket(sizes, hint))) if buckets else sizes


def _best_of(found: Iterable[Record | None], space: ChoiceSpace, sizes: Sizes) -> _Found | None:
    for record in filter(None, found):
        timings: dict[Choice, float] = {}
        for choice, microseconds in record.timings:
            with contextlib.suppress(ValueError):  # records are data from outside, and may not fit
                timings.setdefault(space.checked(choice), microseconds)
        if not timings:
            continue
        choices = list(timings)
        if record.sizes == sizes:
            return _Found(choices[0], is_exact=True)
        # Other sizes fill the waves differently, so the model carries each measurement across.
        growth = space.estimate(choices, sizes) / space.estimate(choices, record.sizes)
        return _Found(choices[int(np.argmin(growth * list(timings.values())))], is_exact=False)
    return None


def _own_measurement(space: ChoiceSpace, gpu: Gpu) -> _Found | None:
    return _best_of([store.record_of(gpu_key(gpu), space.kind, space.sizes)], space, space.sizes)


def is_measured(space: ChoiceSpace, gpu: Gpu) -> bool:
    """Whether exactly these sizes have a usable record."""
    return _own_measurement(space, gpu) is not None


def tune(space: ChoiceSpace, gpu: Gpu, hint: Hint | None, measure: Measure) -> None:
    """Measure exactly these sizes, and store the result."""
    with _measuring:
        if timings := measure(hint):
            store.save(Record(gpu_key(gpu), space.kind, space.sizes, tuple(timings)))


def select(
    space: ChoiceSpace, gpu: Gpu, request: Request, measure: Measure | None = None, uses_table: bool = True
) -> Selection:
    """Picks a problem's choice. With `measure`, a problem whose bucket has no stored measurement gets one."""
    hint, tile, split_k = request
    if tile is not None or split_k is not None:
        return Selection(_pinned(space, tile, split_k), "pin")

    sizes = rounded(space.sizes, space.buckets, hint)
    question = gpu_key(gpu), space.kind, sizes, hint

    def measured() -> _Found | None:
        return _own_measurement(space, gpu) or _best_of(store.stored(*question), space, sizes)

    if not (found := measured()) and measure:
        with _measuring:
            if not measured():  # another thread may have been quicker
                tune(space, gpu, hint, measure)
        found = measured()
    if found and (found.is_exact or hint):  # with a hint, a tuned bucket never needs another kernel
        return Selection(found.choice, "measurement")

    chosen_by = "measurement" if found else "table"
    found = found or _best_of(store.shipped(*question) if uses_table else (), space, sizes)
    predicted, microseconds = next(space.ranked())
    if found and (found.is_exact or space.estimate([found.choice], sizes)[0] < _TRUST * microseconds):
        return Selection(found.choice, chosen_by)
    return Selection(predicted, "model")
