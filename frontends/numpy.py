"""numpy. Subclasses such as np.matrix count as plain arrays."""

import sys
from typing import Any

import numpy as np

from .base import Frontend, read_only
from .signatures import Signature, SignatureTable

_signatures = SignatureTable()


class NumpyFrontend(Frontend):
    def describe(self, array: Any, name: str, writable: bool) -> np.ndarray:
        if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass {name}.filled(0)")
        if writable and not array.flags.writeable:
            raise read_only(name)
        return np.asarray(array)

    def signature(self, array: Any) -> tuple[int, Signature]:
        if type(array) is not np.ndarray:
            raise LookupError
        return array.ctypes.data, _signatures[array.shape, array.strides, 0, array.dtype]

    def adopt(self, result: np.ndarray, like: Any) -> Any:
        return result[()] if result.ndim == 0 else result  # as numpy.matmul gives a scalar


frontend = NumpyFrontend()
