"""Hooks on CuPy's products: its functions, and the methods of its arrays."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from ...ops.einsum import dot, einsum, tensordot
from ...ops.gemm import gemm
from ...problems import dtypes
from .hooks import ARRAY, Declined, Hook

_thread = threading.local()


def _einsum(*arguments: Any, optimize: Any = False, **keywords: Any) -> Any:
    return einsum(*arguments, optimize=optimize or True, **keywords)


class CupyHook(Hook):
    array_type = cupy.ndarray

    def __init__(self, owner: Any, attribute: str, ours: Callable[..., Any], *keywords: str) -> None:
        super().__init__(f"cupy.{'ndarray.' * (owner is cupy.ndarray)}{attribute}")
        self._owner, self._attribute, self._ours, self._keywords = owner, attribute, ours, set(keywords)

    def prepared(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        operands = arguments[1:] if self._ours is _einsum else arguments[:2]
        if self._ours is _einsum and not (isinstance(arguments[0], str) and len(operands) > 1):
            raise Declined("it has one operand, or no string of subscripts")
        if len(operands) < 2 or not all(type(own) is cupy.ndarray and own.ndim for own in operands):
            raise Declined("its operands are not all CuPy arrays with axes")
        if sum(isinstance(own, cupy.ndarray) for own in arguments) > len(operands) or keywords.keys() - self._keywords:
            raise Declined("it has out=, or another option")
        if not all(own.dtype.name in dtypes.BY_NAME for own in operands):
            raise Declined("we lack its dtype")
        dtype = np.result_type(*(own.dtype for own in operands))  # CuPy keeps int8
        run = functools.partial(self._ours, out_dtype=dtype) if dtype.itemsize == 1 else self._ours
        if self._ours is _einsum:
            return run
        return lambda *arguments, **keywords: _in_c_order(run(*arguments, **keywords))

    def _call(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if getattr(_thread, "is_inside", False):  # CuPy's einsum calls its matmul
            return original(*arguments, **keywords)
        key = [
            (ARRAY, own.shape, own.strides, own.dtype, own.data.device_id, type(own))
            if isinstance(own, cupy.ndarray)
            else _option(own)
            for own in (*arguments, *keywords.values())
        ]
        _thread.is_inside = True
        try:
            theirs = functools.partial(original, *arguments, **keywords)
            return self.serve((*key, *keywords), arguments, keywords, theirs, False)
        finally:
            _thread.is_inside = False

    def put_on(self) -> None:
        original, self._own = getattr(self._owner, self._attribute), vars(self._owner).get(self._attribute)

        @functools.wraps(original, updated=())
        def hook(*arguments: Any, **keywords: Any) -> Any:
            # A name that was imported inside a block outlives it.
            return self._call(original, *arguments, **keywords) if self.is_on else original(*arguments, **keywords)

        setattr(self._owner, self._attribute, hook)

    def take_off(self) -> None:
        if self._own is None:  # it was inherited
            delattr(self._owner, self._attribute)
        else:
            setattr(self._owner, self._attribute, self._own)


def _in_c_order(result: cupy.ndarray) -> cupy.ndarray:
    return result if result.flags.c_contiguous else result.copy()


def _option(value: Any) -> Any:
    """What stands in a key for an argument that is no CuPy array."""
    if isinstance(value, (list, tuple)):
        return tuple(map(_option, value))
    return value if isinstance(value, (str, int)) else type(value)


HOOKS = (
    CupyHook(cupy, "matmul", gemm),
    CupyHook(cupy.ndarray, "__matmul__", gemm),
    CupyHook(cupy, "dot", dot),
    CupyHook(cupy.ndarray, "dot", dot),
    CupyHook(cupy, "tensordot", tensordot, "axes"),
    CupyHook(cupy, "einsum", _einsum, "optimize"),
)
