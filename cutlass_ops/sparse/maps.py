"""Checks the geometry and coordinates of a sparse convolution, and has its map built."""

import functools
import math
import numbers
from typing import Any

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..frontends.registry import is_traced
from ..ops import checks, conv_geometry
from ..problems.sparse_maps import LONGEST_SIDE, MOST_AXES, MOST_ROWS, Geometry, Rule
from ..reference.sparse import fault_of_sites
from . import map_building
from .kernel_map import Direction, KernelMap
from .program_runner import with_runner

_KINDS = ("submanifold", "regular", "transposed")
_MOST_TAPS, _LONGEST_REACH, _MOST_TOUCHES = 1 << 12, 1 << 27, 1 << 30


def _sides(spatial_shape: Any) -> tuple[int, ...]:
    sides = conv_geometry.shape("spatial_shape", spatial_shape)
    if not 1 <= len(sides) <= MOST_AXES or not 0 < math.prod(sides) < 2**63:
        raise ValueError(f"spatial_shape is {sides}, and must have 1 to 4 sides, and between 1 and 2^63 sites")
    return sides


def _submanifold(rule: Rule, sides: tuple[int, ...]) -> Geometry:
    if not all(taps % 2 for taps in rule.taps):
        raise ValueError(f"kernel_size is {rule.taps}, and a submanifold convolution needs odd sizes")
    centred = tuple(taps // 2 * dilation for taps, dilation in zip(rule.taps, rule.dilations, strict=True))
    if max(rule.strides) > 1 or (any(rule.paddings) and rule.paddings != centred):
        raise ValueError(
            f"stride is {rule.strides} and padding is {rule.paddings}, but a submanifold convolution keeps its sites; "
            "leave both out, or pass kind='regular'"
        )
    return Geometry("submanifold", rule._replace(paddings=centred), sides, sides)


@functools.lru_cache(256, typed=True)
def _geometry(shape: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, more: Any, kind: Any) -> Geometry:
    if kind not in _KINDS:
        raise ValueError(f"kind is {kind!r}, and must be 'submanifold', 'regular' or 'transposed'")
    sides = _sides(shape)
    given = {
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "output_padding": more,
    }
    taps, strides, paddings, dilations, added = (
        conv_geometry.whole_numbers(name, value, len(sides), least=int("padding" not in name))
        for name, value in given.items()
    )
    rule = Rule(taps, strides, paddings, dilations, divides=kind == "transposed")
    reaches = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    if math.prod(taps) > _MOST_TAPS or max(reaches) > _LONGEST_REACH:
        raise ValueError(
            f"kernel_size is {taps} with dilation {dilations}; the limits are 4096 taps, and a span of 2^27"
        )
    if any(added) and not rule.divides:
        raise ValueError(f"output_padding is {added}, which is only for kind='transposed'")
    if kind == "submanifold":
        return _submanifold(rule, sides)

    axes = zip(sides, strides, paddings, reaches, added, strict=True)
    outputs = tuple((n - 1) * s - 2 * p + r + o if rule.divides else (n + 2 * p - r) // s + 1 for n, s, p, r, o in axes)
    if not (min(outputs) > 0 and max(outputs) <= LONGEST_SIDE and math.prod(outputs) < 2**63):
        raise ValueError(
            f"spatial_shape is {sides}, which with kernel_size {taps}, stride {strides}, padding {paddings} and "
            f"dilation {dilations} gives {outputs}; each side must lie between 1 and 2^30"
        )
    return Geometry(kind, rule, sides, outputs)


def _frozen(value: Any) -> Any:
    """Hashable, and with no float that equals a whole number."""
    if type(value) in (int, str):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value if isinstance(value, numbers.Integral | str) else repr(value)


def geometry_of(*arguments: Any) -> Geometry:
    """From those of build_map after the coordinates."""
    return _geometry(*map(_frozen, arguments))


def check_coords(operands: Operands, geometry: Geometry) -> None:
    (spec,), axes = operands.specs(), len(geometry.in_shape)
    if spec is None:
        raise TypeError("coords is None, not an array")
    checks.whole_numbers("coords", spec)
    if spec.shape[1:] != (1 + axes,):
        raise ValueError(
            f"coords has shape {spec.shape}, and with spatial_shape {geometry.in_shape} must have {1 + axes} columns: "
            "the batch, and then the site"
        )
    touches = 1 if geometry.kind == "submanifold" else geometry.rule.reversed.most_touched
    most = min(MOST_ROWS, 1 << (_MOST_TOUCHES // touches).bit_length() - 1)  # a capacity, as warm calls know no more
    if spec.shape[0] > most:
        raise ValueError(f"coords has {spec.shape[0]} rows, and the limit for this geometry is {most}")


def map_of(coords: Any, geometry: Geometry, are_checked: bool = False) -> KernelMap:
    """Builds a map, or raises BadSitesError. A submanifold one does not wait if an earlier one checked `coords`."""
    if is_traced():
        return dispatcher.trace(map_of, {"coords": coords}, {"geometry": geometry, "are_checked": are_checked})
    coords = np.array(coords) if isinstance(coords, list | tuple) else coords
    kind, rule, in_shape, out_shape = geometry
    built = with_runner(
        _OP,
        [coords],
        (kind, rule),
        lambda operands: check_coords(operands, geometry),
        functools.partial(map_building.on_host, geometry),
        functools.partial(map_building.on_gpu, geometry, are_checked),
    )
    forward = Direction(*built.forward)
    backward = Direction(*built.backward) if built.backward else Direction(*built.forward, True)
    outputs = coords if built.out_coords is None else built.out_coords
    return KernelMap(
        kind, *rule[:4], coords, in_shape, built.in_count, outputs, out_shape, built.out_count, forward, backward
    )


def explained(coords: Any, geometry: Geometry) -> ValueError:
    """The error that names the row behind a BadSitesError."""
    fault = fault_of_sites(transfers.to_host(coords, "coords"), geometry.in_shape, map_building.batches_of(geometry))
    return ValueError(fault or "coords changed while its map was being built; finish writing it first")


def _copy_of(coords: Any) -> Any:
    if copy := getattr(coords, "clone", None) or getattr(coords, "copy", None):
        return copy()
    return transfers.like(np.array(transfers.to_host(coords, "coords"), order="C"), coords)


def build_map(
    coords: Any,
    spatial_shape: Any,
    kernel_size: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = 0,
    kind: str = "submanifold",
) -> KernelMap:
    """The outputs of a sparse convolution, and their neighbours. It waits for the GPU.

    Args:
        coords: int32 or int64 [N, 1 + axes]: the batch, and then the site. None may repeat or lie outside.
        spatial_shape: the sides of the grid.
        kernel_size, stride, padding, dilation, output_padding: a number, or one for each axis.
        kind: "submanifold" keeps the input's sites. "regular" and "transposed" give every site that is touched.

    Returns:
        A map whose arrays are of the library and on the device of `coords`. It keeps a copy of `coords`.
    """
    geometry = geometry_of(spatial_shape, kernel_size, stride, padding, dilation, output_padding, kind)
    try:
        kmap = map_of(coords, geometry)
    except map_building.BadSitesError:
        raise explained(coords, geometry) from None
    kmap.in_coords = _copy_of(kmap.in_coords)  # the caller may fill its array with the next sample's
    if kmap.kind == "submanifold":
        kmap.out_coords = kmap.in_coords
    return kmap


_OP = Op.of_inputs(build_map, "coords")
