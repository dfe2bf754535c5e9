"""The shape and the dtype of any library's array, for functions that look at their arguments before they call an op."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..frontends.base import address_and_spec
from ..frontends.registry import frontend_of
from ..problems import dtypes
from . import checks


def shape_of(array: Any, name: str) -> Sequence[int]:
    if hasattr(array, "ndim") and hasattr(array, "shape"):
        return array.shape
    return address_and_spec(frontend_of(array, name).describe(array, name, writable=False))[1].shape


def dtype_of(array: Any, name: str) -> dtypes.DType:
    if hasattr(array, "dtype") and (own := dtypes.name_of(array.dtype)) in dtypes.BY_NAME:
        return dtypes.BY_NAME[own]
    return checks.read_dtype(name, address_and_spec(frontend_of(array, name).describe(array, name, writable=False))[1])


def checked_axis(name: str, axis: Any, owner: str, rank: int) -> int:
    if not isinstance(axis, numbers.Integral):
        raise TypeError(f"{name} holds {axis!r}, and an axis must be a whole number")
    if not -rank <= int(axis) < rank:
        raise np.exceptions.AxisError(f"{name} holds {axis}, but {owner} has {rank} axes")
    return int(axis) % rank


def distinct_axes(given: Any, owner: str, rank: int) -> list[int]:
    axes = [
        checked_axis("axes", axis, owner, rank) for axis in (given if isinstance(given, tuple | range) else [given])
    ]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axes names an axis of {owner} more than once: {given}")
    return axes
