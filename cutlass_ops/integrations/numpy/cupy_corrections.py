"""Where CuPy would give another answer than numpy in silence: indices out of bounds or repeated, and linalg."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np

_inspect = cupy.ElementwiseKernel(
    "raw T index, int64 extent, int32 place",
    "raw int8 faults",
    Path(__file__).with_name("inspect_indices.cuh").read_text(),
    "cutlass_ops_inspect_indices",
)


def _inspected(arrays: Sequence[tuple[Any, int]]) -> cupy.ndarray:
    faults = cupy.zeros(1 + len(arrays), np.int8)
    for place, (indices, extent) in enumerate(arrays, 1):
        if indices.size:
            _inspect(indices.reshape(-1), extent, place, faults, size=indices.size)
    return faults


def _check_bounds(faults: cupy.ndarray) -> list[bool]:
    """Refuses indices that CuPy would wrap round, and says of each array whether it ascends. It waits for the GPU."""
    is_outside, *are_unordered = faults.tolist()
    if is_outside:
        raise IndexError("an index is out of bounds")
    return [not own for own in are_unordered]


def _as_key(key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(cupy.asarray(own) if isinstance(own, (list, tuple, range)) else own for own in parts)


def _index_arrays(key: tuple[Any, ...], shape: tuple[int, ...]) -> Iterator[tuple[Any, int]]:
    """Each array of integers in a key, with the extent of its axis. It checks the plain numbers on the way."""

    def axes(part: Any) -> int:
        if isinstance(part, cupy.ndarray) and part.dtype == bool:
            return part.ndim
        return int(not (part is None or part is Ellipsis or isinstance(part, (bool, np.bool_))))

    axis = 0
    for part in key:
        if isinstance(part, cupy.ndarray) and part.dtype.kind in "iu":
            yield part, shape[axis]
        elif isinstance(part, (int, np.integer)) and axes(part) and not -shape[axis] <= part < shape[axis]:
            raise IndexError("an index is out of bounds")
        axis += len(shape) - sum(map(axes, key)) if part is Ellipsis else axes(part)


def _checked_key(array: cupy.ndarray, key: Any) -> tuple[tuple[Any, ...], bool]:
    """A key that is within bounds, and whether it may name an element twice."""
    arrays = list(_index_arrays(key := _as_key(key), array.shape))
    if not arrays:
        return key, False
    ascend, count = _check_bounds(_inspected(arrays)), math.prod(np.broadcast_shapes(*(own.shape for own, _ in arrays)))
    has_mask = any(isinstance(part, cupy.ndarray) and part.dtype == bool for part in key)
    return key, has_mask or not any(own.size == count for own, _ in itertools.compress(arrays, ascend))


def _read(twin: Callable[..., Any], array: cupy.ndarray, key: Any) -> Any:
    """A read that wraps round does no harm, so it is queued before the wait, while the GPU still has other work."""
    if not (arrays := list(_index_arrays(key := _as_key(key), array.shape))) or not array.size:
        return _indexed(twin, array, key)
    result = twin(array, key)
    _check_bounds(_inspected(arrays))
    return result


def _indexed(twin: Callable[..., Any], array: cupy.ndarray, key: Any, *values: Any) -> Any:
    return twin(array, _checked_key(array, key)[0], *values)


def _assigned(twin: Callable[..., Any], array: cupy.ndarray, key: Any, value: Any) -> None:
    """Of the values for one element numpy keeps the last, and CuPy any. So all of them are made the last."""
    key, may_repeat = _checked_key(array, key)
    value = cupy.asarray(value, array.dtype) if isinstance(value, (list, tuple, range)) else value
    if isinstance(value, cupy.ndarray) and cupy.may_share_memory(array, value):
        value = value.copy()
    if may_repeat and getattr(value, "size", 1) > 1:
        last = cupy.empty(array.shape, np.uint64)
        last[key] = 0
        places = last[key]
        cupy.maximum.at(last, key, cupy.arange(places.size, dtype=np.uint64).reshape(places.shape))
        value = cupy.broadcast_to(value, places.shape).take(last[key])
    twin(array, key, value)


def _taken(twin: Callable[..., Any], a: Any, indices: Any, axis: int | None = None, *rest: Any, **keywords: Any) -> Any:
    _check_bounds(_inspected([(indices := cupy.asarray(indices), a.size if axis is None else a.shape[axis])]))
    return twin(a, indices, axis, *rest, **keywords)


def _taken_along(twin: Callable[..., Any], arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return _taken(twin, arr, indices, axis)


def _refused(twin: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError("it wraps indices round, and keeps any one of repeated ones")


def _in_linalg(function: Callable[..., Any], twin: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """CuPy ignores singular matrices unless it is asked, and its tuples may lack numpy's names."""
    with cupyx.errstate(linalg="raise"):
        result = twin(*arguments, **keywords)
    is_named = type(result) is tuple and function in _WITH_NAMED_RESULTS
    return type(function(np.eye(1)))(*result) if is_named else result


_WITH_NAMED_RESULTS = np.linalg.eig, np.linalg.eigh, np.linalg.qr, np.linalg.slogdet, np.linalg.svd
_CORRECTIONS: dict[Any, Callable[..., Any]] = {
    np.ndarray.__getitem__: _read,
    np.ndarray.__setitem__: _assigned,
    **dict.fromkeys((np.take, np.ndarray.take), _taken),
    np.take_along_axis: _taken_along,
    **dict.fromkeys((np.put, np.ndarray.put, np.put_along_axis), _refused),
}


def corrected(function: Callable[..., Any], twin: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy's twin of one of numpy's callables, made to answer as that does or else to raise."""
    if getattr(function, "__module__", None) == "numpy.linalg":
        return functools.partial(_in_linalg, function, twin)
    correction = _indexed if function.__name__ == "at" else _CORRECTIONS.get(function)
    return functools.partial(correction, twin) if correction else twin
