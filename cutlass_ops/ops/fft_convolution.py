"""Convolution by the FFT of the arrays' own library, and whether that is quicker than our kernels."""

import functools
import importlib
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..dispatch import backend, dispatcher
from ..frontends import transfers
from ..frontends.base import DeviceBuffer
from ..frontends.device_array import DeviceArray
from ..frontends.registry import frontend_of
from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..problems.dtypes import DType
from ..problems.gpu import H100
from ..runtime import device as devices
from .arguments import dtype_of
from .filters import Filtering, scipy_filter

_NAMESPACES = {"numpy": "numpy", "cupy": "cupy", "torch": "torch", "jax": "jax.numpy", "jaxlib": "jax.numpy"}
_LAUNCHES_MICROSECONDS, _PASSES_OVER_MEMORY, _HOST_MICROSECONDS_PER_BYTE = 150, 55, 0.01


def _namespace(array: Any) -> ModuleType | None:
    packages = (ancestor.__module__.partition(".")[0] for ancestor in type(array).__mro__)
    name = "numpy" if isinstance(array, DeviceArray) else next(filter(None, map(_NAMESPACES.get, packages)), None)
    return importlib.import_module(name) if name else None


def _is_on_gpu(array: Any, name: str) -> bool:
    return isinstance(frontend_of(array, name).describe(array, name, writable=False), DeviceBuffer)


def _transform_type(result: DType) -> DType:
    return dtypes.float64 if result.is_integer else dtypes.narrowest_holding(result, dtypes.float32)


def _lengths(first: Sequence[int], second: Sequence[int]) -> dict[int, int]:
    """That of the transform along each axis. An axis on which one array has a single element only broadcasts."""
    from scipy.fft import next_fast_len  # only now, which keeps importing quick

    axes = [axis for axis, sides in enumerate(zip(first, second, strict=True)) if min(sides) > 1] or [0]
    return {axis: next_fast_len(first[axis] + second[axis] - 1, real=True) for axis in axes}


@functools.lru_cache(1024)
def _gains(specs: tuple[ArraySpec, ArraySpec], filtering: Filtering) -> tuple[bool, bool]:
    """Whether an FFT on the host is quicker than our kernels, and whether one on the GPU is."""
    from ..planning.planners import planner_for  # only now, which keeps importing quick

    gpu = H100 if backend.uses_reference() else devices.current_device().gpu
    call = dispatcher.intercept(scipy_filter, *specs, filtering=filtering)
    _, ours = next(planner_for(call.lower(call.arrays).problem, gpu).ranked())
    sides = (n + m - 1 for n, m in zip(specs[0].shape, specs[1].shape, strict=True))
    size = _transform_type(filtering.result).size * math.prod(sides)
    on_gpu = _LAUNCHES_MICROSECONDS + 1e6 * _PASSES_OVER_MEMORY * size / gpu.bytes_per_second
    return _LAUNCHES_MICROSECONDS + _HOST_MICROSECONDS_PER_BYTE * size < ours, on_gpu < ours


def is_quicker(in1: Any, in2: Any, specs: tuple[ArraySpec, ArraySpec], filtering: Filtering) -> bool:
    """Never for integers, which it would not give exactly, nor for two libraries, which it would make wait."""
    if filtering.result.is_integer or not any(gains := _gains(specs, filtering)):
        return False
    if not _namespace(in1) or _namespace(in1) is not _namespace(in2):
        return False
    on_gpu = _is_on_gpu(in1, "in1")
    return on_gpu == _is_on_gpu(in2, "in2") and gains[on_gpu]


def _in_one_library(in1: Any, in2: Any) -> tuple[ModuleType, Any, Any]:
    """That of the first array on the GPU, or else of the first array."""
    places = _is_on_gpu(in1, "in1"), _is_on_gpu(in2, "in2")
    lead = in2 if places == (False, True) else in1
    if not (xp := _namespace(lead)):
        raise TypeError(f"method is 'fft', but a {type(lead).__name__} has no FFT; pass method='direct'")

    def moved(array: Any, on_gpu: bool) -> Any:
        if _namespace(array) is xp and on_gpu == any(places):
            return array
        return transfers.like(np.array(transfers.to_host(array, "an array"), order="C"), lead)

    return xp, moved(in1, places[0]), moved(in2, places[1])


def _astype(xp: ModuleType, array: Any, dtype: DType) -> Any:
    if dtype_of(array, "an array") is dtype:
        return array
    return array.astype(dtype.numpy) if hasattr(array, "astype") else array.to(getattr(xp, dtype.name))


def by_fft(in1: Any, in2: Any, filtering: Filtering) -> Any:
    xp, in1, in2 = _in_one_library(in1, in2)
    dtype, (axes, lengths) = (
        _transform_type(filtering.result),
        zip(*_lengths(in1.shape, in2.shape).items(), strict=True),
    )
    in1, in2 = _astype(xp, in1, dtype), _astype(xp, in2, dtype)
    if not filtering.is_convolution:
        in2 = xp.conj(xp.flip(in2, tuple(range(in2.ndim))))
    forward, inverse = (xp.fft.fftn, xp.fft.ifftn) if dtype.is_complex else (xp.fft.rfftn, xp.fft.irfftn)
    spectrum = forward(in1, lengths, axes) * forward(in2, lengths, axes)
    starts = [(sweep.taps - 1 - sweep.padding, sweep.outputs) for sweep in filtering.sweeps]
    result = inverse(spectrum, lengths, axes)[tuple(slice(start, start + count) for start, count in starts)]
    if filtering.result.is_integer:
        result = _astype(xp, xp.round(result), dtypes.int64)  # so that it wraps as the direct sum does
    return _astype(xp, result, filtering.result)
