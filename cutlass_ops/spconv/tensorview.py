"""The part of `cumm.tensorview` that carries numpy arrays to and from the CPU voxel generator."""

import numpy as np


class Tensor:
    """A numpy array behind the interface of cumm's tensor."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> np.ndarray:
        """A copy of the array."""
        return self._array.copy()

    def numpy_view(self) -> np.ndarray:
        """The array itself."""
        return self._array


def from_numpy(array: np.ndarray) -> Tensor:
    """Wraps a numpy array without copying it."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"array is of type {type(array).__name__}; pass a numpy array")
    return Tensor(array)
