"""Decides who runs a numpy callable on DeviceArrays: our kernels, a view, CuPy, or else numpy on a copy."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dispatch import backend
from ...frontends import DeviceArray
from . import in_numpy, products, views

_OWN = products.FUNCTIONS | views.FUNCTIONS
"""Each returns NotImplemented for arguments that it leaves to the others."""
_NOT_IN_CUPY = AttributeError, LookupError, NotImplementedError, TypeError, ValueError
"""What CuPy raises for arguments that it lacks. If they are wrong, numpy then says so in its own words."""
_MIXABLE = None, np.ndarray.__array_ufunc__, DeviceArray.__array_ufunc__

_warned: set[Any] = set()


@functools.cache
def _in_cupy() -> Any:
    """The module that calls CuPy, or else why that cannot be imported."""
    try:
        return importlib.import_module(".in_cupy", __package__)
    except ImportError as error:
        return f"CuPy cannot be imported ({error})"


def _name(function: Callable[..., Any]) -> str:
    owner = getattr(function, "__self__", None)
    return f"{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else function.__name__


def forward(lead: DeviceArray, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
    """The result of `function(*arguments, **keywords)`, on the GPU of `lead`."""
    if (own := _OWN.get(function)) and (result := own(*arguments, **keywords)) is not NotImplemented:
        return result
    if type(function) is np.ufunc and any(getattr(type(x), "__array_ufunc__", None) not in _MIXABLE for x in arguments):
        return NotImplemented  # another library's array, which may know what to do with ours
    if isinstance(in_cupy := _in_cupy(), str):
        subject, reason = "functions other than products", in_cupy
    else:
        try:
            return in_cupy.call(lead, function, arguments, keywords)
        except _NOT_IN_CUPY as error:
            subject, reason = _name(function), f"CuPy cannot run it ({type(error).__name__}: {error})"
    result = in_numpy.call(lead, function, arguments, keywords)
    if subject not in _warned:
        _warned.add(subject)
        backend.warn_the_user(f"cutlass_ops runs {subject} in numpy, on a downloaded copy, because {reason}")
    return result
