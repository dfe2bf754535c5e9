"""Runs a numpy callable on downloaded copies of DeviceArrays, and uploads what it changes and returns."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...frontends import DeviceArray
from ...frontends.to_device import copy_to_device
from ...problems import dtypes
from ...runtime import pinned_staging, streams
from .nests import mapped


class _Block(NamedTuple):
    """A stretch of GPU memory, and its copy. Arrays that overlap on the GPU overlap in it too."""

    start: int
    data: np.ndarray
    before: np.ndarray
    array: DeviceArray
    """One of those that lie in it."""

    def holds(self, host: np.ndarray) -> bool:
        return 0 <= host.ctypes.data - self.data.ctypes.data < self.data.size


def _addresses(array: DeviceArray) -> range:
    span = array._spec.span
    return range(array._address + span.start, array._address + span.stop)


def _downloaded(arrays: Iterable[DeviceArray]) -> list[_Block]:
    stretches: list[tuple[int, int, DeviceArray]] = []
    for array in sorted((own for own in arrays if own.size), key=lambda own: _addresses(own).start):
        start, stop = _addresses(array).start, _addresses(array).stop
        if stretches and start < stretches[-1][1]:
            start, earlier_stop, _ = stretches.pop()
            stop = max(stop, earlier_stop)
        stretches.append((start, stop, array))
    blocks = []
    for start, stop, array in stretches:
        pinned_staging.download(data := np.empty(stop - start, np.uint8), start, streams.LEGACY)
        blocks.append(_Block(start, data, data.copy(), array))
    return blocks


def _on_host(array: DeviceArray, blocks: list[_Block]) -> np.ndarray:
    if not array.size:
        return np.empty(array.shape, array.dtype)
    block = next(own for own in reversed(blocks) if own.start <= array._address)
    return np.ndarray(array.shape, array.dtype, block.data, array._address - block.start, array.strides)


def call(lead: DeviceArray, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
    given: list[Any] = []
    mapped(given.append, (arguments, keywords))
    arrays = {id(own): own for own in given if type(own) is DeviceArray}
    with lead._device.active(), streams.waiting_for("a function that runs in numpy", streams.LEGACY):
        blocks = _downloaded(arrays.values())
        copies = {number: _on_host(array, blocks) for number, array in arrays.items()}
        originals = {id(own): own for own in given} | {id(copies[number]): own for number, own in arrays.items()}

        def on_device(value: Any) -> Any:
            if id(value) in originals:
                return originals[id(value)]
            if type(value) is not np.ndarray or value.dtype.name not in dtypes.BY_NAME:
                return value
            if block := next((own for own in blocks if value.size and own.holds(value)), None):
                return block.array._view_like(value, block.start + value.ctypes.data - block.data.ctypes.data)
            return copy_to_device(value)

        arguments, keywords = mapped(lambda own: copies.get(id(own), own), (arguments, keywords))
        result = function(*arguments, **keywords)
        for block in blocks:
            if not np.array_equal(block.data, block.before):
                pinned_staging.upload(block.start, block.data, streams.LEGACY)
        streams.synchronise(streams.LEGACY)
        return mapped(on_device, result)
