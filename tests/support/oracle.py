"""Expected results, from float64 NumPy and SciPy."""

import ml_dtypes
import numpy as np
from scipy import special

BF16, F16, F32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16), np.dtype(np.float32)
F64, C64, C128, I8, I32 = map(np.dtype, ("float64", "complex64", "complex128", "int8", "int32"))
E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)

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
    if np.dtype(dtype).kind == "c":
        return (integers(random, shape, F32) + 1j * integers(random, shape, F32)).astype(dtype)
    return random.integers(-3, 4, shape, np.int8).astype(np.float32).astype(dtype)


def wide(values):
    return np.asarray(values).astype(C128 if np.iscomplexobj(values) else F64)


def product(a, b, c=None, bias=None, alpha=1, beta=1, activation=None, scale_a=1, scale_b=1):
    rows = wide(scale_a)[:, None] if np.ndim(scale_a) == 1 else wide(scale_a)
    result = alpha * rows * wide(scale_b) * (wide(a) @ wide(b))
    if c is not None:
        result = result + beta * wide(c)
    if bias is not None:
        result = result + wide(bias)
    return ACTIVATIONS[activation](result)


def assert_exact(actual, expected):
    """`actual` is `expected`, rounded once."""
    assert actual.shape == np.shape(expected)
    if actual.dtype in (E4M3, E5M2):
        largest = float(ml_dtypes.finfo(actual.dtype).max)
        expected = np.where(np.isinf(expected), expected, np.clip(expected, -largest, largest))
    np.testing.assert_array_equal(wide(actual), wide(np.asarray(expected).astype(actual.dtype)))


def assert_close(actual, expected, a, b):
    """Within one rounding of the result, and a few of float32 on the sum of magnitudes."""
    assert actual.shape == expected.shape
    rounding = float(ml_dtypes.finfo(actual.dtype).eps) / 2 * np.abs(expected)
    bound = rounding + 2**-21 * (np.abs(wide(a)) @ np.abs(wide(b)) + np.abs(expected) + 1)
    excess = np.abs(wide(actual) - expected) / bound
    assert np.all(excess <= 1), f"the error is up to {np.max(excess):.2f} times its bound"
