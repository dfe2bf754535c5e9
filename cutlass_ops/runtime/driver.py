"""Checked calls into the CUDA driver. Nothing is loaded or started before the first one."""

import ctypes
import functools
import importlib
import os
from typing import Any

from ..errors import CudaError, NoDeviceError, OutOfMemoryError

OLDEST_VERSION = 13000
_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


cu = LazyModule("cuda.bindings.driver")

_FORKED = "CUDA cannot be used in a process that was forked after CUDA started: use the 'spawn' start method"
_started_in: int | None = None


def failure(function: str, status: int) -> CudaError:
    if status == _NOT_INITIALIZED and not is_started():
        return CudaError(_FORKED)
    _, meaning = cu.cuGetErrorString(cu.CUresult(status))
    kind = OutOfMemoryError if status == _OUT_OF_MEMORY else CudaError
    return kind(f"{function} failed with {cu.CUresult(status).name}: {(meaning or b'').decode()}")


def call(function: str, *arguments: Any) -> Any:
    """Call a driver function by name, and return its first result if it has one."""
    status, *results = getattr(cu, function)(*arguments)
    if status:
        raise failure(function, int(status))
    return results[0] if results else None


@functools.cache
def _start() -> str | None:
    global _started_in
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError:  # how the bindings report that libcuda is absent
        return "no NVIDIA driver is installed"
    if status == _NOT_INITIALIZED:
        raise CudaError(_FORKED)
    if status:
        return f"the NVIDIA driver found no usable GPU ({status.name})"
    _started_in = os.getpid()
    return None


def why_absent() -> str | None:
    """Why there is no GPU, or None if there is one. Starts CUDA."""
    return _start()


def version() -> int:
    """The newest CUDA that the driver supports: 13000 for 13.0."""
    return call("cuDriverGetVersion")


def is_started() -> bool:
    """Whether CUDA was started by this very process, and not by the parent of a fork."""
    return _started_in == os.getpid()


def require() -> None:
    if reason := why_absent():
        raise NoDeviceError(f"a GPU is needed, but {reason}. `cutlass-ops doctor` says more")
    if not is_started():
        raise CudaError(_FORKED)


@functools.cache
def raw_function(name: str, may_block: bool = False) -> Any:
    """A driver function that is quicker to call than through the bindings, as it converts nothing.

    Every argument must be a ctypes pointer or None.
    """
    prototype = ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE  # only the first releases the GIL
    function: Any = prototype(ctypes.c_int)(int(call("cuGetProcAddress", name.encode(), 12000, 0)))
    function.argtypes = None
    return function
