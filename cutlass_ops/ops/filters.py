"""The one op behind `signal` and `ndimage`: a correlation along some axes of an array, with a border."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

from ..dispatch import dispatcher
from ..dispatch.op import WRAPPERS, Arguments, ArrayRole, Lowered, Op
from ..frontends.registry import is_traced
from ..problems import dtypes
from ..problems.arrays import ArraySpec, Operand
from ..problems.convolution import Border, Role, Window
from ..problems.dtypes import DType
from ..problems.epilogue import Epilogue, Scalars
from ..problems.filters import Filter, GaussianTaps
from . import checks

MOST_FILTERED_AXES, _MOST_AXES = 3, 5
LONGEST_AXIS, MOST_TAPS = 1 << 30, 1 << 27

_ARRAYS = {"input": ArrayRole.DATA, "weights": ArrayRole.DATA, "out": ArrayRole.OUTPUT}
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Sweep(NamedTuple):
    """How a filter moves along one axis: tap t of output i reads the input at i * stride + t - padding."""

    axis: int
    taps: int
    outputs: int
    padding: int
    stride: int = 1


@dataclass(frozen=True)
class Filtering:
    """All of a call but its arrays and the border's constant. The weights have an axis for each sweep."""

    sweeps: tuple[Sweep, ...]
    result: DType
    border: Border = Border.CONSTANT
    is_convolution: bool = False
    """Whether the weights are reversed. Otherwise they are conjugated."""
    is_commuted: bool = False
    """Whether the input slides over the weights, which gives the same sums with fewer taps."""
    skips_zeros: bool = False
    upsampling: int = 1
    precision: str = "full"
    gaussian: tuple[float, int, DType] | None = None
    """The sigma, order and dtype of the taps, for a call without weights."""

    def __post_init__(self) -> None:
        if math.prod(taps := [sweep.taps for sweep in self.sweeps]) > MOST_TAPS:
            raise ValueError(f"the filter has {' x '.join(map(str, taps))} taps, and the limit is 2^27")


def scipy_filter(
    input: Any,
    weights: Any = None,
    out: Any = None,
    *,
    filtering: Filtering,
    cval: complex = 0.0,
    tile: str | None = None,
    stream: Any = None,
) -> Any:
    return dispatcher.call(_FILTER, (input, weights, out), (filtering, tile), (cval,), stream)


def _called(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Arguments) -> Any:
    return function(*arguments, **keywords)


def public(function: _Function) -> _Function:
    """Lets `explain` serve a function that calls `scipy_filter`, and torch.compile break its graph around it."""

    @functools.wraps(function)
    def untraced(*arguments: Any, **keywords: Any) -> Any:
        if is_traced():
            return dispatcher.trace(_called, {}, {"function": function, "arguments": arguments, "keywords": keywords})
        return function(*arguments, **keywords)

    WRAPPERS.append(untraced)
    return cast(_Function, untraced)


def _operand(name: str, spec: ArraySpec) -> Operand:
    if max(spec.shape, default=0) > LONGEST_AXIS:
        raise ValueError(f"{name} has shape {spec.shape}, and a filter's axes may have at most 2^30 elements")
    return checks.operand(tuple(_ARRAYS), name, spec, spec.shape, checks.broadcast_strides(name, spec, spec.shape))


def _reversed(operand: Operand) -> Operand:
    for axis, extent in enumerate(operand.shape):
        operand = operand.sliced(axis, range(extent)[::-1])
    return operand


def _image_and_taps(input: ArraySpec, weights: ArraySpec | None, filtering: Filtering) -> tuple[Operand, Operand]:
    image = _operand("input", input)
    if filtering.gaussian:
        sigma, order, dtype = filtering.gaussian
        shape = tuple(sweep.taps for sweep in filtering.sweeps)
        return image, GaussianTaps("weights", 0, dtype, shape, (dtype.size,) * len(shape), sigma=sigma, order=order)
    assert weights
    taps = _operand("weights", weights)
    taps = _reversed(taps) if filtering.is_convolution else checks.conjugated(taps, True)
    return (_reversed(taps), _reversed(image)) if filtering.is_commuted else (image, taps)


