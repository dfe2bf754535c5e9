"""The memory of a stable radix sort. See sort.cuh."""

import math
from ctypes import c_int, c_void_p

from ...runtime.arguments import Argument, Count, Struct, pack
from ..common.primitives import ceil_div, round_up
from ..program import Program
from .tables import TASK_THREADS

_ITEM_BYTES, _WARPS, _ITEMS_PER_TURN = 8, TASK_THREADS // 32, 128
_USUAL_TILES = 128


class Sort(Struct):
    cpp_name = "cutlass_ops::sparse::Sort"
    _fields_ = (
        *((name, c_void_p) for name in ("items", "other_items", "counts")),
        *((name, c_int) for name in ("count", "items_per_warp")),
    )


def reserve_sort(program: Program, count: Count | int, capacity: int) -> Argument:
    # Each tile reads the counts of all, so their number may grow only with the root of the items'.
    most_tiles = max(_USUAL_TILES, math.isqrt(capacity // _USUAL_TILES))
    per_warp = round_up(max(1, ceil_div(capacity, most_tiles * _WARPS)), _ITEMS_PER_TURN)
    buffers = {name: program.reserve_address(_ITEM_BYTES * capacity) for name in ("items", "other_items")}
    counts = program.reserve_address(4 * TASK_THREADS * ceil_div(capacity, per_warp * _WARPS))
    return pack(Sort, **buffers, counts=counts, count=count, items_per_warp=per_warp)
