"""Packs grids and the rules between them. See sites.cuh.

A grid's limits are scalars of a call. So a plan serves every spatial shape, which some models take from each sample.
"""

import math
from ctypes import c_int

from ...problems.sparse_maps import MOST_AXES, Rule
from ...runtime.arguments import Argument, Count, Struct, counts, joined, pack
from ..common.primitives import Divisor, divisor

SCALARS_PER_GRID = 1 + MOST_AXES
Limits = tuple[int, ...]


class Grid(Struct):
    cpp_name = "cutlass_ops::sparse::Grid"
    _fields_ = (("batches", c_int), ("sides", c_int * MOST_AXES), ("axes", c_int))


class RuleAxis(Struct):
    cpp_name = "cutlass_ops::sparse::RuleAxis"
    _fields_ = (
        *((name, Divisor) for name in ("stride", "taps")),
        *((name, c_int) for name in ("dilation", "padding", "step")),
        ("tries", Divisor),
    )


class RuleParams(Struct):
    cpp_name = "cutlass_ops::sparse::Rule"
    _fields_ = (("axes", RuleAxis * MOST_AXES), ("divides", c_int), ("lines", c_int))


def limits(batches: int, sides: tuple[int, ...]) -> Limits:
    """The scalars that describe a grid."""
    return batches, *(1,) * (MOST_AXES - len(sides)), *sides


def pack_grid(axes: int, first: int) -> Argument:
    """A grid whose `limits` are the scalars from number `first` on."""
    return pack(Grid, batches=Count(first), sides=counts(range(first + 1, first + SCALARS_PER_GRID)), axes=axes)


def _pack_axis(taps: int, stride: int, padding: int, dilation: int, tries: int, step: int) -> Argument:
    divisors = {"stride": divisor(stride), "taps": divisor(taps), "tries": divisor(tries)}
    return pack(RuleAxis, **divisors, padding=padding, dilation=dilation, step=min(step, taps))


def pack_rule(rule: Rule) -> Argument:
    axes = [(1, 1, 0, 1, 1, 1)] * (MOST_AXES - len(rule.taps)) + list(
        zip(*rule[:4], rule.tries, rule.steps, strict=True)
    )
    packed = joined(_pack_axis(*axis) for axis in axes)
    return pack(RuleParams, axes=packed, divides=rule.divides, lines=math.prod(rule.tries[:-1]))
