"""`scipy.signal`'s convolution, correlation and resampling, on any library's arrays. See docs/filters.md.

Every function also takes `stream`, as `gemm` does.
"""

import functools
import math
from typing import Any

import numpy as np

from .dispatch import dispatcher
from .frontends.registry import as_array
from .ops import checks, fft_convolution
from .ops.arguments import checked_axis, dtype_of, shape_of
from .ops.filters import Filtering, Sweep, precision_for, public, scipy_filter
from .problems import dtypes
from .problems.arrays import ArraySpec
from .problems.dtypes import DType

__all__ = ["convolve", "correlate", "upfirdn"]

_MODES, _METHODS = ("full", "same", "valid"), ("auto", "direct", "fft")
_HIGHEST_RATE = 1 << 24


def _one_of(name: str, given: Any, options: tuple[str, ...]) -> str:
    if not (isinstance(given, str) and given in options):
        raise ValueError(f"{name} is {given!r}, and must be one of {', '.join(map(repr, options))}")
    return given


def _common_type(*given: DType) -> DType:
    if all(own.is_integer for own in given):
        return dtypes.BY_NAME[np.result_type(*(own.name for own in given)).name]
    return dtypes.product_type(*given)


@functools.lru_cache(1024)
def _filtering(
    shapes: tuple[tuple[int, ...], ...], types: tuple[DType, ...], mode: str, is_convolution: bool
) -> tuple[Any, Filtering]:
    """The specs of dense arrays like the caller's, and the call."""
    first, second = shapes
    both = f"in1 has shape {first} and in2 has shape {second}"
    if len(first) != len(second) or 0 in first + second:
        raise ValueError(f"{both}; they need equally many axes, and some elements")
    sides = list(zip(first, second, strict=True))
    if mode == "valid" and not (all(n >= m for n, m in sides) or all(n <= m for n, m in sides)):
        raise ValueError(f"{both}, but for mode 'valid' one must be at least as large as the other along every axis")
    is_commuted, sweeps = math.prod(second) > math.prod(first), []
    for axis, (n, m) in enumerate(sides):
        start, outputs = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (min(n, m) - 1, abs(n - m) + 1)}[
            mode
        ]
        taps = n if is_commuted else m
        sweeps.append(Sweep(axis, taps, outputs, taps - 1 - start))
    filtering = Filtering(tuple(sweeps), _common_type(*types), is_convolution=is_convolution, is_commuted=is_commuted)
    return tuple(map(ArraySpec.dense, shapes, types)), filtering


def _convolved(in1: Any, in2: Any, mode: Any, method: Any, stream: Any, is_convolution: bool) -> Any:
    in1, in2, mode, method = (
        as_array(in1),
        as_array(in2),
        _one_of("mode", mode, _MODES),
        _one_of("method", method, _METHODS),
    )
    shapes, types = (
        (tuple(shape_of(in1, "in1")), tuple(shape_of(in2, "in2"))),
        (dtype_of(in1, "in1"), dtype_of(in2, "in2")),
    )
    specs, filtering = _filtering(shapes, types, mode, is_convolution)
    may_transform = method == "auto" and (stream is None or type(stream) is dispatcher.Interceptor)
    if not shapes[0] or not (
        method == "fft" or (may_transform and fft_convolution.is_quicker(in1, in2, specs, filtering))
    ):
        return scipy_filter(in1, in2, filtering=filtering, stream=stream)
    if stream is not None:
        raise ValueError(
            "this call runs the array library's FFT, which takes no stream and has no plan; pass method='direct'"
        )
    return fft_convolution.by_fft(in1, in2, filtering)


@public
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, stream: Any = None) -> Any:
    """The convolution of two arrays with equally many axes, of which the smaller spans up to three.

    Args:
        mode: "full" for all of it, "same" for its middle in the shape of in1, or "valid" for what needs no padding.
        method: "direct" for our kernels, "fft" for the array library's FFT, or "auto" for the quicker.
    """
    return _convolved(in1, in2, mode, method, stream, is_convolution=True)


@public
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, stream: Any = None) -> Any:
    """The convolution of in1 with the reversed conjugate of in2. The arguments are those of `convolve`."""
    return _convolved(in1, in2, mode, method, stream, is_convolution=False)


@public
def upfirdn(h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, *, stream: Any = None) -> Any:
    """Puts `up - 1` zeros between the samples of x along an axis, filters by the taps h, and keeps every `down`-th."""
    h, x = as_array(h), as_array(x)
    taps, shape, types = tuple(shape_of(h, "h")), tuple(shape_of(x, "x")), (dtype_of(x, "x"), dtype_of(h, "h"))
    up, down = checks.count("up", up, 1, _HIGHEST_RATE), checks.count("down", down, 1, _HIGHEST_RATE)
    axis = checked_axis("axis", axis, "x", len(shape))
    if len(taps) != 1 or 0 in (*taps, shape[axis]):
        raise ValueError(f"h has shape {taps} and x has shape {shape}; h needs one axis, and both some samples")
    sweep = Sweep(axis, taps[0], ((shape[axis] - 1) * up + taps[0] - 1) // down + 1, taps[0] - 1, down)
    result = dtypes.narrowest_holding(*types, dtypes.float32)
    filtering = Filtering((sweep,), result, is_convolution=True, upsampling=up, precision=precision_for(result, *types))
    return scipy_filter(x, h, filtering=filtering, stream=stream)