class _Axis(NamedTuple):
    """An axis of the image, the result and the taps. Each of these has an extent and a stride."""

    image: tuple[int, int] = 1, 0
    out: tuple[int, int] = 1, 0
    taps: tuple[int, int] = 1, 0
    window: Window = Window()


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    """Axes without taps, as few as will do, with the nearest in memory first."""
    merged: list[_Axis] = []
    for axis in sorted((own for own in axes if own.out[0] != 1), key=lambda own: abs(own.image[1])):
        inner = merged[-1] if merged else _Axis()
        follows = merged and all(outer[1] == math.prod(own) for outer, own in zip(axis[:2], inner[:2], strict=True))
        if follows and (extent := inner.out[0] * axis.out[0]) <= LONGEST_AXIS:
            merged[-1] = _Axis((extent, inner.image[1]), (extent, inner.out[1]))
        else:
            merged.append(axis)
    return merged


def _axes(image: Operand, out: Operand, taps: Operand, filtering: Filtering) -> list[_Axis]:
    """Those of a convolution: the group, the batch, and the spatial ones, which end with the filtered ones."""
    of_image, of_out, of_taps = (list(zip(own.shape, own.strides, strict=True)) for own in (image, out, taps))
    plain, filtered = dict(enumerate(map(_Axis, of_image, of_out))), []
    for sweep, own in zip(filtering.sweeps, of_taps, strict=True):
        is_idle = (sweep.taps, sweep.outputs, sweep.padding) == (1, image.shape[sweep.axis], 0)
        if not (is_idle and sweep.stride == filtering.upsampling == 1):
            filtered.append(plain.pop(sweep.axis)._replace(taps=own, window=Window(sweep.stride, 1, sweep.padding)))
    if len(filtered) > MOST_FILTERED_AXES:
        raise ValueError(f"the filter spans {len(filtered)} axes, and the limit is {MOST_FILTERED_AXES}")
    others = _merged(list(plain.values()))
    if len(others) + len(filtered) > _MOST_AXES:
        raise ValueError(
            f"{image.name} has shape {image.shape} and the strides {image.strides}, which with those of the result "
            f"leave more than {_MOST_AXES} separate axes; pass contiguous arrays"
        )
    batch, group, *more = others + [_Axis()] * (2 - len(others))
    return [group, batch, *([*more, *filtered] or [_Axis()])]


def _lower(specs: Sequence[Any], *, filtering: Filtering, tile: str | None) -> Lowered:
    image, taps = _image_and_taps(specs[0], specs[1], filtering)
    shape = list(image.shape)
    for sweep in filtering.sweeps:
        shape[sweep.axis] = sweep.outputs
    order = sorted(range(len(shape)), key=lambda axis: -(abs(image.strides[axis]) or math.inf))
    result = checks.result_spec(specs[2], None, tuple(shape), filtering.result, order, checks.EVERY_RESULT)
    axes = _axes(image, out := _operand("out", result), taps, filtering)

    def with_axes(operand: Operand, sides: Sequence[tuple[int, int]]) -> Operand:
        extents, strides = zip(*sides, (1, 0), strict=True)
        return replace(operand, shape=extents, strides=strides)

    job = Filter(
        with_axes(image, [axis.image for axis in axes]),
        with_axes(taps, [(axes[0].out[0], 0), *(axis.taps for axis in axes[1:])]),
        Epilogue(with_axes(out, [axis.out for axis in axes]), scalars=Scalars.ONES),
        filtering.precision,
        role=Role.FORWARD,
        windows=tuple(axis.window for axis in axes[2:]),
        border=filtering.border,
        skips_zeros=filtering.skips_zeros,
        upsampling=filtering.upsampling,
    )
    return Lowered(job, (result,), checks.request(None, tile, None))


def precision_for(result: DType, *operands: DType) -> str:
    """That of a filter which computes in floats: double if float32 would not hold the result or an operand."""
    is_narrow = all(dtypes.complex64.holds(own) for own in (result, *operands))
    return "full" if is_narrow and not all(own.is_integer for own in operands) else "float64"


_FILTER = Op(scipy_filter, _ARRAYS, _lower, ("filtering", "tile"), scalars=("cval",))
