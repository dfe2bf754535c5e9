"""Copies of arrays with any number of axes, into any order of them. See permute.cuh."""

import functools
import math
from collections.abc import Iterable, Sequence
from ctypes import c_int, c_int64, c_uint32, c_void_p
from dataclasses import replace
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT, Operand, alignment_of, dense_strides
from ...problems.gpu import Gpu
from ...runtime.arguments import Argument, Struct, joined, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Divisor, address_of, ceil_div, divisor
from ..program import Program, kernel_source

_THREADS, _MOST_AXES = 256, 32
_BYTES_PER_THREAD, _MOST_TURNS = 64, 16
_SECTOR_BYTES, _TILE_WIDTH_BYTES = 32, 256
_LONGEST_MERGED_AXIS = 2**27

_SOURCE = """#include "transform/permute.cuh"
using namespace cutlass_ops::permutation;

extern "C" __global__ __launch_bounds__(kThreads, 2) void {name}(__grid_constant__ Params const params) {{
  permute<{word}, {turns}, {transposes:d}>(params);
}}
"""


class PermutedAxis(Struct):
    cpp_name = "cutlass_ops::permutation::Axis"
    _fields_ = (("extent", Divisor), ("source", c_int64), ("target", c_int64))


class AxisGroup(Struct):
    cpp_name = "cutlass_ops::permutation::Group"
    _fields_ = (("size", c_uint32), ("axis_count", c_int), ("log2_side", c_int), ("axes", PermutedAxis * _MOST_AXES))


class PermuteParams(Struct):
    cpp_name = "cutlass_ops::permutation::Params"
    _fields_ = (
        ("source", c_void_p),
        ("target", c_void_p),
        ("tiles_along_x", Divisor),
        ("x", AxisGroup),
        ("y", AxisGroup),
    )


class _Axis(NamedTuple):
    extent: int
    source: int
    target: int


