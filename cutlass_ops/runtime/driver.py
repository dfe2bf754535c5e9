"""Checked calls into the CUDA driver. Nothing is loaded or started before the first one."""

import ctypes
import functools
import importlib
import os
from typing import Any

from ..errors import CudaError, NoDeviceError, OutOfMemoryError

INSTALL_FOR_CUDA_12 = 'pip install ".[cu12]" in your clone of cutlass_ops'
_OLDEST_VERSION = 12010
"""The first that takes more than 4 KB of kernel arguments, as the tables of lists need."""
_LIBRARY = "libcuda.so.1"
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


def _why_not_loaded(error: Exception) -> str:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError as cause:
        if str(cause).startswith(f"{_LIBRARY}: cannot open"):
            return "no NVIDIA driver is installed"
        error = cause
    return f"the NVIDIA driver is installed, but could not be loaded ({str(error).splitlines()[0]})"


@functools.cache
def _start() -> str | None:
    global _started_in
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:  # how the bindings report that they could not load libcuda
        return _why_not_loaded(error)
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


def supported_cuda() -> str:
    """The driver's `version` in words, such as "CUDA 12.8"."""
    return f"CUDA {version() // 1000}.{version() % 1000 // 10}"


def installed_version() -> int | None:
    """The driver's `version`, or None without a driver. It does not start CUDA."""
    try:
        return version()
    except (RuntimeError, CudaError):
        return None


def bindings_major() -> int:
    """The major version of CUDA that cuda.bindings was built for."""
    return int(importlib.import_module("cuda.bindings").__version__.partition(".")[0])


def why_unsuitable() -> str | None:
    """Why the installed driver cannot run our kernels, with the remedy, or None if it can."""
    found = f"the NVIDIA driver supports {supported_cuda()}"
    if version() < _OLDEST_VERSION:
        return f"{found}, and 12.1 is needed: install driver 530 or newer"
    if version() // 1000 < bindings_major():
        return f"{found}, but this installation is for CUDA {bindings_major()}: {INSTALL_FOR_CUDA_12}"
    return None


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
