"""Runs a numpy callable on DeviceArrays as CuPy's function of the same name, on the same memory."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from ...frontends.cupy import frontend
from ...frontends.device_array import DeviceArray
from ...problems import dtypes
from ...runtime import device as devices
from ...runtime import streams, transfer_log
from . import cupy_corrections
from .nests import mapped

_HOST_ARRAYS = np.ndarray, np.memmap


@functools.cache
def _twin(function: Any) -> Callable[..., Any]:
    """CuPy's function, ufunc or method for one of numpy's. Raises AttributeError if it has none."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        twin = getattr(_twin(owner), function.__name__)
    elif getattr(function, "__objclass__", None) is np.ndarray:
        twin = getattr(cupy.ndarray, function.__name__)
    else:
        is_ufunc = isinstance(function, np.ufunc)
        package, *path = ["numpy"] if is_ufunc else function.__module__.split(".")
        if is_ufunc and getattr(np, function.__name__, None) is not function:
            twin = getattr(importlib.import_module("cupyx.scipy.special"), function.__name__)
        elif package == "numpy":
            twin = functools.reduce(getattr, [*path, function.__name__], cupy)
        else:
            raise AttributeError(f"it belongs to {package}")
    return cupy_corrections.corrected(function, twin)


def _as_cupy(array: DeviceArray) -> cupy.ndarray:
    if (known := (attributes := vars(array)).get("_in_cupy")) is not None:
        return known
    if (lent := attributes.get("_lent")) is not None:
        block = lent.mem
    else:  # CuPy tells that two arrays may overlap by the start of their block
        start, size = (addresses := array._storage.addresses).start, len(addresses)
        block = cupy.cuda.UnownedMemory(start, size, (array._storage, attributes.get("_lease")), array._device.ordinal)
    if array.size:
        twin = cupy.ndarray(
            array.shape, array.dtype, cupy.cuda.MemoryPointer(block, array._address - block.ptr), array.strides
        )
    else:
        twin = cupy.empty(array.shape, array.dtype)
    attributes["_in_cupy"] = twin
    return twin


def _as_ours(value: Any) -> Any:
    if not isinstance(value, cupy.ndarray):
        return value
    array, dtype, data = object.__new__(DeviceArray), value.dtype, value.data
    vars(array).update(
        shape=value.shape,
        strides=value.strides,
        dtype=dtype,
        _dtype=_dtype_of(dtype),
        _device=devices.device(data.device_id) if data.ptr else devices.current_device(),
        _address=data.ptr,
        _lent=data,
        _in_cupy=value,
    )
    return array


@functools.cache
def _dtype_of(dtype: np.dtype) -> dtypes.DType:
    return dtypes.BY_NAME[dtype.name]


def _on_current_stream(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
    originals: dict[int, Any] = {}

    def on_device(value: Any) -> Any:
        if type(value) is DeviceArray:
            twin = _as_cupy(value)
        elif type(value) in _HOST_ARRAYS:
            transfer_log.note(transfer_log.UPLOAD, value.nbytes)
            twin = cupy.asarray(value)
        else:
            return value
        originals[id(twin)] = value
        return twin

    def returned(value: Any) -> Any:
        """A host array that CuPy returns, or takes first and returns nothing for, has been written to."""
        if (original := originals.get(id(value))) is None:
            return _as_ours(value)
        if type(original) is not DeviceArray:
            original[...] = np.asarray(_as_ours(value))
        return original

    twin = _twin(function)
    if type(function) is np.ufunc:  # CuPy's take no lists
        arguments = tuple([np.asarray(own) if isinstance(own, (list, tuple, range)) else own for own in arguments])
    arguments = tuple([mapped(on_device, own) for own in arguments])
    if keywords:
        keywords = mapped(on_device, keywords)
        if type(keywords.get("out")) is tuple and len(keywords["out"]) == 1:
            (keywords["out"],) = keywords["out"]
    result = twin(*arguments, **keywords)
    if result is None and arguments:
        returned(arguments[0])
    return mapped(returned, result)


def _is_on_the_legacy_stream(device: int) -> bool:
    return cupy.cuda.runtime.getDevice() == device and not cupy.cuda.get_current_stream(device).ptr


def _borrow(size: int, device: int) -> Any:
    """CuPy's pool has a list for each stream."""
    return cupy.cuda.alloc(size) if _is_on_the_legacy_stream(device) else None


def call(lead: DeviceArray, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
    device = lead._device
    if _is_on_the_legacy_stream(device.ordinal):
        return _on_current_stream(function, arguments, keywords)
    with device.active(), frontend.using_stream(streams.LEGACY, device.ordinal):
        return _on_current_stream(function, arguments, keywords)


DeviceArray._borrow = _borrow
