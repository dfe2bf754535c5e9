"""What the families' cost models share."""

from typing import Any


def slowest(sharpness: float, *times: Any) -> Any:
    """A smooth maximum of numbers or arrays: things that take about as long as each other never overlap perfectly."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)
