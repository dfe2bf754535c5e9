"""Convolutions and their gradients in float64, by padding and slicing. Arrays are [batch, channel, ...]."""

import itertools

import numpy as np

from .oracle import wide


def output_sides(sides, taps, stride, padding, dilation):
    axes = zip(sides, taps, stride, padding, dilation, strict=True)
    return tuple((n + sum(p) - (t - 1) * d - 1) // s + 1 for n, t, s, p, d in axes)


_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _padded(x, padding, mode="zeros"):
    return np.pad(wide(x), ((0, 0), (0, 0), *padding), _MODES[mode])


def _unpadded(total, sides, padding, mode):
    """The transpose of `_padded`, as a product with the padded identity."""
    for size, own in zip(sides, padding, strict=True):
        total = np.tensordot(total, np.pad(np.eye(size), (own, (0, 0)), _MODES[mode]), (2, 0))
    return total


def _by_group(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])


def _filters(w, groups):
    return w.reshape(groups, len(w) // groups, *w.shape[1:])


def _taps(taps, outputs, stride, dilation):
    """Each tap's index, and that of the padded pixels which it reads."""
    for tap in itertools.product(*map(range, taps)):
        axes = zip(tap, outputs, stride, dilation, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))


def _flipped(w, flip):
    return np.flip(w, tuple(range(2, w.ndim))) if flip else w


def forward(x, w, stride, padding, dilation, groups, flip=False, padding_mode="zeros"):
    outputs = output_sides(x.shape[2:], w.shape[2:], stride, padding, dilation)
    image, filters = _by_group(_padded(x, padding, padding_mode), groups), _filters(_flipped(wide(w), flip), groups)
    taps = _taps(w.shape[2:], outputs, stride, dilation)
    total = sum(np.einsum("ngc...,gkc->ngk...", image[pixels], filters[tap], optimize=True) for tap, pixels in taps)
    return total.reshape(len(x), len(w), *outputs)


def transposed(x_shape, w, y, stride, padding, dilation, groups, flip=False, padding_mode="zeros"):
    filters, y = _filters(_flipped(wide(w), flip), groups), _by_group(wide(y), groups)
    total = _padded(np.zeros(x_shape, np.result_type(filters, y)), padding)
    for tap, pixels in _taps(w.shape[2:], y.shape[3:], stride, dilation):
        _by_group(total, groups)[pixels] += np.einsum("ngk...,gkc->ngc...", y, filters[tap], optimize=True)
    if padding_mode != "zeros":
        return _unpadded(total, x_shape[2:], padding, padding_mode)
    return total[(..., *(slice(before, before + n) for (before, _), n in zip(padding, x_shape[2:], strict=True)))]


def grad_input(x_shape, w, grad_out, *geometry, **keywords):
    return transposed(x_shape, wide(w).conj(), grad_out, *geometry, **keywords)


def grad_weight(x, w_shape, grad_out, stride, padding, dilation, groups, flip=False, padding_mode="zeros"):
    image, y = _by_group(_padded(x, padding, padding_mode).conj(), groups), _by_group(wide(grad_out), groups)
    total, sides = np.zeros(w_shape, np.result_type(image, y)), "xyz"[: x.ndim - 2]
    for tap, pixels in _taps(w_shape[2:], y.shape[3:], stride, dilation):
        _filters(total, groups)[tap] = np.einsum(f"ngk{sides},ngc{sides}->gkc", y, image[pixels], optimize=True)
    return _flipped(total, flip)
