"""Computes a lowered convolution in NumPy, tap by tap and phase by phase."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..problems.convolution import FIRST_SPATIAL, Border, Convolution, Role, Window, spatial

Slices = tuple[slice, ...]


def pixels_for(positions: np.ndarray, size: int, border: Border) -> np.ndarray:
    """The pixel that stands for each position on an axis, or -1 for the constant."""
    if border is Border.CONSTANT:
        return np.where((positions >= 0) & (positions < size), positions, -1)
    if border is Border.NEAREST or size == 1:
        return positions.clip(0, size - 1)
    period = size if border is Border.WRAP else 2 * (size - (border is Border.MIRROR))
    phases = positions % period
    return np.where(phases < size, phases, period - phases - (border is Border.REFLECT))


def padded(job: Convolution, image: np.ndarray, constant: complex = 0) -> np.ndarray:
    """An image with its border, as far as the windows reach."""
    for axis, (side, window) in enumerate(zip(job.padded_sides, job.windows, strict=True), FIRST_SPATIAL):
        pixels = pixels_for(np.arange(side) - window.padding, image.shape[axis], job.border)
        image = image.take(pixels, axis)
        np.moveaxis(image, axis, 0)[pixels < 0] = constant
    return image


def _meeting(window: Window, tap: int, size: int, outputs: int) -> tuple[slice, slice]:
    """The outputs for which a tap lies inside the image, and the pixels that it reads there."""
    stride, start = window.stride, tap * window.dilation - window.padding
    first = max(0, -(start // stride))
    count = max(0, min(outputs, (size - 1 - start) // stride + 1) - first)
    return slice(first, first + count), slice(start + first * stride, start + (first + count) * stride, stride)


def _taps(phase: Convolution, image: np.ndarray, outputs: tuple[int, ...]) -> Iterator[tuple[Slices, Slices, Slices]]:
    """Yields the indices of each tap in the filter, of its outputs, and of its pixels."""
    both = slice(None), slice(None)
    for tap in itertools.product(*map(range, spatial(phase.weights))):
        at_outputs, at_pixels = zip(*map(_meeting, phase.windows, tap, image.shape[2:], outputs), strict=True)
        yield (*both, *(slice(t, t + 1) for t in tap)), (*both, *at_outputs), (*both, *at_pixels)


def _as_matrices(tensor: np.ndarray) -> np.ndarray:
    return tensor.reshape(len(tensor), np.prod(tensor.shape[1:-1]), tensor.shape[-1])


def _input_gradient_with_border(job: Convolution, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total = np.zeros((*a.shape[:2], *job.padded_sides, job.out.positions), a.dtype)
    for tap, outputs, pixels in _taps(job.on_padded_image, total, spatial(job.a)):
        total[pixels] += (_as_matrices(a[outputs]) @ _as_matrices(b[tap].swapaxes(1, -1)).swapaxes(1, 2)).reshape(
            total[pixels].shape
        )
    for axis, (size, window) in enumerate(zip(spatial(job.out), job.windows, strict=True), FIRST_SPATIAL):
        whole = np.moveaxis(total, axis, 0)
        folded = np.zeros((size, *whole.shape[1:]), a.dtype)
        np.add.at(folded, pixels_for(np.arange(len(whole)) - window.padding, size, job.border), whole)
        total = np.moveaxis(folded, 0, axis)
    return total


def product(phase: Convolution, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total, b = np.zeros(phase.out.shape, a.dtype), b.conj() if phase.conjugates_b else b
    if phase.role is Role.GRAD_INPUT:
        return _input_gradient_with_border(phase, a, b)
    if phase.border is not Border.CONSTANT:
        a, b = (padded(phase, a), b) if phase.role is Role.FORWARD else (a, padded(phase, b))
        phase = phase.on_padded_image
    if phase.role is Role.GRAD_WEIGHT:
        for tap, outputs, pixels in _taps(phase, b, spatial(phase.a)):
            product = _as_matrices(a[outputs]).swapaxes(1, 2) @ _as_matrices(b[pixels])
            total[tap] = product.reshape(total[tap].shape)
    else:
        for tap, outputs, pixels in _taps(phase, a, spatial(phase.out)):
            product = _as_matrices(a[pixels]) @ _as_matrices(b[tap]).swapaxes(1, 2)
            total[outputs] += product.reshape(total[outputs].shape)
    return total
