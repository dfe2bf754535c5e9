"""Runs a large call on host arrays as panels, so that their transfers and kernels overlap, and any size fits the GPU.

Each of a few threads makes whole calls on views, on a stream of its own. What all panels share is uploaded once.
"""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ..frontends import transfers
from ..frontends.base import DeviceBuffer
from ..frontends.staging import Staged, new_host_array
from ..problems.arrays import ArraySpec
from ..runtime import device as devices
from ..runtime import finalisers, memory, streams
from ..runtime.threads import ThreadPool
from . import backend, partial_reductions
from .op import SUMMED, Arguments, Lowered
from .operands import Operands
from .partition import Partition, call_piece, finish_sum

_LANES = 3
"""One to upload, one to compute and one to download."""
_MEMORY_PER_BYTE = 5
"""Of its arrays, that a call may need with its scratch."""
_SMALLEST_CALL, _SMALLEST_RESULT_PANEL, _MOST_OVERLAPPING_PANELS = 32 << 20, 16 << 20, 8
_GRAIN = 256
"""Whole tiles, and aligned rows."""

Steps = dict[str, int]
"""A panel's extent for each label."""
Panel = dict[str, slice]


class _PerThread(threading.local):
    is_lane = False


_thread, _lanes = _PerThread(), ThreadPool(_LANES, "panel")


def _room() -> float:
    if backend.uses_reference():
        return math.inf
    with (device := devices.current_device()).active(), streams.outside_any_capture():
        finalisers.run_postponed()
        return memory.available_bytes(device)


