"""The `filters` suite: `signal` and `ndimage`, beside each of `cupyx.scipy`'s ways to the same result."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.signal

from .. import ndimage, signal, to_device
from .arrays import installed_cupy
from .measurements import OURS, Measurement
from .timing import wall_microseconds
from .workload import WorkloadInputs

SIDE, SAMPLES = 4096, 1 << 24
_CHECKED_SIDE, _CHECKED_SAMPLES, _CHECKED_SHARE = 320, 1 << 15, 0.5
_MOST_DIRECT_TAPS = 1100
"""With more, cupyx's direct route is many times slower than its FFT, and is left out."""


class Job(NamedTuple):
    """`call` takes a library's `signal` and `ndimage`, the data and the taps."""

    title: str
    shape: tuple[int, ...]
    taps: tuple[int, ...]
    call: Callable[..., Any]
    others: dict[str, Callable[..., Any]]
    """The peer's ways, if they are not just that call."""


def _convolution(shape: tuple[int, ...], taps: tuple[int, ...]) -> Job:
    others: dict[str, Callable[..., Any]] = {
        "FFT": lambda own, _, x, w: own.fftconvolve(x, w, "same"),
        "overlap-add": lambda own, _, x, w: own.oaconvolve(x, w, "same"),
    }
    if np.prod(taps) <= _MOST_DIRECT_TAPS:
        others["direct"] = lambda _, own, x, w: own.convolve(x, w, mode="constant")
    title = f"{' x '.join(map(str, shape))} by {' x '.join(map(str, taps))} taps"
    return Job(title, shape, taps, lambda own, _, x, w: own.convolve(x, w, "same"), others)


def jobs() -> Iterator[Job]:
    yield from (_convolution((SIDE, SIDE), (taps, taps)) for taps in (3, 7, 15, 31, 63, 127))
    yield from (_convolution((SAMPLES,), (taps,)) for taps in (33, 129, 1025, 4097))
    for up, down in (1, 2), (1, 8), (4, 1), (160, 147):
        resample = functools.partial(lambda up, down, own, _, x, w: own.upfirdn(w, x, up, down), up, down)
        yield Job(f"{SAMPLES} resampled by {up} / {down}", (SAMPLES,), (20 * max(up, down) + 1,), resample, {})
    for sigma in 1, 4, 16:
        blur = functools.partial(lambda sigma, _, own, x, w: own.gaussian_filter(x, sigma), sigma)
        yield Job(f"{SIDE} x {SIDE}, Gaussian of sigma {sigma}", (SIDE, SIDE), (1,), blur, {})


def _is_right(job: Job, found: np.ndarray, x: np.ndarray, w: np.ndarray) -> bool:
    """Checks the first corner against SciPy in float64."""
    corner = x[:_CHECKED_SAMPLES] if x.ndim == 1 else x[:_CHECKED_SIDE, :_CHECKED_SIDE]
    exact = job.call(scipy.signal, scipy.ndimage, corner.astype(float), w.astype(float))
    part = tuple(slice(int(side * _CHECKED_SHARE)) for side in exact.shape)
    return bool(abs(found[part] - exact[part]).max() <= 64 * np.finfo(x.dtype).eps * abs(exact).max())


def measured(job: Job, dtype: str) -> Measurement:
    cupy, random = installed_cupy(), np.random.default_rng(0)
    on_host = [random.standard_normal(shape, np.dtype(dtype)) for shape in (job.shape, job.taps)]
    arrays = list(map(cupy.asarray if cupy else to_device, on_host))
    candidates = {OURS: lambda _: job.call(signal, ndimage, *arrays)}
    for name, call in (job.others or {"direct": job.call}).items() if cupy else ():
        modules = [importlib.import_module(f"cupyx.scipy.{own}") for own in ("signal", "ndimage")]
        candidates[name] = functools.partial(lambda call, modules, _: call(*modules, *arrays), call, modules)
    found = candidates[OURS](0)
    is_right = _is_right(job, found.get() if cupy else np.asarray(found), *on_host)
    return Measurement(job.title, "us", wall_microseconds(candidates, calls=5), is_right, "filters")


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    return (measured(job, inputs.dtype) for job in jobs())
