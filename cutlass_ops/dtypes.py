"""One row per element type. Names are numpy's, and every array library is translated to them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

_DLPACK_FLOAT, _DLPACK_BFLOAT = 2, 4


@dataclass(frozen=True)
class DType:
    name: str
    numpy: np.dtype
    cpp: str
    dlpack_code: int
    wgmma: str | None
    """Its name in CuTe's MMA atoms; None if it can be a result or an addend, but not a factor."""

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    def __str__(self) -> str:
        return self.name


float16 = DType("float16", np.dtype(np.float16), "__half", _DLPACK_FLOAT, "F16")
bfloat16 = DType("bfloat16", np.dtype(ml_dtypes.bfloat16), "__nv_bfloat16", _DLPACK_BFLOAT, "BF16")
float32 = DType("float32", np.dtype(np.float32), "float", _DLPACK_FLOAT, None)

BY_NAME = {dtype.name: dtype for dtype in (float16, bfloat16, float32)}


def name_of(dtype: Any) -> str:
    """The name of a dtype given as a string, or as numpy, CuPy, JAX or torch spells it."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return str(dtype)
