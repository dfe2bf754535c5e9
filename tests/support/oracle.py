"""Expected results, from float64 NumPy and SciPy."""

import ml_dtypes
import numpy as np
from scipy import special

BF16, F16, F32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16), np.dtype(np.float32)

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "tanh": np.tanh,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
}


def integers(random, shape, dtype=F16):
    """Small enough that float32 sums of their products are exact, in any order."""
    return random.integers(-3, 4, shape, np.int8).astype(np.float32).astype(dtype)


def wide(values):
    return np.asarray(values).astype(np.float64)


def product(a, b, c=None, bias=None, alpha=1, beta=1, activation=None):
    result = alpha * (wide(a) @ wide(b))
    if c is not None:
        result = result + beta * wide(c)
    if bias is not None:
        result = result + wide(bias)
    return ACTIVATIONS[activation](result)


def assert_exact(actual, expected):
    """`actual` is `expected`, rounded once."""
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(wide(actual), wide(np.asarray(expected).astype(actual.dtype)))


def assert_close(actual, expected, a, b):
    """Within one rounding of the result, and a few of float32 on the sum of magnitudes."""
    assert actual.shape == expected.shape
    rounding = float(ml_dtypes.finfo(actual.dtype).eps) / 2 * np.abs(expected)
    bound = rounding + 2**-21 * (np.abs(wide(a)) @ np.abs(wide(b)) + np.abs(expected) + 1)
    excess = np.abs(wide(actual) - expected) / bound
    assert np.all(excess <= 1), f"the error is up to {np.max(excess):.2f} times its bound"
