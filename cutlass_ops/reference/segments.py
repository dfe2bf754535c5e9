"""Distinct sites and maps of segments in NumPy. They are those of the kernels, number for number."""

import numpy as np

from ..problems.sparse_maps import SegmentLayout
from .sparse import site_keys


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys that are not negative. Data loaders run this, and a plain sort is ten times quicker."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> 63 - bits:
        return np.argsort(keys, kind="stable")
    return np.sort(keys.astype(np.int64) << bits | np.arange(len(keys))) & (1 << bits) - 1


def distinct_sites(coordinates: np.ndarray, sides: tuple[int, ...], most: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `most` distinct sites in the order of their lowest rows, and the number of each row's site or -1.

    A row whose batch is negative has no site.
    """
    rows = np.flatnonzero(coordinates[:, 0] >= 0)
    keys = site_keys(coordinates, sides)[rows]
    order = stable_order(keys)
    rows, is_new = rows[order], np.diff(keys[order], prepend=-1) != 0
    is_lowest, numbers = np.zeros(len(coordinates), bool), np.full(len(coordinates), -1, np.int32)
    is_lowest[lowest := rows[is_new]] = True
    numbers[rows] = (is_lowest.cumsum() - 1)[lowest][is_new.cumsum() - 1]
    numbers[numbers >= most] = -1
    return coordinates.take(np.flatnonzero(is_lowest)[:most], axis=0).astype(np.int32, copy=False), numbers


def sorted_rows(numbers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `count` segments starts and the last one ends, and the rows in their order. -1 is no segment."""
    keys = np.where(numbers < 0, count, numbers)
    return np.append(0, np.bincount(keys, minlength=count)[:count].cumsum()), stable_order(keys)


def links_of(numbers: np.ndarray, count: int, layout: SegmentLayout) -> np.ndarray:
    (starts, rows), spare = sorted_rows(numbers, count), np.full(layout.sources - len(numbers), -1)
    starts = np.pad(starts, (0, layout.targets - count), "edge")
    return np.concatenate([[len(numbers), count], starts, rows, spare, numbers, spare]).astype(np.int32)
