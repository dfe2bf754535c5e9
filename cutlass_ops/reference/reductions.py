"""Reductions along the last axis, in NumPy's functions. They also join the partial results of panels and chunks."""

from typing import Any

import numpy as np

from ..problems.reductions import Reduction


def _logsumexp(values: Any) -> Any:
    if not values.shape[-1]:
        return values.sum(-1, keepdims=True) - np.inf
    largest = values.max(-1, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    return shift + np.log(np.exp(values - shift).sum(-1, np.float64, keepdims=True))


def _places(reduction: Reduction, values: Any) -> Any:
    if reduction.kind in ("max", "min"):
        return getattr(values, f"arg{reduction.kind}")(-1)[..., None]
    if reduction.kind == "smallest":
        return np.argsort(values, kind="stable")[..., : reduction.kept]
    # Backwards twice, so that ties still go to the lowest place.
    return values.shape[-1] - 1 - np.argsort(values[..., ::-1], kind="stable")[..., ::-1][..., : reduction.kept]


def reduced(reduction: Reduction, values: Any, indices: Any = None) -> tuple[Any, Any]:
    """The results, and the indices of those that are selected. Both keep the axis. The default indices are places."""
    if reduction.kind == "sum":
        wide = np.result_type(values.dtype, float) if values.dtype.kind in "fc" else None
        return values.sum(-1, wide, keepdims=True), None
    if reduction.kind == "logsumexp":
        return _logsumexp(values), None
    places = _places(reduction, values)
    selected = places if indices is None else np.take_along_axis(indices, places, -1)
    return np.take_along_axis(values, places, -1), selected
