"""The epilogue, in NumPy."""

import importlib
from collections.abc import Sequence

import numpy as np

from ..problems.dtypes import DType
from ..problems.epilogue import FIRST_NUMBER, Epilogue, Scalars
from .expression import evaluated


def saturated(values: np.ndarray, dtype: DType) -> np.ndarray:
    """With the finite values that are beyond a float8 dtype at its ends."""
    if not dtype.is_float8:
        return values
    largest = float(importlib.import_module("ml_dtypes").finfo(dtype.numpy).max)
    return np.where(np.isinf(values), values, np.clip(values, -largest, largest))


def finish(
    product: np.ndarray,
    terms: dict[str, np.ndarray],
    scalars: Sequence[complex],
    epilogue: Epilogue,
    arguments: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """The epilogue's values, not yet rounded."""
    alpha, beta = (1, 1) if epilogue.scalars is Scalars.ONES else scalars[:FIRST_NUMBER]
    result = product if alpha == 1 else alpha * product
    for scale in sorted(terms.keys() & {"scale_a", "scale_b"}):
        result = result * terms[scale]
    if "c" in terms:
        result = result + beta * terms["c"]
    if "bias" in terms:
        result = result + terms["bias"]
    if epilogue.function:
        result = evaluated(epilogue.function, result, arguments, scalars)
    return saturated(result, epilogue.out.dtype)
