"""`scipy.ndimage`'s linear filters, on any library's arrays. See docs/filters.md.

Every function also takes `stream`, as `gemm` does.
"""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .dispatch import dispatcher
from .dispatch.call_keys import plain
from .frontends.registry import as_array
from .ops import checks
from .ops.arguments import checked_axis, distinct_axes, dtype_of, shape_of
from .ops.filters import MOST_TAPS, Filtering, Sweep, precision_for, public, scipy_filter
from .problems import dtypes
from .problems.convolution import Border
from .problems.dtypes import DType

__all__ = ["convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter", "gaussian_filter1d"]

_MODES = {border.name.lower(): border for border in Border} | {
    "grid-constant": Border.CONSTANT,
    "grid-mirror": Border.REFLECT,
    "grid-wrap": Border.WRAP,
}
_SMALLEST_SIGMA, _HIGHEST_ORDER = 1e-15, 64
_MOST_TAPS_IN_FLOAT64 = 13
"""A Gaussian this short waits for memory, so double precision costs it little."""


def _border(mode: Any) -> Border:
    if not (isinstance(mode, str) and mode in _MODES):
        raise RuntimeError(f"mode is {mode!r}, and must be one of {', '.join(map(repr, _MODES))}")
    return _MODES[mode]


def _per_axis(name: str, given: Any, count: int) -> tuple[Any, ...]:
    if not isinstance(given := plain(given.tolist() if isinstance(given, np.ndarray) else given), tuple):
        return (given,) * count
    if len(given) != count:
        raise RuntimeError(f"{name} is {given!r}; pass one value, or one for each of the {count} filtered axes")
    return given


def _axes(given: Any, rank: int) -> Sequence[int]:
    return range(rank) if given is None else distinct_axes(plain(given), "input", rank)


def _output(output: Any, shape: tuple[int, ...], *operands: DType) -> tuple[Any, DType]:
    """The array to write to, if one is given, and the result's dtype."""
    is_complex, out = any(own.is_complex for own in operands), None
    if output is None:
        dtype = dtypes.narrowest_holding(operands[0], dtypes.complex64) if is_complex else operands[0]
    elif isinstance(output, type | str | np.dtype) or type(output).__name__ == "dtype":  # the last is torch's
        if (name := dtypes.name_of(output)) not in dtypes.BY_NAME:
            raise TypeError(f"output is {output!r}; pass an array or a numeric dtype")
        dtype = dtypes.BY_NAME[name]
    else:
        out, dtype = output, dtype_of(output, "output")
        if (own_shape := tuple(shape_of(output, "output"))) != shape:
            raise RuntimeError(f"output has shape {own_shape}, but input has shape {shape}")
    if is_complex and not dtype.is_complex:
        raise RuntimeError(f"output has dtype {dtype}, but the result is complex")
    if dtype.name == "uint64":
        raise TypeError("the result would be uint64, which is not supported; pass output='int64' or 'float64'")
    return out, dtype


def _constant(cval: Any, dtype: DType) -> complex:
    if isinstance(value := checks.number("cval", cval), complex) and not dtype.is_complex:
        raise ValueError(f"cval is {cval}, which is complex, but input is {dtype}")
    return value


def _real(name: str, given: Any) -> float:
    if isinstance(value := checks.number(name, given), complex):
        raise TypeError(f"{name} is {given}, and must be a real number")
    return value


def _sweep(axis: int, size: int, taps: int, origin: Any, is_convolution: bool) -> Sweep:
    if not isinstance(origin, numbers.Integral):
        raise TypeError(f"origin holds {origin!r}, and must be made of whole numbers")
    if not 0 <= (padding := taps // 2 + int(origin)) < taps:
        raise ValueError(
            f"origin holds {origin}, and for {taps} taps must lie between {-(taps // 2)} and {(taps - 1) // 2}"
        )
    return Sweep(axis, taps, size, taps - 1 - padding if is_convolution else padding)


def _filtered(
    arrays: tuple[Any, Any, Any], axes: Any, border: Border, cval: Any, origin: Any, stream: Any, **kind: Any
) -> Any:
    input, weights, output = as_array(arrays[0]), as_array(arrays[1]), arrays[2]
    shape, taps = tuple(shape_of(input, "input")), tuple(shape_of(weights, "weights"))
    operands, axes = (dtype_of(input, "input"), dtype_of(weights, "weights")), axes(len(shape))
    if len(taps) != len(axes) or 0 in taps:
        raise RuntimeError(f"weights has shape {taps}, and needs some taps along each of the {len(axes)} filtered axes")
    origins = dict(zip(axes, _per_axis("origin", origin, len(axes)), strict=True))
    sweeps = [
        _sweep(axis, shape[axis], count, origins[axis], kind["is_convolution"])
        for axis, count in zip(sorted(axes), taps, strict=True)
    ]
    out, dtype = _output(output, shape, *operands)
    filtering = Filtering(tuple(sweeps), dtype, border, precision=precision_for(dtype, *operands), **kind)
    return scipy_filter(input, weights, out, filtering=filtering, cval=_constant(cval, operands[0]), stream=stream)


@public
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Sequence[int] | None = None,
    stream: Any = None,
) -> Any:
    """Correlates an array with weights that span up to three axes. Complex weights are conjugated.

    Args:
        output: an array to write to, or the dtype of a new one. By default that is the input's.
        mode: how the input continues past its edges: "reflect", "mirror", "nearest", "wrap", or "constant" for `cval`.
        origin: how far from their middle the weights are anchored, along each axis.
        axes: those of the input that the weights span, if not all.
    """
    arrays, own = (input, weights, output), functools.partial(_axes, axes)
    return _filtered(arrays, own, _border(mode), cval, origin, stream, is_convolution=False, skips_zeros=True)


