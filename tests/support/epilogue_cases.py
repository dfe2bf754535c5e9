"""Random epilogue functions and reductions, and their results by numpy's own functions on the whole product."""

import operator

import numpy as np
import scipy.special

import cutlass_ops as co

REDUCTIONS = ("sum", "logsumexp", "max", "min", "argmax", "argmin", co.TopK(5), co.TopK(3, largest=False))

# On small integers, halves, NaN and inf, these are exact in float32.
_UNARY = (operator.neg, abs, np.floor, np.sign, lambda x: x / 2, lambda x: np.clip(x, -3, 4), lambda x: x % 3)
_BINARY = (operator.add, operator.sub, np.maximum, np.minimum, np.fmax, lambda x, y: x * np.sign(y))
_TESTS = (
    operator.lt,
    operator.ge,
    operator.eq,
    lambda x, y: np.isnan(x) | ~(y > 0),
    lambda x, y: (x != y) & np.isfinite(y),
)


def _pick(random, options):
    return options[random.integers(len(options))]


def random_function(random, count, steps=6):
    """A function of `acc` and so many arguments, each step of which uses the one before."""
    recipe = [
        (
            _pick(random, (_UNARY, _BINARY, _BINARY, _TESTS)),
            *random.integers(1000, size=3),
            float(random.integers(-3, 4)),
        )
        for _ in range(steps)
    ]

    def function(*inputs):
        values = [*inputs[1:], inputs[0]]
        for kind, which, first, second, number in recipe:
            operation, x, y = kind[which % len(kind)], values[-1], [number, *values][first % (len(values) + 1)]
            if kind is _TESTS:
                values.append(np.where(operation(x, y + 0 * inputs[0]), values[second % len(values)] + 0.0, x))
            else:
                values.append(operation(x) if kind is _UNARY else operation(x, y))
        return values[-1] + inputs[count]

    return function


def random_argument(random, shape):
    """A number, or an array of any dtype that broadcasts to the shape. Some floats are NaN or infinite."""
    if random.random() < 0.15:
        return float(random.integers(-3, 4))
    own = [extent if random.random() < 0.6 else 1 for extent in shape][random.integers(2) :]
    values = random.integers(-4, 5, own).astype(_pick(random, ("f2", "f4", "f4", "f8", "i1", "i4", "i8")))
    if values.dtype.kind == "f" and random.random() < 0.6:
        odd = random.choice([np.nan, np.inf, -np.inf], own).astype(values.dtype)
        values = np.where(random.random(own) < 0.03, odd, values)
    return np.asfortranarray(values) if random.random() < 0.3 and own else values


def mapped(function, acc, *arguments):
    wide = (np.asarray(own, np.result_type(own, float)) for own in (acc, *arguments))
    with np.errstate(all="ignore"):
        return np.broadcast_to(function(*wide), acc.shape)


def reduced(values, reduce, axis=-1):
    if not isinstance(reduce, co.TopK):
        with np.errstate(all="ignore"):
            return getattr(scipy.special if reduce == "logsumexp" else np, reduce)(values, axis)
    lines = np.moveaxis(values, axis, -1).astype(float)
    is_nan, sign = np.isnan(lines), -1 if reduce.largest else 1
    order = np.lexsort((sign * np.where(is_nan, 0, lines), sign * is_nan))[..., : reduce.k]
    return np.take_along_axis(values, indices := np.moveaxis(order, -1, axis), axis), indices


def assert_same(found, expected, reduce=None, rtol=0):
    """Exactly, but for a logsumexp. Indices must be int64."""
    assert isinstance(found, tuple) == isinstance(expected, tuple)
    for own, wanted in zip(*((x if isinstance(x, tuple) else [x]) for x in (found, expected)), strict=True):
        own, tolerance = np.asarray(own), max(rtol, 1e-6 * (reduce == "logsumexp"))
        assert own.shape == np.shape(wanted)
        assert (own.dtype == np.int64) == (np.asarray(wanted).dtype == np.int64)
        np.testing.assert_allclose(own, wanted, tolerance, tolerance)
