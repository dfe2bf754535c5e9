"""Which inputs of a call overlap its outputs."""

from collections.abc import Sequence

import numpy as np

from .problem import ArraySpec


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


class Footprints:
    """`spans` has one for each slot. A twin is an input that may be the very same elements as the output it maps to."""

    def __init__(self, spans: Sequence[range], outputs: range, twins: dict[int, int]) -> None:
        self._spans, self._outputs, self._twins = spans, outputs, twins
        self._bounds = np.array([(span.start, span.stop) for span in spans], np.int64)

    def overlapping_slots(self, addresses: Sequence[int]) -> list[int]:
        ranges, first_output = self._bounds + np.array(addresses, np.int64)[:, None], self._outputs.start
        slots = np.flatnonzero(overlapping(ranges[:first_output], ranges[first_output:])).tolist()
        return [slot for slot in slots if slot not in self._twins or addresses[slot] != addresses[self._twins[slot]]]

    def quick_tests(self) -> list[tuple[int, int, int, int | None]]:
        """For a single output: a slot overlaps it if the difference of their addresses lies strictly between
        the next two numbers, and is not the last."""
        *inputs, out = self._spans
        return [
            (slot, out.start - span.stop, out.stop - span.start, 0 if slot in self._twins else None)
            for slot, span in enumerate(inputs)
            if span and out
        ]