def _step(extent: int, count: int) -> int:
    step = -(-extent // count)
    return step + -step % _GRAIN if step > 2 * _GRAIN else step


def _steps(partition: Partition) -> Steps:
    def size(steps: Steps, name: str) -> int:
        spec = partition.specs[name]
        sides = zip(partition.axes[name], spec.shape, spec.strides, strict=True)
        return spec.item_size * math.prod(steps[label] if label else n for label, n, stride in sides if stride)

    def total(steps: Steps) -> int:
        return sum(size(steps, name) for name in partition.specs)

    def cut(steps: Steps, count: int, labels: Any) -> Steps:
        """Along the label where that shrinks a panel most."""
        options = [{**steps, label: _step(steps[label], count)} for label in labels if label and steps[label] > 1]
        return min(options, key=total, default=steps)

    whole, room = partition.extents, _room() / _MEMORY_PER_BYTE
    streamed = max(size(whole, name) for name in (partition.specs if partition.reduction else ["out"]))
    count = min(_MOST_OVERLAPPING_PANELS, streamed // _SMALLEST_RESULT_PANEL)
    if count > 1 and _LANES * total(steps := cut(whole, count, partition.axes["out"])) <= room:
        return steps
    steps, labels = whole, partition.axes["out"] if partition.is_fused else whole
    while total(steps) * (1 if steps is whole else _LANES) > room and (smaller := cut(steps, 2, labels)) is not steps:
        steps = smaller
    return steps


class _Panels:
    def __init__(self, partition: Partition, steps: Steps, stack: contextlib.ExitStack) -> None:
        self._partition, self._stack = partition, stack
        self._cuts = {label: step for label, step in steps.items() if step < partition.extents[label]}
        self._device = None if backend.uses_reference() else devices.current_device()
        if self._device:
            stack.enter_context(self._device.active())
            stack.enter_context(streams.outside_any_capture())

    def _uploaded_if_shared(self, name: str, array: np.ndarray) -> Any:
        if not self._device or not self._cuts.keys().isdisjoint(self._partition.axes[name]):
            return array
        staged, stream = Staged(array), streams.PER_THREAD
        address = self._stack.enter_context(staged.on_device(self._device, stream, read=True, written=False))
        streams.synchronise(stream)
        return DeviceBuffer(address, staged.spec, self._device.ordinal, stream, None)

    def view(self, name: str, array: Any, panel: Panel) -> Any:
        if isinstance(array, DeviceBuffer):
            return array
        return array[(*(panel.get(label or "", slice(None)) for label in self._partition.axes[name]), ...)]

    def run(self, work: Callable[[Panel, Arguments], Any], arrays: Arguments) -> Iterator[tuple[Panel, Any]]:
        """Gives each panel and what the work on its views returned, in order."""

        def in_lane(panel: Panel) -> Any:
            _thread.is_lane = True
            try:
                with self._device.active() if self._device else contextlib.nullcontext():
                    return work(panel, {name: self.view(name, array, panel) for name, array in placed.items()})
            finally:
                _thread.is_lane = False  # the pool may have run this in the caller's thread

        placed = {name: self._uploaded_if_shared(name, array) for name, array in arrays.items()}
        extents, running = self._partition.extents, list[tuple[Panel, Future[Any]]]()
        slices = ([slice(i, i + step) for i in range(0, extents[label], step)] for label, step in self._cuts.items())
        self._stack.callback(lambda: wait([future for _, future in running if not future.cancel()]))
        for place in itertools.chain(itertools.product(*slices), [None] * 2 * _LANES):
            if place is not None:
                panel = dict(zip(self._cuts, place, strict=True))
                running.append((panel, _lanes.submit(in_lane, panel)))
            if running and (place is None or len(running) == 2 * _LANES):
                yield running[0][0], running[0][1].result()
                del running[0]


def _is_in_the_way(out: np.ndarray, name: str, array: np.ndarray) -> bool:
    is_twin = name == "c" and array.__array_interface__ == out.__array_interface__
    return np.may_share_memory(out, array) and not is_twin


def _into(panels: _Panels, function: Callable[..., Any], arrays: Arguments, keywords: Arguments, out: Any) -> None:
    def work(panel: Panel, views: Arguments) -> None:
        call_piece(function, {**views, "out": panels.view("out", out, panel)}, keywords)

    for _ in panels.run(work, arrays):
        pass


def _summed(panels: _Panels, partition: Partition, function: Any, arrays: Arguments, keywords: Arguments) -> np.ndarray:
    """The terms are added on the host, in a fixed order."""

    def work(panel: Panel, views: Arguments) -> np.ndarray:
        term = new_host_array(ArraySpec.dense(panels.view("out", total, panel).shape, partition.sum_dtype))
        return call_piece(function, {**views, "out": term}, keywords)

    arrays, keywords = partition.without_epilogue(arrays, keywords)
    total = np.zeros(partition.result.shape, partition.sum_dtype.numpy)
    for panel, term in panels.run(work, arrays):
        with np.errstate(all="ignore"):  # inf and NaN pass through in silence, as on the GPU
            panels.view("out", total, panel)[...] += term
    return total


def _reduce_into(
    panels: _Panels,
    partition: Partition,
    function: Any,
    arrays: Arguments,
    keywords: Arguments,
    results: list[np.ndarray],
) -> None:
    """The partial results are joined on the host, in the order of their panels."""
    reduction, own_keywords = partition.reduction, partition.of_partials(keywords)
    assert reduction
    along, whole = partition.axes["out"][reduction.axis] or "", range(partition.result.shape[reduction.axis])
    labels = [label for label in partition.axes["out"] if reduction.is_pair or label != along]

    def work(panel: Panel, views: Arguments) -> partial_reductions.Partial:
        part, fetched = whole[panel.get(along, slice(None))], functools.partial(transfers.to_host, name="out")
        return partial_reductions.of_piece(function, views, own_keywords, part, fetched)

    found: dict[tuple[int, ...], tuple[Panel, partial_reductions.Partial]] = {}
    for panel, partial in panels.run(work, arrays):
        corner = tuple(own.start for label, own in panel.items() if label != along)
        found[corner] = panel, partial_reductions.joined(reduction, [*found.get(corner, ())[1:], partial])
    for panel, partial in found.values():
        index: Any = *(slice(None) if label == along else panel.get(label or "", slice(None)) for label in labels), ...
        parts = partial_reductions.finished(reduction, partial, partition.results)
        for result, part in zip(results, parts, strict=True):
            result[index] = part


def in_panels(operands: Operands, lowered: Lowered, keywords: Arguments) -> Any:
    """The result of a call on host arrays, or NotImplemented if it is better made whole."""
    op, specs, result = operands.op, operands.specs(), lowered.results[0]
    if not op.partition or _thread.is_lane or sum(len(spec.span) for spec in (*specs, result) if spec) < _SMALLEST_CALL:
        return NotImplemented
    partition = Partition(op, specs, lowered)
    if (steps := _steps(partition)) == partition.extents:
        return NotImplemented

    if backend.uses_reference():
        backend.warn_if_unasked()
    arrays: Arguments = {name: own for name, own in zip(op.arrays, operands.described, strict=True) if own is not None}
    given = arrays.pop("out", None)
    with contextlib.ExitStack() as stack:
        panels, out = _Panels(partition, steps, stack), given
        if out is None or any(_is_in_the_way(out, *item) for item in arrays.items()):
            out = new_host_array(result if given is None else Staged(given).spec)
        others = [new_host_array(spec) for spec in lowered.results[1:]]
        operands.before_write()
        if partition.reduction:
            _reduce_into(panels, partition, op.function, arrays, keywords, [out, *others])
        elif steps.get(SUMMED) == partition.extents.get(SUMMED):
            _into(panels, op.function, arrays, keywords, out)
        else:
            total = _summed(panels, partition, op.function, arrays, keywords)
            finish_sum(op.partition.gemm, total, {**arrays, "out": out}, {**keywords, "out_dtype": result.dtype})
    if given is not None and out is not given:
        given[...] = out
    return operands.returned([out if given is None else operands.arrays[-1], *others])
