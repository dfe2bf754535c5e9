"""One row per element type. Names are numpy's, and every array library is translated to them."""

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

_DLPACK_FLOAT, _DLPACK_BFLOAT = 2, 4


def numpy_dtype(name: str) -> np.dtype:
    """Raises TypeError for a name that numpy cannot know."""
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")  # only now, as it takes longer to import than all the rest
    return np.dtype(name)


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    mantissa_bits: int
    cpp: str
    dlpack_code: int
    wgmma: str | None
    """Its name in CuTe's MMA atoms; None if it can be a result or an addend, but not a factor."""

    @property
    def numpy(self) -> np.dtype:
        return numpy_dtype(self.name)

    def __str__(self) -> str:
        return self.name


float16 = DType("float16", 2, 10, "__half", _DLPACK_FLOAT, "F16")
bfloat16 = DType("bfloat16", 2, 7, "__nv_bfloat16", _DLPACK_BFLOAT, "BF16")
float32 = DType("float32", 4, 23, "float", _DLPACK_FLOAT, None)

BY_NAME = {dtype.name: dtype for dtype in (float16, bfloat16, float32)}


def name_of(dtype: Any) -> str:
    """The name of a dtype given as a string, or as numpy, CuPy, JAX or torch spells it."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return str(dtype)