@public
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: Sequence[int] | None = None,
    stream: Any = None,
) -> Any:
    """Convolves an array with weights that span up to three axes. The arguments are those of `correlate`."""
    arrays, own = (input, weights, output), functools.partial(_axes, axes)
    return _filtered(arrays, own, _border(mode), cval, origin, stream, is_convolution=True, skips_zeros=True)


@public
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    stream: Any = None,
) -> Any:
    """Correlates each line along one axis with a vector of weights. The other arguments are those of `correlate`."""
    arrays, own = (input, weights, output), lambda rank: [checked_axis("axis", axis, "input", rank)]
    return _filtered(arrays, own, _border(mode), cval, origin, stream, is_convolution=False)


@public
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    stream: Any = None,
) -> Any:
    """Convolves each line along one axis with a vector of weights. The other arguments are those of `correlate`."""
    arrays, own = (input, weights, output), lambda rank: [checked_axis("axis", axis, "input", rank)]
    return _filtered(arrays, own, _border(mode), cval, origin, stream, is_convolution=True)


def _gaussian(
    axis: int, size: int, operand: DType, result: DType, truncate: Any, sigma: Any, order: Any, mode: Any, radius: Any
) -> Filtering:
    if not 0 < (sigma := _real("sigma", sigma)) < math.inf:
        raise ValueError(f"sigma is {sigma}, and must be positive and finite")
    if radius is None:
        radius = _real("truncate", truncate) * sigma + 0.5
        radius = int(radius) if math.isfinite(radius) else radius
    if not (isinstance(radius, numbers.Integral) and 0 <= int(radius) < MOST_TAPS // 2):
        raise ValueError(f"the radius is {radius!r}, and must be a whole number from 0 to 2^26")
    order, taps = checks.count("order", order, 0, _HIGHEST_ORDER), 2 * int(radius) + 1
    dtype = dtypes.float64 if taps <= _MOST_TAPS_IN_FLOAT64 else dtypes.float32
    precision = precision_for(result, operand, dtype)
    gaussian = sigma, order, dtypes.float64 if precision == "float64" else dtype
    return Filtering(
        (Sweep(axis, taps, size, taps // 2),), result, _border(mode), precision=precision, gaussian=gaussian
    )


@public
def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
    stream: Any = None,
) -> Any:
    """Smooths each line along one axis by a Gaussian. The other arguments are those of `gaussian_filter`."""
    shape, operand = tuple(shape_of(input := as_array(input), "input")), dtype_of(input, "input")
    axis, (out, dtype) = checked_axis("axis", axis, "input", len(shape)), _output(output, shape, operand)
    filtering = _gaussian(axis, shape[axis], operand, dtype, truncate, sigma, order, mode, radius)
    return scipy_filter(input, None, out, filtering=filtering, cval=_constant(cval, operand), stream=stream)


@public
def gaussian_filter(
    input: Any,
    sigma: float | Sequence[float],
    order: int | Sequence[int] = 0,
    output: Any = None,
    mode: str | Sequence[str] = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    stream: Any = None,
) -> Any:
    """Smooths an array by a Gaussian, one axis after the other. As in SciPy, each pass gives the result's dtype.

    Args:
        sigma: its standard deviation, in pixels. An axis with 0 is left alone.
        order: how often the result is differentiated along each axis.
        truncate: how many standard deviations the filter reaches, unless `radius` gives that in pixels.
        output, mode, cval, axes: as for `correlate`, but each axis may have its own mode.
    """
    shape, operand = tuple(shape_of(input := as_array(input), "input")), dtype_of(input, "input")
    (out, dtype), axes, cval = _output(output, shape, operand), _axes(axes, len(shape)), _constant(cval, operand)
    given = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    passes: list[Filtering] = []
    for axis, own, *others in zip(axes, *(_per_axis(*item, len(axes)) for item in given.items()), strict=True):
        if not _real("sigma", own) <= _SMALLEST_SIGMA:
            passes.append(_gaussian(axis, shape[axis], dtype if passes else operand, dtype, truncate, own, *others))
    if len(passes) > 1 and type(stream) is dispatcher.Interceptor:
        raise TypeError(f"this gaussian_filter takes {len(passes)} passes; pass gaussian_filter1d and one axis")
    *earlier, last = passes or [Filtering((), dtype, precision="float64", gaussian=(1, 0, dtypes.float64))]
    for filtering in earlier:
        input = scipy_filter(input, filtering=filtering, cval=cval, stream=stream)
    return scipy_filter(input, None, out, filtering=last, cval=cval, stream=stream)
