"""Signatures: all that a decision may depend on about one array, as an object that is quick to hash."""

from collections.abc import Hashable
from typing import Any

_MOST_SIGNATURES = 1 << 15


class Signature:
    """An array's shape, strides, alignment and other facts. Like arrays share one, so it hashes by identity."""

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], misalignment: int, *kind: Hashable) -> None:
        self.kind = kind
        """The facts that are not about the layout in memory, such as the dtype and the device."""
        self.rows = shape[0] if len(shape) == 2 else None
        self.without_rows = shape[1:], strides, misalignment, kind
        self.shape, self.byte_strides, self.without_sizes = shape, strides, (len(shape), misalignment, kind)


class SignatureTable(dict[tuple[Any, ...], Any]):
    """The signatures of one library's arrays, keyed by the arguments of their constructor."""

    def __init__(self, signature_type: type[Signature] = Signature) -> None:
        self._signature_type = signature_type

    def __missing__(self, facts: tuple[Any, ...]) -> Signature:
        if len(self) >= _MOST_SIGNATURES:
            self.clear()  # calls are then bound again, under the new objects
        return self.setdefault(facts, self._signature_type(*facts))
