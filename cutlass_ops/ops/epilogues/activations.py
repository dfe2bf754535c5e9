"""The named activations, as epilogue functions. All keep NaN."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...problems.expression import Expression
from .promotion import with_constants
from .tracing import apply, record


def _gelu_tanh(x: Any) -> Any:
    """(1 + tanh(u)) / 2 is expit(2u), which is cheaper and does not cancel for negative u."""
    return x * apply("expit", 2 * math.sqrt(2 / math.pi) * x * apply("fma", 0.044715 * x, x, 1))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5))),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * apply("expit", x),
    "sigmoid": functools.partial(apply, "expit"),
    "tanh": np.tanh,
    "leaky_relu": lambda x: np.where(x < 0, 0.01 * x, x),
}


@functools.cache
def expression_of(name: str) -> Expression:
    return with_constants(record(ACTIVATIONS[name], ()), name)
