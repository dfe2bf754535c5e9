"""Hints, and the buckets of sizes within which one measurement serves."""

import enum

from ..problems.jobs import Sizes

_SMALLEST_BUCKET = 8
_FINE_BUCKETS_FROM = 1024


class Hint(enum.Flag):
    """Says which size changes from call to call. A hint never changes a result's precision."""

    FORWARD = enum.auto()
    """A forward pass: m changes; n and k do not."""
    BACKWARD_INPUT = enum.auto()
    """An input gradient: m changes; n and k do not."""
    BACKWARD_WEIGHT = enum.auto()
    """A weight gradient: k is long and changes; m and n do not."""

    __hash__ = object.__hash__  # the warm path hashes a hint, and Enum would do that in Python


def _coarse(size: int) -> int:
    return max(_SMALLEST_BUCKET, 1 << (size - 1).bit_length())


def _fine(size: int) -> int:
    """The top of a size's bucket, with four buckets to an octave from where the number of waves starts to matter."""
    if size <= _FINE_BUCKETS_FROM:
        return _coarse(size)
    return size + -size % (_coarse(size) // 8)


def bucket(sizes: Sizes, hint: Hint | None) -> Sizes:
    """The largest sizes that share their measurements with these."""
    batch, m, n, k = sizes
    batch = 1 << (batch - 1).bit_length()
    if not hint:
        return Sizes(batch, _fine(m), _fine(n), _fine(k))
    m_changes, k_changes = hint & (Hint.FORWARD | Hint.BACKWARD_INPUT), hint & Hint.BACKWARD_WEIGHT
    return Sizes(batch, _coarse(m) if m_changes else m, n, _coarse(k) if k_changes else k)
