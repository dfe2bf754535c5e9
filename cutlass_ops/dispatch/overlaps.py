"""Which arrays of a call overlap its outputs."""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..frontends.capsule import host_view
from ..problems.arrays import ArraySpec

_FEW_VIEWS, _MOST_PERIODS = 4, 4


def have_same_elements(first: ArraySpec, second: ArraySpec) -> bool:
    """If they are at one address."""
    return (first.shape, first.strides, first.item_size) == (second.shape, second.strides, second.item_size)


def overlapping(ranges: np.ndarray, written: np.ndarray) -> np.ndarray:
    """For each range of addresses [start, stop], whether it meets one of the written ones."""
    written = written[written[:, 0] < written[:, 1]]
    written = written[np.argsort(written[:, 0])]
    furthest_stops = np.maximum.accumulate(np.append(0, written[:, 1]))
    starts, stops = ranges[..., 0], ranges[..., 1]
    return (starts < stops) & (furthest_stops[np.searchsorted(written[:, 0], stops)] > starts)


class _View(NamedTuple):
    """One of the arrays that are searched for a common element. Its bytes lie from `start` to `stop`."""

    start: int
    stop: int
    number: int
    spec: ArraySpec

    def folded(self, period: int) -> tuple[int, int]:
        """The interval that holds the view's addresses modulo `period`. It runs past the period if it wraps."""
        axes = zip(self.spec.shape, self.spec.strides, strict=True)
        width = sum((extent - 1) * (abs(stride) % period) for extent, stride in axes) + self.spec.item_size
        return self.start % period, self.start % period + width


def _clusters(views: list[_View], period: int | None) -> list[list[_View]]:
    """Splits views where their addresses, or those modulo a period, leave a gap. No two clusters share a byte."""
    intervals = sorted((*(view.folded(period) if period else view[:2]), place) for place, view in enumerate(views))
    reach = max(stop for _, stop, _ in intervals) - period if period else 0
    clusters: list[list[_View]] = [[]]
    for start, stop, place in intervals:
        if start >= reach:
            clusters.append([])
        clusters[-1].append(views[place])
        reach = max(reach, stop)
    wrapped, *others = clusters  # those before the first gap are reached by the end of the last cluster
    return [*others[:-1], others[-1] + wrapped] if others else clusters


def _split(views: list[_View]) -> list[list[_View]] | None:
    """Two or more clusters, if there are any. Views of one buffer's columns lie apart modulo its row stride."""
    strides = collections.Counter(
        abs(stride) for view in views for extent, stride in zip(*view.spec[:2], strict=True) if extent > 1 and stride
    )
    for period in (None, *(stride for stride, _ in strides.most_common(_MOST_PERIODS))):
        if len(clusters := _clusters(views, period)) > 1:
            return clusters
    return None


def _sharing_pair(views: list[_View]) -> tuple[int, int] | None:
    """Compares all views whose addresses meet. numpy answers from the layouts, so its stand-ins are never read."""
    unfinished: list[tuple[_View, np.ndarray]] = []
    for view in sorted(views):
        spec = view.spec
        array = host_view(
            None, view.start - spec.span.start, spec.shape, spec.strides, np.dtype(f"V{spec.item_size}"), False
        )
        unfinished = [earlier for earlier in unfinished if earlier[0].stop > view.start]
        for other, other_array in unfinished:
            if np.shares_memory(array, other_array):
                return min(other.number, view.number), max(other.number, view.number)
        unfinished.append((view, array))
    return None


@functools.lru_cache(256)
def _sharing_elements(addresses: tuple[int, ...], specs: tuple[ArraySpec, ...]) -> tuple[int, int] | None:
    """The numbers of two arrays with a common element. Only those that no gap keeps apart are compared in pairs."""
    spans = ((number, spec.span) for number, spec in enumerate(specs))
    pending = [[_View(addresses[i] + span.start, addresses[i] + span.stop, i, specs[i]) for i, span in spans if span]]
    while pending:
        views = pending.pop()
        if len(views) > _FEW_VIEWS and (clusters := _split(views)):
            pending += reversed(clusters)
        elif len(views) > 1 and (pair := _sharing_pair(views)):
            return pair
    return None


def sharing_memory(addresses: np.ndarray, ranges: np.ndarray, specs: Sequence[ArraySpec]) -> tuple[int, int] | None:
    """The numbers of two arrays that have an element in common. `ranges` has [start, stop] for each."""
    ranges = ranges[ranges[:, 0] < ranges[:, 1]]
    starts, stops = np.sort(ranges, axis=0).T
    if not (starts[1:] < stops[:-1]).any():
        return None
    # Only distances matter, so views that are cut alike from a new buffer are looked up and not solved again.
    return _sharing_elements(tuple((addresses - starts[0] + 1).clip(1).tolist()), tuple(specs))


def bounds_of(specs: Sequence[ArraySpec | None]) -> np.ndarray:
    """For each array, the [start, stop] of its bytes relative to its address."""
    spans = (spec.span if spec else range(0) for spec in specs)
    return np.array([(span.start, span.stop) for span in spans], np.int64)


class Footprints:
    """The bytes that each slot of a call covers.

    `specs` has None for an absent array. A twin is an input that may be the very same elements as the output that
    it maps to. A caller that has the `bounds_of` the specs already may pass them.
    """

    def __init__(
        self,
        specs: Sequence[ArraySpec | None],
        outputs: range,
        twins: dict[int, int],
        bounds: np.ndarray | None = None,
    ) -> None:
        self._outputs, self._twins = outputs, twins
        self._written = {slot: spec for slot in outputs if (spec := specs[slot])}
        self._bounds = bounds_of(specs) if bounds is None else bounds
        self._quick_tests = self._tests_of_one_output() if len(outputs) == 1 else None

    def overlap(self, addresses: Sequence[int]) -> bool:
        """Whether an output overlaps an input or another output."""
        if self._quick_tests is None:
            return bool(self.overlapping_slots(addresses) or self.outputs_sharing_memory(addresses))
        for slot, low, high, harmless in self._quick_tests:
            if low < (distance := addresses[slot] - addresses[-1]) < high and distance != harmless:
                return True
        return False

    def overlapping_slots(self, addresses: Sequence[int]) -> list[int]:
        ranges, first_output = self._bounds + np.array(addresses, np.int64)[:, None], self._outputs.start
        slots = np.flatnonzero(overlapping(ranges[:first_output], ranges[first_output:])).tolist()
        return [slot for slot in slots if slot not in self._twins or addresses[slot] != addresses[self._twins[slot]]]

    def outputs_sharing_memory(self, addresses: Sequence[int]) -> tuple[int, int] | None:
        """The slots of two outputs that have an element in common."""
        if len(slots := list(self._written)) < 2:
            return None
        own = np.array(addresses, np.int64)[slots]
        pair = sharing_memory(own, self._bounds[slots] + own[:, None], list(self._written.values()))
        return pair and (slots[pair[0]], slots[pair[1]])

    def _tests_of_one_output(self) -> list[tuple[int, int, int, int | None]]:
        """For each input: its slot, the bounds of the distances at which it overlaps, and one that is harmless."""
        *inputs, (out_start, out_stop) = self._bounds.tolist()
        return [
            (slot, out_start - stop, out_stop - start, 0 if slot in self._twins else None)
            for slot, (start, stop) in enumerate(inputs)
            if start < stop and out_start < out_stop
        ]
