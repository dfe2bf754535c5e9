"""Computes a lowered filter in NumPy, tap by tap."""

import math

import numpy as np

from ..problems.convolution import spatial
from ..problems.filters import Filter, GaussianTaps
from .convolution import padded


def gaussian_taps(taps: GaussianTaps) -> np.ndarray:
    z = (np.arange(count := math.prod(spatial(taps))) - count // 2) / taps.sigma
    bell = np.exp(-0.5 * z * z)
    values = np.polynomial.HermiteE.basis(taps.order)(z) * bell / bell.sum() / np.float64(taps.sigma) ** taps.order
    return np.broadcast_to(values.reshape(taps.shape[1:]), taps.shape).astype(taps.dtype.numpy)


def _resampled(job: Filter, image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total, window = np.zeros(job.out.shape, image.dtype), job.windows[-1]
    starts = np.arange(total.shape[-2]) * window.stride - window.padding
    for tap, weight in enumerate(weights.flat):
        pixels, remainders = np.divmod(starts + tap, job.upsampling)
        meets = (remainders == 0) & (pixels >= 0) & (pixels < image.shape[-2])
        total[..., meets, :] += weight * image[..., pixels[meets], :]
    return total


def product(job: Filter, image: np.ndarray, weights: np.ndarray, constant: complex) -> np.ndarray:
    if 0 in job.out.shape:
        return np.empty(job.out.shape, image.dtype)
    weights = weights[0, 0, ..., 0]
    if job.upsampling > 1:
        return _resampled(job, image, weights)
    total, image = np.zeros(job.out.shape, image.dtype), padded(job, image, constant)
    for tap, weight in np.ndenumerate(weights):
        if weight or not job.skips_zeros:
            axes = zip(tap, spatial(job.out), job.windows, strict=True)
            total += weight * image[:, :, *(slice(t, t + n * window.stride, window.stride) for t, n, window in axes)]
    return total
