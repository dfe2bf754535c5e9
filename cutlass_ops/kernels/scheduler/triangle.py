"""The order of the tiles that cover one triangle of a Gram matrix. See triangle.cuh."""

from ctypes import c_char, c_uint32, sizeof
from typing import Any, NamedTuple

import numpy as np

from ...problems.symbolic import gcd
from ...runtime.arguments import Argument, Struct, pack
from ..common.primitives import Divisor, ceil_div, divisor
from .schedule import Schedule


class TriangleSchedule(Struct):
    cpp_name = "cutlass_ops::TriangleSchedule<false>"
    _fields_ = (("_base", c_char * sizeof(Schedule)), ("strips", c_uint32), ("growth", c_uint32), ("unit", Divisor))


class Strips(NamedTuple):
    """The tiles of a lower triangle, in strips of whole lines. Each is growth / unit tiles longer than the last."""

    strips: int
    growth: int
    unit: int

    @classmethod
    def of(cls, lines: int, positions: int, tile_lines: int, tile_positions: int) -> "Strips":
        """A line has two positions for each line if the product stands for a complex one."""
        growth = tile_lines * (2 if positions > lines else 1)
        common = gcd(growth, tile_positions)
        return cls(ceil_div(lines, tile_lines), growth // common, tile_positions // common)

    @property
    def rectangle(self) -> tuple[int, int]:
        """The number of pairs of strips, and the most tiles in one pair."""
        both = (self.strips + 1 - self.strips % 2) * self.growth
        return ceil_div(self.strips, 2), (both + 2 * (self.unit - 1)) // self.unit

    def pack(self, tiles: Argument) -> Argument:
        return pack(TriangleSchedule, _base=tiles, strips=self.strips, growth=self.growth, unit=divisor(self.unit))


def triangle_tiles(lines: Any, positions: Any, tile_lines: Any, tile_positions: Any) -> Any:
    """How many tiles `Strips` has room for. It also takes arrays, as the cost models do."""
    growth = tile_lines * (1 + (positions > lines))
    common = np.gcd(np.int64(growth), np.int64(tile_positions))
    pairs, width = Strips(ceil_div(lines, tile_lines), growth // common, tile_positions // common).rectangle
    return pairs * width
