"""Packs the links that a kernel is to write, and splits a map's taps into groups. See links.cuh and tap_groups.cuh."""

import itertools
from collections.abc import Sequence
from ctypes import c_int, c_void_p
from dataclasses import replace
from typing import NamedTuple

from ...problems.arrays import SCRATCH_SLOT
from ...problems.sparse_maps import LinkLayout, SparseConvProblem
from ...runtime.arguments import Address, Argument, Count, Struct, joined, pack
from ..common.primitives import address_of, ceil_div
from ..program import Program
from .sort import Sort, reserve_sort
from .tables import add_tasks, addresses_of_parts

MOST_SETS = 3


class Links(Struct):
    cpp_name = "cutlass_ops::sparse::Links"
    _fields_ = (
        *((name, c_void_p) for name in ("neighbours", "order", "masks", "target_rows", "source_rows", "groups")),
        *((name, c_int) for name in ("taps", "target_capacity", "source_capacity", "log2_taps_per_bit")),
    )


class LinkSets(Struct):
    cpp_name = "cutlass_ops::sparse::LinkSets"
    _fields_ = (("links", Links * MOST_SETS), ("sorts", Sort * MOST_SETS), ("count", c_int), ("bits", c_int))


class TapGroupParams(Struct):
    cpp_name = "cutlass_ops::sparse::TapGroupParams"
    _fields_ = (
        *((name, c_void_p) for name in ("progress", "neighbours", "order")),
        ("first_taps", c_int * MOST_SETS),
        ("groups", LinkSets),
    )


class LinkSet(NamedTuple):
    start: Address
    layout: LinkLayout
    target_count: Count | int

    def pack(self) -> Argument:
        layout, parts = self.layout, addresses_of_parts(self.start.slot, self.layout.parts, self.start.offset)
        sizes = {"taps": layout.taps, "target_capacity": layout.targets, "source_capacity": layout.sources}
        return pack(Links, **parts, **sizes, log2_taps_per_bit=layout.taps_per_bit.bit_length() - 1)


def reserve_link_sets(program: Program, sets: Sequence[LinkSet]) -> Argument:
    sorts = joined(reserve_sort(program, own.target_count, own.layout.targets) for own in sets)
    bits = max(ceil_div(own.layout.taps, own.layout.taps_per_bit) for own in sets)
    return pack(LinkSets, links=joined(own.pack() for own in sets), sorts=sorts, count=len(sets), bits=bits)


def split_taps(program: Program, job: SparseConvProblem, count: int) -> list[tuple[range, SparseConvProblem]]:
    """Adds the launches that link `count` groups of taps. Gives each one's taps, and the job with its links."""
    taps, places, _ = job.layout
    first_taps = [ceil_div(number * taps, count) for number in range(count + 1)]
    groups, sets = [], []
    for own_taps in itertools.starmap(range, itertools.pairwise(first_taps)):
        start = program.reserve_address(4 * (layout := LinkLayout(len(own_taps), places, 0)).length)
        links = replace(job.links, slot=SCRATCH_SLOT, offset=start.offset, shape=(1, layout.length))
        groups.append((own_taps, replace(job, links=links, layout=layout)))
        sets.append(LinkSet(start, layout, places))
    given = {name: address_of(job.part_of_links(name)) for name in ("neighbours", "order")}
    with program.scratch_scope():
        fields = {"first_taps": tuple(first_taps[:-1]), "groups": reserve_link_sets(program, sets)}
        add_tasks(program, "split_taps", TapGroupParams, count * places, **given, **fields)
    return groups
