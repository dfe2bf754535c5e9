"""Builds the key under which a call's decisions are cached. Lists of products have their own, in warm_lists.py."""

from collections.abc import Hashable, Sequence
from typing import Any

from .. import settings
from ..frontends.registry import by_type

Rows = Sequence[Sequence[int]]
"""For each array, the numbers of rows that it may have without changing the key."""


def key_of(facts: Hashable, arrays: Sequence[Any], rows: Rows | None = None) -> tuple[Hashable | None, list[int]]:
    """The key of a call, and its arrays' addresses. `facts` are whatever else the cached decision depends on.

    The key is None for bad input and for a new type of array, which only the full path can handle.
    """
    addresses: list[int] = []
    try:
        parts = [facts, settings.generation, by_type[type(arrays[0])].thread_state()]
        for array in arrays:
            if array is None:
                addresses.append(0)
                parts.append(None)
                continue
            address, signature = by_type[type(array)].signature(array)
            if rows and len(shape := signature[0]) == 2 and shape[0] in (counts := rows[len(addresses)]):
                signature = shape[0] == counts[0], shape[0] == counts[-1], shape[1], signature[1:]
            addresses.append(address)
            parts += (signature, address % 16 if address else None)
    except Exception:
        return None, addresses
    return tuple(parts), addresses
