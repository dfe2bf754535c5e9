"""Builds the map of a sparse convolution, on the GPU or on the reference back end."""

import math
from typing import Any, NamedTuple

from . import backend
from .checking import Inspection, is_checking
from .dtypes import int32
from .frontends import transfers
from .kernels.sparse import map as programs
from .kernels.sparse.map import Sites
from .kernels.sparse.tables import RowsSpec, Status
from .operands import Operands
from .reference import sparse as reference
from .sparse_maps import LinkLayout, Rule, batch_limit, capacity_for
from .workplace import Held, Workplace, workplace

Sides = tuple[int, ...]


class Built(NamedTuple):
    """A submanifold map has no `out_coords` or `backward` of its own."""

    in_count: int
    out_count: int
    forward: tuple[Any, LinkLayout]
    out_coords: Any = None
    backward: tuple[Any, LinkLayout] | None = None


def _layout(rule: Rule, targets: int, sources: int) -> LinkLayout:
    return LinkLayout(math.prod(rule.taps), capacity_for(targets), capacity_for(sources))


def _on_host(coords: Any, rule: Rule, sides: Sides, out_sides: Sides | None, batches: int) -> Built:
    def links(targets: Any, sources: Any, rule: Rule, sides: Sides) -> tuple[Any, LinkLayout]:
        table, layout = (
            reference.neighbour_table(targets, sources, rule, sides),
            _layout(rule, len(targets), len(sources)),
        )
        return transfers.like(reference.links_of(table, len(sources), layout), coords), layout

    inputs = transfers.to_host(coords, "coords")
    reference.check_sites(inputs, sides, batches)
    if out_sides is None:
        return Built(len(inputs), len(inputs), links(inputs, inputs, rule, sides))
    outputs = reference.touched_sites(inputs, rule.reversed, out_sides)
    forward, backward = links(outputs, inputs, rule, sides), links(inputs, outputs, rule.reversed, out_sides)
    return Built(len(inputs), len(outputs), forward, transfers.like(outputs, coords), backward)


class _Entered:
    """Coordinates on the GPU, and the table that finds their rows."""

    def __init__(self, place: Workplace, coords: Held, sides: Sides, batches: int) -> None:
        self._place, self.address, self.count = place, coords.address, coords.spec.shape[0]
        self.sites = Sites(
            RowsSpec(capacity_for(self.count), coords.spec.strides, coords.spec.item_size), sides, batches
        )
        self.table = place.scratch(self.sites.table.size)
        place.run(programs.entering, (self.sites,), (self.address, self.table), self.count)

    def touched(self, rule: Rule, sides: Sides) -> Held:
        place, facts, columns = self._place, (self.sites, rule, sides), 1 + len(sides)
        if not self.count:
            return place.new((0, columns), int32)
        table = place.scratch(self.sites.table_of_touched(rule).size)
        place.run(programs.claiming, facts, (self.address, table), self.count)
        found = place.new((place.read(Status(), table).claimed, columns), int32)
        place.run(programs.listing, facts, (self.address, table, found.address), self.count)
        return found

    def links_to(self, sources: "_Entered", rule: Rule) -> tuple[Any, LinkLayout]:
        layout = _layout(rule, self.count, sources.count)
        links, facts = self._place.new((layout.length,), int32), (self.sites, sources.sites, rule, layout)
        self._place.run(
            programs.linking, facts, (self.address, sources.table, links.address), self.count, sources.count
        )
        return self._place.result(links), layout


def build(operands: Operands, rule: Rule, sides: Sides, out_sides: Sides | None, are_checked: bool) -> Built:
    """The one operand is the coordinates. Without `out_sides`, the outputs are the inputs."""
    (coords,), batches = operands.arrays, min(batch_limit(sides), batch_limit(out_sides or sides))
    if backend.uses_reference():
        backend.warn_if_unasked()
        if is_checking():
            Inspection(operands)
        return _on_host(coords, rule, sides, out_sides, batches)

    with workplace(operands) as place:
        place.refuse_capture("build_map")
        inputs = _Entered(place, place.given(0), sides, batches)
        if not are_checked and place.read(Status(), inputs.table).is_bad:
            reference.check_sites(transfers.to_host(coords, "coords"), sides, batches)
            raise ValueError("coords changed while its map was being built; finish writing it first")
        if out_sides is None:
            return Built(inputs.count, inputs.count, inputs.links_to(inputs, rule))
        found = inputs.touched(rule.reversed, out_sides)
        outputs = _Entered(place, found, out_sides, batches)
        forward, backward = outputs.links_to(inputs, rule), inputs.links_to(outputs, rule.reversed)
        return Built(inputs.count, outputs.count, forward, place.result(found), backward)
