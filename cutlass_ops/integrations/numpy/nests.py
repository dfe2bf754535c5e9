"""Maps over the arrays in a call's arguments or results."""

from collections.abc import Callable
from typing import Any


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A nest of lists, tuples and dicts, with `change` applied to everything else in it."""
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([mapped(change, part) for part in value])
    if type(value) is dict:
        return {name: mapped(change, part) for name, part in value.items()}
    return change(value)
