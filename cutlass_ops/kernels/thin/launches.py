"""Packs the launch of a thin kernel. See kernel.cuh."""

import math
from ctypes import c_int, c_int64, c_uint32, c_void_p, sizeof
from dataclasses import replace
from typing import NamedTuple

from ...problems.arrays import Ones, Operand
from ...problems.epilogue import TERMS
from ...problems.jobs import Problem
from ...runtime.arguments import Argument, Struct, joined, pack
from ...runtime.launch import Launch
from ..common.primitives import Divisor, Folds, address_of, ceil_div, divisor, pack_folds
from ..epilogue.epilogue import EpilogueType, bytes_moved, pack_epilogue
from ..family import Target
from ..program import Program
from .layout import Layout, loop_of
from .source import kernel
from .tile import THREADS, Tile

_FEW_AXES, _MOST_AXES = 4, 32
"""The two lengths of a kernel's table of axes. More than 32 would make more than 2^31 tiles."""


class ThinLoaderParams(Struct):
    cpp_name = "cutlass_ops::thin::LoaderParams"
    _fields_ = (("base", c_void_p), ("row_stride", c_int64), ("k_stride", c_int64), ("k_folds", Folds), ("rows", c_int))


class ThinAxis(Struct):
    cpp_name = "cutlass_ops::thin::Axis"
    _fields_ = (
        ("extent", Divisor),
        ("lines", c_int),
        ("positions", c_int),
        *((name, c_int64) for name in ("a", "b", "out", *TERMS)),
    )


class ThinStride(Struct):
    cpp_name = "cutlass_ops::thin::Stride"
    _fields_ = (("bytes", c_int64),)


class ThinParams(Struct):
    cpp_name = "cutlass_ops::thin::Params"
    _fields_ = (
        ("a", ThinLoaderParams),
        ("b", ThinLoaderParams),
        ("tiles", c_uint32),
        ("blocks_per_split", Divisor),
        ("axis_count", c_int),
        ("steps", c_int),
        ("steps_per_split", c_int),
        ("log2_lanes", c_int),
        ("log2_team", c_int),
    )


class _Digit(NamedTuple):
    """One digit of a tile's number."""

    distance: int
    """Between neighbours, in the largest array."""
    extent: int
    steps: dict[str, int]
    """The fields of its ThinAxis."""
    batch_axis: int | None = None


def _loader(operand: Operand) -> Argument:
    *_, row_stride, k_stride = operand.strides
    base = None if isinstance(operand, Ones) else address_of(operand)
    folds = pack_folds(operand.folds)
    return pack(
        ThinLoaderParams, base=base, row_stride=row_stride, k_stride=k_stride, k_folds=folds, rows=operand.lines
    )


def _digits(problem: Problem, layout: Layout, tile: Tile, target: Target) -> list[_Digit]:
    """In the largest array's memory order, so that neighbouring threads read or write neighbouring elements."""
    arrays = {"a": problem.a, "b": problem.b, "out": target.epilogue.out, **target.epilogue.terms}
    *batch, m, n = problem.out.shape
    *distances, along_m, along_n = map(abs, getattr(problem, layout.largest).strides)
    digits = [
        _Digit(along_n * (layout.largest != "a"), ceil_div(n, tile.positions), {"positions": tile.positions}),
        _Digit(along_m * (layout.largest != "b"), ceil_div(m, tile.lines), {"lines": tile.lines}),
    ]
    for axis, extent in enumerate(batch):
        digits.append(_Digit(distances[axis], extent, {name: own.strides[axis] for name, own in arrays.items()}, axis))
    return sorted((digit for digit in digits if digit.extent > 1), key=lambda digit: digit.distance)


def _lanes(problem: Problem, layout: Layout, tile: Tile, digits: list[_Digit]) -> int:
    """How many threads take neighbouring tiles before the next step along k: those that are nearer in memory."""
    along_k = {"a": problem.a.strides[-1], "b": problem.b.strides[-2], "out": 0}[layout.largest]
    nearer = math.prod(digit.extent for digit in digits if not along_k or digit.distance < abs(along_k))
    return int(min(THREADS // tile.team, 1 << (nearer - 1).bit_length()))


def _one_matrix(operand: Operand) -> Operand:
    """As an epilogue takes it. The batch becomes one axis that reaches as far, since the checked mode asks."""
    if len(operand.shape) <= 4:
        return operand.part()
    reaches = [(n - 1) * stride for n, stride in zip(operand.shape[:-2], operand.strides, strict=False)]
    back, forth = sum(own for own in reaches if own < 0), sum(own for own in reaches if own > 0)
    return replace(operand, shape=(2, 2, *operand.shape[-2:]), strides=(back, forth, *operand.strides[-2:]))


def _axes(digits: list[_Digit], capacity: int, arguments: tuple[Operand, ...]) -> Argument:
    def table(rows: list[Argument], row: type[Struct]) -> list[Argument]:
        return [*rows, Argument(bytes((capacity - len(rows)) * sizeof(row)), ())]

    parts = table([pack(ThinAxis, extent=divisor(digit.extent), **digit.steps) for digit in digits], ThinAxis)
    for own in arguments:
        strides = (0 if digit.batch_axis is None else own.strides[digit.batch_axis] for digit in digits)
        parts += table([pack(ThinStride, bytes=stride) for stride in strides], ThinStride)
    return joined(parts)


def add_thin_product(program: Program, problem: Problem, layout: Layout, tile: Tile, target: Target) -> None:
    """Adds the launch for a product whose result is in memory order."""
    loop, digits = loop_of(layout, tile, target.splits, problem.sizes.k), _digits(problem, layout, tile, target)
    assert loop, "the choice was checked"
    tiles, steps = math.prod(digit.extent for digit in digits), problem.sizes.k // loop.depth
    blocks = ceil_div(tiles * tile.team, THREADS)
    params = pack(
        ThinParams,
        a=_loader(problem.a),
        b=_loader(problem.b.transposed),
        tiles=tiles,
        blocks_per_split=divisor(blocks),
        axis_count=len(digits),
        steps=steps,
        steps_per_split=ceil_div(steps, target.splits),
        log2_lanes=_lanes(problem, layout, tile, digits).bit_length() - 1,
        log2_team=tile.team.bit_length() - 1,
    )
    capacity = _FEW_AXES if len(digits) <= _FEW_AXES else _MOST_AXES
    axes = _axes(digits, capacity, target.epilogue.arguments)
    epilogue_type = EpilogueType.of(target.epilogue, layout.accumulator, tile.positions)
    epilogue = pack_epilogue(target.epilogue.map(_one_matrix), layout.accumulator, target.split_stride, target.splits)
    written = 0 if target.is_workspace else bytes_moved(target.epilogue)
    program.launches.append(
        Launch(
            kernel(layout, tile.lines, tile.positions, loop, epilogue_type, capacity, program.gpu),
            blocks * target.splits,
            (params, axes, epilogue),
            flops=2 * math.prod(problem.sizes) * (1 + problem.a.dtype.is_complex) * (1 + problem.b.dtype.is_complex),
            bytes_moved=problem.a.distinct_bytes + problem.b.distinct_bytes + written,
        )
    )
