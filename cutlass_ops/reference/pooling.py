"""Pooling through a map, and its gradient, in NumPy."""

import numpy as np

from ..problems.pooling import Pooling
from ..problems.sparse_maps import LinkLayout
from .sparse import table_in


def _pairs(job: Pooling, links: np.ndarray, target_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The target and the source of each link."""
    if isinstance(layout := job.forward.layout, LinkLayout):
        table = table_in(links, layout, target_count)
        return np.nonzero(table >= 0)[1], table[table >= 0]
    starts, rows = (links[layout.parts[name].start :] for name in ("starts", "rows"))
    sizes = np.diff(starts[: target_count + 1])
    if job.reduce == "first":
        return np.flatnonzero(sizes), rows[starts[np.flatnonzero(sizes)]]
    return np.repeat(np.arange(target_count), sizes), rows[: starts[target_count]]


def _reduced(ufunc: np.ufunc, rows: np.ndarray, places: np.ndarray, count: int, start: float = 0) -> np.ndarray:
    totals = np.full((count, rows.shape[1]), start, np.float64)
    ufunc.at(totals, places, rows)
    return totals


def pooled(job: Pooling, values: np.ndarray | None, scores: np.ndarray | None, links: np.ndarray) -> np.ndarray:
    """A job's result, before rounding. `links` lead forwards."""
    count = len(values) if job.is_gradient and values is not None else job.out.lines
    targets, sources = _pairs(job, links, count)
    is_chosen = np.ones((len(sources), 1), bool)
    if scores is not None:
        peaks = _reduced(np.maximum, scores := scores[sources], targets, count, -np.inf)
        is_chosen = (scores == peaks[targets]) | np.isnan(scores)
    counts = _reduced(np.add, is_chosen.astype(np.float64), targets, count)
    if values is None:
        return np.where(counts > 0, peaks, 0)
    divisors = np.maximum(counts, 1) if job.reduce in ("max", "mean") else 1
    if job.is_gradient:
        return _reduced(np.add, np.where(is_chosen, (values / divisors)[targets], 0), sources, job.out.lines)
    return _reduced(np.add, np.where(is_chosen, values[sources], 0), targets, count) / divisors
