"""Arguments that are lists of arrays. Each array gets a slot of its own, with a name like `a[3]`."""

from typing import Any


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def slot_names(name: str, count: int | None) -> tuple[str, ...]:
    """None stands for a single array."""
    return (name,) if count is None else tuple(f"{name}[{index}]" for index in range(count))
