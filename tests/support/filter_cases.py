"""Seeded calls of `signal` and `ndimage` on small integers, each with SciPy's result."""

import contextlib
import functools
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.ndimage
import scipy.signal

import cutlass_ops as co
from cutlass_ops.ops import filters

from .guarded import Guarded

MODES = "reflect", "constant", "nearest", "mirror", "wrap"
TYPES = [("f4", "f4")] * 5 + [("f8", "f8"), ("f4", "f8"), ("c8", "f4"), ("c8", "c8"), ("f8", "c16")]
TYPES += [("u1", "f4"), ("i2", "i8"), ("i4", "i4")]


def whole_numbers(random, shape, dtype):
    values = random.integers(0 if dtype[0] == "u" else -3, 4, (2, *shape))
    return (values[0] + 1j * values[1] if dtype[0] == "c" else values[0]).astype(dtype)


class FilterCase(NamedTuple):
    module: str
    name: str
    arrays: tuple
    keywords: dict
    order: list
    """Of the first array's axes in memory."""

    def expected(self):
        theirs = {"method": "direct"} if "mode" in self.keywords and self.module == "signal" else {}
        return getattr(getattr(scipy, self.module), self.name)(*self.arrays, **self.keywords | theirs)

    def found(self, library):
        """The arrays lie between bands of NaN."""
        guarded = [
            Guarded(library, own, order=self.order if own.ndim == len(self.order) else "row", align=1, pad=own.ndim % 2)
            for own in self.arrays
        ]
        result = getattr(getattr(co, self.module), self.name)(*(own.array for own in guarded), **self.keywords)
        assert library.owns(result)
        for own in guarded:
            own.assert_unchanged()
        return library.get(result)


def _sizes(random, most, axes):
    return tuple(int(most ** random.random()) for _ in range(axes))


def _of_ndimage(random, pick):
    axes, is_line = pick(1, 2, 2, 3), pick(False, False, True)
    shape = _sizes(random, 8, 5) if is_line and axes == 3 else _sizes(random, (9000, 250, 30)[axes - 1], axes)
    keywords = {"mode": pick(*MODES), "cval": pick(0, 2, -1)}
    if is_line:
        keywords["axis"] = int(random.integers(-len(shape), len(shape)))
    # SciPy's own borders go wrong for filters that are several times as long as their axis.
    sides = [shape[keywords["axis"]]] if is_line else shape
    taps = tuple(
        min(own, 2 * side) for own, side in zip(_sizes(random, (300, 40, 7)[len(sides) - 1], 3), sides, strict=False)
    )
    origins = [int(random.integers(count)) - count // 2 for count in taps]
    keywords["origin"] = origins[0] if is_line else origins
    return "ndimage", pick("correlate", "convolve") + "1d" * is_line, (shape, taps), keywords


def _of_signal(random, pick):
    axes, mode = pick(1, 2, 2, 3), pick("full", "same", "valid")
    shapes = [_sizes(random, most[axes - 1], axes) for most in ((9000, 200, 20), (1500, 30, 6))]
    if mode == "valid":
        shapes[0] = tuple(map(max, *shapes))
    return "signal", pick("correlate", "convolve"), shapes[:: pick(1, 1, -1)], {"mode": mode, "method": "direct"}


def _of_upfirdn(random, pick):
    shape = _sizes(random, *pick((9000, 1), (200, 2), (30, 3)))
    keywords = {"up": pick(1, 1, 2, 3, 160), "down": pick(1, 2, 5, 6, 147), "axis": int(random.integers(len(shape)))}
    return "signal", "upfirdn", (_sizes(random, 400, 1), shape), keywords


def random_case(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    module, name, shapes, keywords = pick(_of_ndimage, _of_ndimage, _of_signal, _of_upfirdn)(random, pick)
    arrays = tuple(map(functools.partial(whole_numbers, random), shapes, pick(*TYPES)))
    return FilterCase(module, name, arrays, keywords, random.permutation(max(map(len, shapes))).tolist())


@contextlib.contextmanager
def pinned(tile):
    """SciPy's signatures have no `tile`."""
    own = functools.partial(filters.scipy_filter, tile=tile)
    with mock.patch.object(co.signal, "scipy_filter", own), mock.patch.object(co.ndimage, "scipy_filter", own):
        yield
