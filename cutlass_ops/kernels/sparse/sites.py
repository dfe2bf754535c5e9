"""Packs grids and the rules between them. See sites.cuh.

A grid's limits are scalars of a call. So a plan serves every spatial shape, which some models take from each sample.
"""

import math
from ctypes import c_int

from ...problems.sparse_maps import MOST_AXES, Rule
from ...runtime.arguments import Argument, Count, Struct, counts, joined, pack
from ..common.primitives import Divisor, divisor

SCALARS_PER_GRID = 1 + MOST_AXES


class Grid(Struct):
    cpp_name = "cutlass_ops::sparse::Grid"
    _fields_ = (("batches", c_int), ("sides", c_int * MOST_AXES), ("axes", c_int))


class RuleAxis(Struct):
    cpp_name = "cutlass_ops::sparse::RuleAxis"
    _fields_ = (("stride", Divisor), ("taps", Divisor), ("dilation", c_int), ("padding", c_int))


class RuleParams(Struct):
    cpp_name = "cutlass_ops::sparse::Rule"
    _fields_ = (("axes", RuleAxis * MOST_AXES), ("divides", c_int), ("lines", c_int))


def limits(batches: int, sides: tuple[int, ...]) -> tuple[int, ...]:
    """The scalars that describe a grid."""
    return batches, *(1,) * (MOST_AXES - len(sides)), *sides


def pack_grid(axes: int, first: int) -> Argument:
    """A grid whose `limits` are the scalars from number `first` on."""
    return pack(Grid, batches=Count(first), sides=counts(range(first + 1, first + SCALARS_PER_GRID)), axes=axes)


def pack_rule(rule: Rule) -> Argument:
    axes = [(1, 1, 0, 1)] * (MOST_AXES - len(rule.taps)) + list(zip(*rule[:4], strict=True))
    packed = (pack(RuleAxis, taps=divisor(t), stride=divisor(s), padding=p, dilation=d) for t, s, p, d in axes)
    return pack(RuleParams, axes=joined(packed), divides=rule.divides, lines=math.prod(rule.taps[:-1]))
