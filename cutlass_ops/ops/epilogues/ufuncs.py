"""The operations that an epilogue's function may use, by numpy's and scipy.special's names."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
TESTS = "isnan", "isinf", "isfinite", "signbit"
LOGICAL = "logical_and", "logical_or", "logical_xor", "logical_not"
EXACT = "add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum"
"""Those that keep integers as they are."""
FLOATING = (
    *("divide", "fma", "fmod", "remainder", "power", "sqrt", "cbrt", "hypot", "copysign", "fmax", "fmin"),
    *("floor", "ceil", "trunc", "rint", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"),
    *("arcsinh", "arccosh", "arctanh", "erf", "erfc", "expit"),
)
BITWISE = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


def _floor_divide(x: Any, y: Any) -> Any:
    """The floor of a rounded quotient could be one too large."""
    rest = np.fmod(x, y)
    return np.where(y == 0, x / y, np.rint((x - rest) / y) - ((rest != 0) & ((rest < 0) != (y < 0))))


DERIVED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("positive", "conjugate", "real"), lambda x: x),
    "imag": lambda x: 0,
    "angle": lambda x: np.arctan2(0, x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": abs,
    "round": np.rint,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x)),
    "heaviside": lambda x, middle: np.where(x > 0, 1, np.where(x < 0, 0, np.where(x == 0, middle, x))),
    "floor_divide": _floor_divide,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
"""For real operands, in terms of the others."""

SUPPORTED = frozenset((*COMPARISONS, *TESTS, *LOGICAL, *EXACT, *FLOATING, *BITWISE, *DERIVED, "where"))


def _divide(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """Smith's method, which squares nothing and so does not overflow early."""
    is_wide = abs(c) >= abs(d)
    large, small = np.where(is_wide, c, d), np.where(is_wide, d, c)
    ratio = np.where(small == 0, 0, small / large)
    size = large + small * ratio
    real = np.where(is_wide, a + b * ratio, a * ratio + b) / size
    return real, np.where(is_wide, b - a * ratio, b * ratio - a) / size


def _exp(a: Any, b: Any) -> tuple[Any, Any]:
    size = np.exp(a)
    return size * np.cos(b), size * np.sin(b)


OF_COMPLEX: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "divide": _divide,
    "reciprocal": lambda a, b: _divide(1, 0, a, b),
    "square": lambda a, b: (a * a - b * b, 2 * a * b),
    "positive": lambda a, b: (a, b),
    "negative": lambda a, b: (-a, -b),
    "conjugate": lambda a, b: (a, -b),
    "exp": _exp,
    "log": lambda a, b: (np.log(np.hypot(a, b)), np.arctan2(b, a)),
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "absolute": np.hypot,
    "angle": lambda a, b: np.arctan2(b, a),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda a, b: np.isnan(a) | np.isnan(b),
    "isinf": lambda a, b: np.isinf(a) | np.isinf(b),
    "isfinite": lambda a, b: np.isfinite(a) & np.isfinite(b),
    "where": lambda p, q, a, b, c, d: (np.where(is_true := (p != 0) | (q != 0), a, c), np.where(is_true, b, d)),
}
"""Each takes the real and imaginary parts of its operands in turn, and gives a real value or a pair of parts."""
