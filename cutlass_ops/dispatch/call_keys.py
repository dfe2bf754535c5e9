"""Builds the one key under which every bound call is found: eager calls, lists, sparse maps and gradients."""

import enum
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import settings
from ..frontends.registry import by_type

_MOST_NUMBERS = 6
"""In one option: a pair of paddings for each of three axes."""

Key = tuple[Any, ...]
"""Each array's signature or None, and then the settings' generation, the modes of the first array's library, and
whether the first two arrays share an address, as those of a Gram product do."""


def key_of(arrays: Sequence[Any], rows: Iterable[tuple[int, int]] = ()) -> tuple[Key | None, list[int]]:
    """All that a decision may depend on about some arrays and this thread, and the arrays' addresses.

    `rows` pairs a slot with a number of rows. If its array has that many, the key leaves the number out.
    The key is None for bad input, and for arrays that only the full path can handle.
    """
    addresses, slot = [0] * len(arrays), 0
    try:
        parts: list[Any] = [*arrays, settings.generation, by_type[type(arrays[0])].thread_state()]
        for array in arrays:
            if array is not None:
                addresses[slot], parts[slot] = by_type[type(array)].signature(array)
            slot += 1
    except Exception:
        return None, addresses
    parts.append(addresses[0] == addresses[slot > 1])
    for slot, count in rows:
        if (signature := parts[slot]) and signature.rows == count:
            parts[slot] = signature.without_rows
    return tuple(parts), addresses


def key_of_rows(arrays: Sequence[Any], grain: Callable[[int], int]) -> tuple[Hashable, list[int]]:
    """Like `key_of`, for arrays that all have the same number of rows. The key holds only its `grain`."""
    key, addresses = key_of(arrays)
    shapes = [array.shape for array in arrays if array is not None] if key else []
    if not key or not all(shape and shape[0] == shapes[0][0] for shape in shapes):
        return None, addresses
    signatures, state = key[: len(arrays)], key[len(arrays) :]
    return (grain(shapes[0][0]), *[own and own.without_rows for own in signatures], state), addresses


def plain(value: Any) -> Any:
    """An option by its value: lists become tuples, and any library's small arrays become numbers or tuples.

    Calls are bound only under plain options, since a list or an array can change.
    """
    if value is None or type(value) in (int, str, bool):
        return value
    if isinstance(value, (list, tuple)):
        return tuple(map(plain, value))
    is_array = not isinstance(value, (type, np.dtype, enum.Enum)) and hasattr(value, "tolist")
    return plain(value.tolist()) if is_array and math.prod(getattr(value, "shape", ())) <= _MOST_NUMBERS else value
