"""alpha and beta, and what a kernel must know of them. This is on the warm path."""

from dataclasses import dataclass
from typing import Any

from ..frontends.registry import is_traced
from ..problems.epilogue import Scalars
from . import checks

_PLAIN_NUMBERS = (int, float)
_DEFAULTS = (1, 1), True, Scalars.ONES


class UnitScale(float):
    """An alpha of 1 that came from a scale. Like any other scale, it makes the result of integer operands a float."""


@dataclass(frozen=True, eq=False)
class DynamicScalar:
    """alpha or beta while a graph is traced, as an array without axes whose value is known only when that runs."""

    array: Any
    is_complex: bool

    def conjugate(self) -> "DynamicScalar":
        return DynamicScalar(self.array.conj_physical(), True) if self.is_complex else self


def _checked(name: str, value: Any) -> tuple[Any, bool]:
    """A scalar, and whether it is complex."""
    if isinstance(value, DynamicScalar):
        return value, value.is_complex
    value = value if type(value) is UnitScale else checks.number(name, value)
    return value, type(value) is complex


def classified(alpha: Any, beta: Any, c: Any) -> tuple[tuple[complex, complex], bool, Scalars]:
    """Checks alpha and beta. Returns the two, whether `c` is read, and the kind of scalars that a kernel must apply."""
    if type(alpha) is type(beta) is int and alpha == beta == 1:
        return _DEFAULTS
    kind = None
    if type(alpha) not in _PLAIN_NUMBERS or type(beta) not in _PLAIN_NUMBERS:
        if is_traced():  # the operator checks them
            return (alpha, beta), True, Scalars.REAL
        (alpha, alpha_is_complex), (beta, beta_is_complex) = _checked("alpha", alpha), _checked("beta", beta)
        if alpha_is_complex or (c is not None and beta_is_complex):
            kind = Scalars.COMPLEX
        elif type(alpha) is UnitScale:
            kind = Scalars.REAL
    kind = kind or (Scalars.ONES if alpha == 1 and (c is None or beta in (0, 1)) else Scalars.REAL)
    return (alpha, beta), beta != 0, kind


def with_scales(
    scalars: tuple[complex, complex], kind: Scalars, scale_a: Any, scale_b: Any
) -> tuple[tuple[complex, complex], Scalars, Any, Any]:
    """Folds a scale that is a number into alpha. Under a tracer, the operator sees to that."""
    (alpha, beta), scales = scalars, {"scale_a": scale_a, "scale_b": scale_b}
    for name, scale in scales.items():
        if scale is not None and not is_traced() and checks.is_number(scale):
            alpha, scales[name] = alpha * checks.number(name, scale), None
            kind = Scalars.COMPLEX if type(alpha) is complex else max(kind, Scalars.REAL)
            alpha = UnitScale(1) if alpha == 1 and kind is Scalars.REAL else alpha
    return (alpha, beta), kind, scales["scale_a"], scales["scale_b"]
