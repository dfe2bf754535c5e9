"""Tells `profile` of each array that crosses the bus."""

from collections.abc import Callable

UPLOAD, DOWNLOAD = "upload", "download"

observers: list[Callable[[str, int], None]] = []


def note(direction: str, size: int) -> None:
    for observer in observers:
        observer(direction, size)
