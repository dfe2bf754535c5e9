"""The numpy functions that run on our own kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...frontends.registry import as_array
from ...ops.einsum import dot, einsum, matmul, tensordot, vecdot
from ...ops.gemm import gemm


def _taking(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """One of our functions, for calls with no keywords but these and `out`."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not keywords.keys() <= {"out", *names}:
            return NotImplemented
        if type(keywords.get("out")) is tuple:  # as a ufunc gets it
            (keywords["out"],) = keywords["out"]
        return function(*arguments, **keywords)

    return call


def _einsum(*arguments: Any, optimize: Any = False, **keywords: Any) -> Any:
    """numpy's einsum of one operand may be a view, and ours never is. A path is always sought."""
    operands = len(arguments) - 1 if isinstance(arguments[0], str) else len(arguments) // 2
    return einsum(*arguments, optimize=optimize or True, **keywords) if operands > 1 else NotImplemented


def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def _vdot(a: Any, b: Any) -> Any:
    return vecdot(np.reshape(a, -1), np.reshape(b, -1))


def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *weights: Any,
    dtype: Any = None,
    **others: Any,
) -> Any:
    given = [as_array(own) for own in (m, y) if own is not None]
    if any(own is not None for own in (*weights, *others.values())) or not all(own.ndim in (1, 2) for own in given):
        return NotImplemented
    rows = [own[None] if own.ndim == 1 else own if rowvar else own.T for own in given]
    x = np.concatenate(rows) if y is not None else rows[0]
    x = x.astype(np.result_type(x.dtype, np.float64) if dtype is None else dtype, copy=False)
    freedom = x.shape[1] - (not bias if ddof is None else ddof)
    if freedom <= 0 or freedom % 1 or x.dtype.kind not in "fc" or not x.size:
        return NotImplemented  # numpy has its own warnings and errors for these
    x = x - x.mean(axis=1, keepdims=True)
    return gemm(x, x.T, conj_b=True, alpha=1 / freedom).squeeze()


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.matmul, np.linalg.matmul), _taking(matmul)),
    **dict.fromkeys((np.dot, np.ndarray.dot), _taking(dot)),
    **dict.fromkeys((np.tensordot, np.linalg.tensordot), _taking(tensordot, "axes")),
    **dict.fromkeys((np.vecdot, np.linalg.vecdot), _taking(vecdot, "axis")),
    np.einsum: _taking(_einsum, "optimize"),
    np.inner: _inner,
    np.vdot: _vdot,
    np.cov: _cov,
}
