"""alpha and beta, and what a kernel must know of them. This is on the warm path."""

from typing import Any

from ..problem import Scalars
from . import checks

_PLAIN_NUMBERS = (int, float)
_ONES, _REAL = Scalars.ONES, Scalars.REAL


def classified(alpha: Any, beta: Any, c: Any) -> tuple[complex, complex, Scalars]:
    if type(alpha) not in _PLAIN_NUMBERS or type(beta) not in _PLAIN_NUMBERS:
        alpha, beta = checks.number("alpha", alpha), checks.number("beta", beta)
        if type(alpha) is complex or (c is not None and type(beta) is complex):
            return alpha, beta, Scalars.COMPLEX
    return alpha, beta, _ONES if alpha == 1 and (c is None or beta in (0, 1)) else _REAL


def with_scales(alpha: complex, kind: Scalars, scale_a: Any, scale_b: Any) -> tuple[complex, Scalars, Any, Any]:
    """A scale that is a number becomes part of alpha."""
    scales = {"scale_a": scale_a, "scale_b": scale_b}
    for name, scale in scales.items():
        if scale is not None and checks.is_number(scale):
            alpha, scales[name] = alpha * checks.number(name, scale), None
            kind = Scalars.COMPLEX if type(alpha) is complex else max(kind, _REAL)
    return alpha, kind, scales["scale_a"], scales["scale_b"]
