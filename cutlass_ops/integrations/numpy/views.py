"""The numpy functions that read only an array's layout. numpy itself runs them, on a stand-in."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...frontends.device_array import DeviceArray, frontend
from ...runtime import memory, streams


def _view(function: Callable[..., Any], array: Any = None, /, *arguments: Any, **keywords: Any) -> Any:
    if type(array) is not DeviceArray or not array.ndim:  # of a scalar, some of them give a scalar
        return NotImplemented
    return array._view(lambda own: function(own, *arguments, **keywords))


def _reshape(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return NotImplemented if keywords.get("copy") else _view(function, *arguments, **keywords | {"copy": False})
    except ValueError:
        return NotImplemented


def _part(function: Callable[..., Any], array: DeviceArray) -> Any:
    if array.dtype.kind == "c":
        return array._view(function)
    return array if function is np.real else np.zeros_like(array)


def _fact(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return function(*(own._stand_in() if type(own) is DeviceArray else own for own in arguments), **keywords)


def _is_number(index: Any) -> bool:
    if type(index) is DeviceArray:
        return not index.ndim and index.dtype.kind in "iu"
    return isinstance(index, (int, np.integer)) and type(index) is not bool


def _basic_view(array: DeviceArray, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(own is None or own is Ellipsis or type(own) is slice or _is_number(own) for own in parts):
        return NotImplemented
    parts = tuple(int(own) if type(own) is DeviceArray else own for own in parts)
    return array._view(lambda own: own[parts if Ellipsis in parts else (*parts, ...)])


def _copy_of_element(view: DeviceArray) -> DeviceArray:
    copy, address = frontend.allocator(view._spec, view._device.ordinal)()
    with view._device.active():
        memory.copy(address, view._address, view.itemsize, streams.LEGACY)
    return copy


def _index(array: DeviceArray, key: Any) -> Any:
    view = _basic_view(array, key)
    is_element = view is not NotImplemented and not view.ndim
    if is_element and not any(own is Ellipsis for own in (key if isinstance(key, tuple) else (key,))):
        return _copy_of_element(view)  # numpy gives a scalar, which later writes to the array do not change
    return view


_VIEWS = (
    *(getattr(owner, name) for owner in (np, np.ndarray) for name in ("transpose", "swapaxes", "squeeze", "diagonal")),
    *(np.moveaxis, np.expand_dims, np.broadcast_to, np.matrix_transpose, np.flip),
)
_FACTS = np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.may_share_memory

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_view, function) for function in _VIEWS},
    **{function: functools.partial(_reshape, function) for function in (np.reshape, np.ndarray.reshape)},
    **{function: functools.partial(_part, function) for function in (np.real, np.imag)},
    **{function: functools.partial(_fact, function) for function in _FACTS},
    np.ndarray.__getitem__: _index,
}
