"""The epilogue, in NumPy."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..problems.epilogue import Epilogue, Scalars

_CHUNK = 1 << 14


def _erf(x: np.ndarray) -> np.ndarray:
    special = importlib.import_module("scipy.special")  # slow to import, and only gelu needs it
    return special.erf(x, dtype=np.float64)  # in float32, 1 + erf(x) would cancel for negative x


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.where(x < 0, 0, x),
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def _activated(values: np.ndarray, activation: str) -> np.ndarray:
    """Applies an activation chunk by chunk, since its temporaries are several times as large as its input."""
    result = np.empty_like(values)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([values, result], flags, [["readonly"], ["writeonly"]], buffersize=_CHUNK) as chunks:
        for chunk, activated in chunks:
            activated[...] = _ACTIVATIONS[activation](chunk)
    return result


def finish(
    product: np.ndarray, terms: dict[str, np.ndarray], scalars: Sequence[complex], epilogue: Epilogue
) -> np.ndarray:
    """The epilogue's values, not yet rounded. Finite ones are saturated if the result is float8."""
    alpha, beta = (1, 1) if epilogue.scalars is Scalars.ONES else scalars
    result = product if alpha == 1 else alpha * product
    for scale in sorted(terms.keys() & {"scale_a", "scale_b"}):
        result = result * terms[scale]
    if "c" in terms:
        result = result + beta * terms["c"]
    if "bias" in terms:
        result = result + terms["bias"]
    if epilogue.activation:
        result = _activated(result, epilogue.activation)
    if epilogue.out.dtype.is_float8:
        largest = float(importlib.import_module("ml_dtypes").finfo(epilogue.out.dtype.numpy).max)
        return np.where(np.isinf(result), result, np.clip(result, -largest, largest))
    return result
