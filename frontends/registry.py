"""Finds an array's frontend. A library's adapter is imported only once one of its arrays is seen."""

import importlib
import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import wrapt

from .base import DeviceBuffer, Frontend, NativeFrontend

_BY_PACKAGE = {"numpy": "numpy", "torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "dask": "dask"}
_BY_PROTOCOL = {"__dlpack__": "dlpack", "__cuda_array_interface__": "array_interface"}

by_type: dict[type, Frontend] = {}

_is_dynamo_compiling: Callable[[], bool] = bool  # which gives False, until torch is imported


def _note_compiler(compiler: Any) -> None:
    global _is_dynamo_compiling
    _is_dynamo_compiling = getattr(compiler, "is_dynamo_compiling", bool)


wrapt.register_post_import_hook(_note_compiler, "torch.compiler")


def is_traced() -> bool:
    """Whether torch.compile is reading the caller's Python, and so meets a call before any array is seen."""
    return _is_dynamo_compiling()  # a tracer that read sys.modules would fail when any thread imports a module


def _load(module: str) -> Any:
    return importlib.import_module(f"{__package__}.{module}").frontend


def _module_for(array: Any) -> str | None:
    packages = (ancestor.__module__.partition(".")[0] for ancestor in type(array).__mro__)
    if module := next(filter(None, map(_BY_PACKAGE.get, packages)), None):
        return module if hasattr(type(array), "shape") and hasattr(type(array), "ndim") else None
    return next((module for protocol, module in _BY_PROTOCOL.items() if hasattr(array, protocol)), None)


def frontend_of(array: Any, name: str) -> Frontend:
    if type(array) not in by_type:
        module = _module_for(array)
        if module is None:
            raise TypeError(
                f"{name} is of type {type(array).__name__}, not an array; pass a numpy, CuPy or torch array, "
                "or one with __dlpack__ or __cuda_array_interface__"
            )
        by_type[type(array)] = _load(module).for_type(type(array))
    return by_type[type(array)]


def as_array(given: Any) -> Any:
    """What numpy would take for an array becomes a numpy array, unless it is some library's array already."""
    if is_traced() or type(given) in by_type or _module_for(given):
        return given
    return np.asarray(given) if isinstance(given, Sequence | Number) or hasattr(given, "__array__") else given


def native_frontends_in_use() -> list[NativeFrontend]:
    frontends = (_load(module) for package, module in _BY_PACKAGE.items() if sys.modules.get(package))
    return [frontend for frontend in frontends if isinstance(frontend, NativeFrontend)]


class _BufferFrontend(Frontend):
    """For memory that the package itself has put on the GPU."""

    def describe(self, array: DeviceBuffer, name: str, writable: bool) -> DeviceBuffer:
        return array

    def storage(self, array: DeviceBuffer, described: Any) -> range:
        return range(array.address, array.address + len(array.spec.span))


by_type[DeviceBuffer] = _BufferFrontend()