def _size(axes: Iterable[_Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _turns(word: int) -> int:
    return min(_MOST_TURNS, _BYTES_PER_THREAD // word)


@functools.cache
def _kernel(word: int, transposes: bool, gpu: Gpu) -> Kernel:
    name = f"permute_{8 * word}bit" + "_transposed" * transposes
    text = _SOURCE.format(name=name, word=word, turns=_turns(word), transposes=transposes)
    return Kernel(kernel_source(name, text, gpu), _THREADS)


def _in_words(source: Operand, target: Operand) -> tuple[int, list[_Axis]]:
    """The widest word that can be copied, and as few axes of such words as will do, in the target's order."""
    given = (axis for axis in map(_Axis, source.shape, source.strides, target.strides) if axis.extent > 1)
    axes = [_Axis(source.dtype.size, 1, 1)]
    for axis in sorted(given, key=lambda axis: abs(axis.target)):
        extent, *strides = inner = axes[-1]
        if [*axis[1:]] == [extent * stride for stride in strides] and extent * axis.extent <= _LONGEST_MERGED_AXIS:
            axes[-1] = inner._replace(extent=extent * axis.extent)
        else:
            axes.append(axis)
    run, *others = axes
    word = alignment_of(run.extent, source.alignment, target.alignment, *(s for axis in others for s in axis[1:]))
    return word, [_Axis(run.extent // word, word, word)] * (run.extent > word) + others


def _groups(axes: list[_Axis]) -> tuple[list[_Axis], list[_Axis]]:
    """The axes that are nearest in the source, and those nearest in the target. The smaller group picks next."""
    left, x, y = list(axes), list[_Axis](), list[_Axis]()
    while left:
        is_for_x = _size(x) <= _size(y)
        nearest = min(left, key=lambda axis: abs(axis.source) or math.inf) if is_for_x else left[0]
        left.remove(nearest)
        (x if is_for_x else y).append(nearest)
    return x, y


def _packed(group: list[_Axis], side: int) -> Argument:
    if _size(group) >= 2**31:
        raise ValueError("the problem is too large: the axes of an operand cannot be reordered in one launch")
    axes = joined(pack(PermutedAxis, extent=divisor(extent), source=s, target=t) for extent, s, t in group)
    return pack(AxisGroup, size=_size(group), axis_count=len(group), log2_side=side.bit_length() - 1, axes=axes)


def _side(group: list[_Axis], most: int) -> int:
    return min(1 << (_size(group) - 1).bit_length(), most, _THREADS)


def add_permutation(program: Program, source: Operand, target: Operand) -> None:
    """Adds the launch that copies one array to another of its shape and dtype. Neither may have folds."""
    word, axes = _in_words(source, target)
    x, y = _groups(axes)
    transposes = bool(x) and (x[0] != axes[0] or x[0].extent * word < _SECTOR_BYTES)
    words = _turns(word) * _THREADS
    height = _side(y, words // _side(x, max(32, min(64, _TILE_WIDTH_BYTES // word)) if transposes else _THREADS))
    width = _side(x, words // height)
    across = ceil_div(_size(x), width)
    params = pack(
        PermuteParams,
        source=address_of(source),
        target=address_of(target),
        tiles_along_x=divisor(across),
        x=_packed(x, width),
        y=_packed(y, height),
    )
    blocks, moved = across * ceil_div(_size(y), height), source.distinct_bytes + target.distinct_bytes
    program.launches.append(Launch(_kernel(word, transposes, program.gpu), blocks, (params,), bytes_moved=moved))


def _distinct(operand: Operand, like: Operand) -> Operand:
    return replace(operand, shape=tuple(n if s else 1 for n, s in zip(like.shape, like.strides, strict=True)))


def copy_into(program: Program, source: Operand, target: Operand, reason: str) -> Operand:
    """Copies an operand to a target without folds, and returns that. Its broadcast axes are copied once."""
    unfolded = replace(target, folds=tuple(fold._replace(jump=0) for fold in source.folds))
    unfolded = replace(unfolded, folded_axis=source.folded_axis).stored
    add_permutation(program, _distinct(source.stored, unfolded), _distinct(unfolded, unfolded))
    program.copies.append(f"{source.name}: {reason}")
    return target


def in_scratch(program: Program, like: Operand, strides: Iterable[int]) -> Operand:
    """Scratch memory for an operand's copy with these strides."""
    copy = Operand(like.name, SCRATCH_SLOT, like.dtype, like.shape, tuple(strides), is_conjugated=like.is_conjugated)
    return replace(copy, offset=program.reserve(copy.bounds[1]))


def dense_in_scratch(program: Program, like: Operand, order: Sequence[int] | None = None) -> Operand:
    """Scratch memory for an operand's dense copy. `order` lists its axes from the outermost."""
    strides = zip(like.shape, dense_strides(like.shape, like.dtype.size, order), strict=True)
    return in_scratch(program, like, (stride * (extent > 1) for extent, stride in strides))


def safe_to_read(program: Program, operand: Operand) -> Operand:
    """An operand with any number of axes, or its copy if it overlaps the result or has misaligned elements."""
    is_aligned = operand.element_alignment >= operand.dtype.size
    if (is_aligned and not operand.overlaps_out) or 0 in operand.shape:
        return operand
    varies = [bool(stride) for stride in operand.strides]
    varies[operand.folded_axis] |= bool(operand.folds)
    shape = tuple(extent if own else 1 for extent, own in zip(operand.shape, varies, strict=True))
    order = sorted(range(len(shape)), key=lambda axis: -abs(operand.strides[axis]))
    strides = (s * (n > 1) for n, s in zip(shape, dense_strides(shape, operand.dtype.size, order), strict=True))
    reason = "it overlaps out" if operand.overlaps_out else "its elements are not aligned"
    return copy_into(program, operand, in_scratch(program, operand, strides), reason)
