"""Arrays inside bands of NaN: a stray read poisons the result, and a stray write shows in the band."""

import numpy as np

from .libraries import LIBRARIES

BAND = 512


def _poison(shape, dtype):
    return np.full(shape, 101 if np.dtype(dtype).kind in "iu" else np.nan, dtype)


class Guarded:
    """`order` is "row", "column" or the axes from the outermost on.

    Lines are padded to a multiple of `align` elements, plus `pad`.
    """

    def __init__(self, library, values, order="row", align=8, pad=8, shift=0, step=1, band=BAND):
        self._library, self._values = library, values
        axes = list(range(values.ndim)) if isinstance(order, str) else order
        if order == "column":
            axes[-2:] = axes[:-3:-1]
        strides, reach = [0] * values.ndim, step
        for axis in reversed(axes):
            strides[axis] = reach
            reach *= values.shape[axis]
            reach += -reach % align + pad
        self._layout = band + shift, values.shape, strides
        self._size = 2 * band + shift + reach
        self._flat = library.put(self._filled_with(values))
        self.array = library.view(self._flat, *self._layout)

    def _filled_with(self, values):
        flat = _poison(self._size, self._values.dtype)
        LIBRARIES["numpy"].view(flat, *self._layout)[...] = values
        return flat

    def read(self):
        """The values now, having checked that nothing around them changed."""
        flat = self._library.get(self._flat)
        values = LIBRARIES["numpy"].view(flat, *self._layout).copy()
        assert flat.tobytes() == self._filled_with(values).tobytes(), "a guard band was written to"
        return values

    def assert_unchanged(self):
        assert self.read().tobytes() == np.ascontiguousarray(self._values).tobytes()


def poisoned(library, shape, dtype, **layout):
    return Guarded(library, _poison(shape, dtype), **layout)
