"""The launches of a stable radix sort. See sort.cuh."""

from ctypes import c_int, c_void_p

from ...runtime.arguments import Address, Count, Struct, pack
from ..common.primitives import ceil_div, round_up
from ..program import Program
from .tables import add_launch

_DIGIT_BITS, _ITEM_BYTES = 9, 8
_DIGITS = 1 << _DIGIT_BITS
_WARPS = _DIGITS // 32
_MOST_BLOCKS, _FEWEST_ITEMS_PER_WARP = 128, 128
"""Limits on the grid, since each block reads the counts of all."""


class SortParams(Struct):
    cpp_name = "cutlass_ops::sparse::SortParams"
    _fields_ = (
        *((name, c_void_p) for name in ("from", "to", "counts")),
        *((name, c_int) for name in ("count", "items_per_warp", "shift")),
    )


def reserve_items(program: Program, capacity: int) -> Address:
    return program.reserve_address(_ITEM_BYTES * capacity)


def add_sort(program: Program, items: Address, count: Count, capacity: int, bits: int) -> Address:
    """Sorts items by the lowest `bits` of their keys, and returns where the sorted items lie."""
    per_warp = max(_FEWEST_ITEMS_PER_WARP, round_up(ceil_div(capacity, _MOST_BLOCKS * _WARPS), 32))
    threads = ceil_div(capacity, per_warp * _WARPS) * _DIGITS
    other, counts = reserve_items(program, capacity), program.reserve_address(4 * threads)
    for shift in range(0, bits, _DIGIT_BITS):
        pointers = {"from": items, "to": other, "counts": counts}
        params = pack(SortParams, **pointers, count=count, items_per_warp=per_warp, shift=shift)
        for name in ("count_digits", "move_by_digit"):
            add_launch(program, name, SortParams, params, threads, _DIGITS)
        items, other = other, items
    return items
