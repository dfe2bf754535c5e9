"""Arguments that are lists of arrays. Each array gets a slot of its own, with a name like `a[3]`."""

import functools
from collections.abc import Callable
from typing import Any


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def slot_names(name: str, count: int | None) -> tuple[str, ...]:
    """None stands for a single array."""
    return (name,) if count is None else tuple(f"{name}[{index}]" for index in range(count))


def by_slot_name(function: Callable[..., Any], counts: dict[str, int | None]) -> Callable[..., Any]:
    """The function, for a frontend that calls it back with a keyword for each slot."""

    @functools.wraps(function)
    def regrouped(**keywords: Any) -> Any:
        for name, count in counts.items():
            if count is not None:
                arrays = [keywords.pop(slot, None) for slot in slot_names(name, count)]
                keywords[name] = arrays if any(array is not None for array in arrays) else None
        return function(**keywords)

    return regrouped
