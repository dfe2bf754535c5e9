"""Evaluates an epilogue's expression in NumPy."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..problems.expression import Expression, Node, Type

_CHUNK = 1 << 14
_OF_SCIPY = "erf", "erfc", "expit"


def _operation(name: str, *operands: Any) -> Any:
    if name == "fma":
        return operands[0] * operands[1] + operands[2]
    if name not in _OF_SCIPY:
        return getattr(np, name)(*operands)
    special = importlib.import_module("scipy.special")  # slow to import, and seldom needed
    return getattr(special, name)(*operands, dtype=np.float64)  # in float32, 1 + erf(x) would cancel for negative x


def evaluated(
    expression: Expression, acc: np.ndarray, arguments: Sequence[np.ndarray], scalars: Sequence[complex]
) -> np.ndarray:
    """Goes chunk by chunk, since the temporaries are many times as large as `acc`."""
    real = acc.real.dtype
    dtypes: Any = {Type.BOOL: np.bool_, Type.INT64: np.int64, Type.REAL: real, Type.FLOAT64: np.float64}

    def compute(node: Node, *operands: Any) -> Any:
        match node.operation:
            case "acc" | "argument":
                whole = chunks[0 if node.source is None else 1 + node.source]
                value: Any = whole.imag if node.part == "imag" else whole.real
            case "number":
                value = scalars[node.source].real
            case "constant":
                value = float.fromhex(node.source)
            case "cast":
                (value,) = operands
            case name:
                return _operation(name, *operands)
        return np.asarray(value).astype(dtypes[node.type], copy=False)

    result = np.empty(acc.shape, np.result_type(real, np.complex64) if expression.is_complex else real)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    modes: Any = [["writeonly"], *[["readonly"]] * (1 + len(arguments))]
    with np.nditer([result, acc, *arguments], flags, modes, buffersize=_CHUNK) as iterator:
        for target, *chunks in iterator:  # noqa: B007, as `compute` reads it
            for part, values in zip((target.real, target.imag), expression.evaluate(compute), strict=False):
                part[...] = values
    return result
