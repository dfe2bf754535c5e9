"""Numbers distinct keys in the order in which they come, by open addressing on whole numpy arrays."""

import numpy as np

_EMPTY = -1
_SLOTS_PER_KEY = 4
"""The fewest slots for each key. A batch takes as many rounds as its longest probe, so probes must be short."""


def _first_slots(keys: np.ndarray, slot_count: int) -> np.ndarray:
    """Hashes keys with SplitMix64's multipliers, which spread even the evenly spaced keys of a grid."""
    bits = keys.astype(np.uint64) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 32) * np.uint64(0x94D049BB133111EB)
    return (bits >> 65 - slot_count.bit_length()).astype(np.intp)


def _enter(slots: np.ndarray, keys: np.ndarray, first_number: int) -> None:
    numbers, places = np.arange(first_number, first_number + len(keys)), _first_slots(keys, len(slots))
    while len(numbers):
        is_free = slots[places] == _EMPTY
        slots[places[is_free]] = numbers[is_free]
        has_lost = slots[places] != numbers  # of several keys that took one slot, one has it now
        numbers, places = numbers[has_lost], (places[has_lost] + 1) % len(slots)


class HashIndex:
    """A growing set of integer keys, each with its number. The time per key does not depend on how many there are."""

    def __init__(self, dtype: np.dtype) -> None:
        self.size, self._keys = 0, np.zeros(1, dtype)
        self._slots = np.full(_SLOTS_PER_KEY, _EMPTY)

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self.size]

    def numbers_of(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number, or -1 if the key is missing."""
        numbers, pending = np.empty(len(keys), np.int64), np.arange(len(keys))
        places = _first_slots(keys, len(self._slots))
        while len(pending):
            found = numbers[pending] = self._slots[places]
            goes_on = (found != _EMPTY) & (self._keys[found] != keys[pending])
            pending, places = pending[goes_on], (places[goes_on] + 1) % len(self._slots)
        return numbers

    def add(self, keys: np.ndarray) -> None:
        """Numbers keys that are distinct and missing."""
        if (size := self.size + len(keys)) > len(self._keys):
            room = 1 << (size - 1).bit_length()
            slots = np.full(_SLOTS_PER_KEY * room, _EMPTY, np.min_scalar_type(-room))
            _enter(slots, self.keys, 0)
            self._keys, self._slots = np.pad(self.keys, (0, room - self.size)), slots
        self._keys[self.size : size] = keys
        _enter(self._slots, keys, self.size)
        self.size = size
