"""Builds the map of a sparse convolution, on the GPU or on the reference back end."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from ..dispatch import backend
from ..dispatch.call_keys import key_of
from ..dispatch.checked_mode import Inspection, is_checking
from ..dispatch.device_context import DeviceContext
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..kernels.sparse import map as programs
from ..kernels.sparse.map import SitesSpec
from ..kernels.sparse.tables import RowsSpec, Status
from ..problems.arrays import ArraySpec
from ..problems.dtypes import int32
from ..problems.sparse_maps import Geometry, LinkLayout, Rule, batch_limit, capacity_for
from ..reference import sparse as reference
from ..runtime import mailbox
from .program_runner import Held, ProgramRunner, runner_for

Sides = tuple[int, ...]

_MOST_WARM = 1024


class Built(NamedTuple):
    """A submanifold map has no `out_coords` or `backward` of its own."""

    in_count: int
    out_count: int
    forward: tuple[Any, LinkLayout]
    out_coords: Any = None
    backward: tuple[Any, LinkLayout] | None = None


@functools.lru_cache(1024)
def _layout(taps: Sides, targets: int, sources: int) -> tuple[LinkLayout, int]:
    """For these capacities, and its length."""
    layout = LinkLayout(math.prod(taps), targets, sources)
    return layout, layout.length


def _on_host(coords: Any, rule: Rule, sides: Sides, out_sides: Sides | None, batches: int) -> Built:
    def links(targets: Any, sources: Any, rule: Rule, sides: Sides) -> tuple[Any, LinkLayout]:
        table = reference.neighbour_table(targets, sources, rule, sides)
        layout, _ = _layout(rule.taps, capacity_for(len(targets)), capacity_for(len(sources)))
        return transfers.like(reference.links_of(table, len(sources), layout), coords), layout

    inputs = transfers.to_host(coords, "coords")
    reference.check_sites(inputs, sides, batches)
    if out_sides is None:
        return Built(len(inputs), len(inputs), links(inputs, inputs, rule, sides))
    outputs = reference.touched_sites(inputs, rule.reversed, out_sides)
    forward, backward = links(outputs, inputs, rule, sides), links(inputs, outputs, rule.reversed, out_sides)
    return Built(len(inputs), len(outputs), forward, transfers.like(outputs, coords), backward)


class _Entered:
    """Coordinates on the GPU, and the table that finds their rows. Its Status is written to `status`, if given."""

    def __init__(self, runner: ProgramRunner, address: int, count: int, sites: SitesSpec, status: int = 0) -> None:
        self._runner, self.address, self.count, self.sites = runner, address, count, sites
        self.table = runner.scratch(sites.table.size)
        runner.run(programs.entering, (sites,), (address, self.table, status or self.table), count)

    def touched(self, rule: Rule, sides: Sides) -> Held:
        runner, facts, columns = self._runner, (self.sites, rule, sides), 1 + len(sides)
        if not self.count:
            return runner.new((0, columns), int32)
        table = runner.scratch(self.sites.table_of_touched(rule).size)
        runner.run(programs.claiming, facts, (self.address, table), self.count)
        found = runner.new((runner.read(Status(), table).claimed, columns), int32)
        runner.run(programs.listing, facts, (self.address, table, found.address), self.count)
        return found

    def links_to(self, sources: "_Entered", rule: Rule) -> tuple[Any, LinkLayout]:
        layout, length = _layout(rule.taps, self.sites.rows.capacity, sources.sites.rows.capacity)
        links, facts = self._runner.new((length,), int32), (self.sites, sources.sites, rule, layout)
        addresses = self.address, sources.table, links.address
        self._runner.run(programs.linking, facts, addresses, self.count, sources.count)
        return self._runner.result(links), layout


def _sites(spec: ArraySpec, sides: Sides, batches: int) -> SitesSpec:
    return SitesSpec(RowsSpec(capacity_for(spec.shape[0]), spec.strides, spec.item_size), sides, batches)


def _on_gpu(
    runner: ProgramRunner, coords: Any, at: tuple[int, int], sites: SitesSpec, geometry: Geometry, are_checked: bool
) -> Built:
    """`at` is the address and the number of the coordinates.

    Bad ones do the kernels no harm, so the verdict on them is read last, while the GPU works on.
    """
    runner.refuse_capture("build_map")
    kind, rule, _, out_sides = geometry
    verdict = None if are_checked else mailbox.borrow(runner.device, zeroed=False)  # cleared along with the table
    inputs = _Entered(runner, *at, sites, verdict.address if verdict else 0)
    if verdict:
        verdict.seal(runner.stream)
    if kind == "submanifold":
        built = Built(inputs.count, inputs.count, inputs.links_to(inputs, rule))
    else:
        found = inputs.touched(rule.reversed, out_sides)
        outputs = _Entered(runner, found.address, found.spec.shape[0], _sites(found.spec, out_sides, sites.batches))
        forward, backward = outputs.links_to(inputs, rule), inputs.links_to(outputs, rule.reversed)
        built = Built(inputs.count, outputs.count, forward, runner.result(found), backward)
    if verdict and verdict.read(Status()).is_bad:
        reference.check_sites(transfers.to_host(coords, "coords"), sites.sides, sites.batches)
        raise ValueError("coords changed while its map was being built; finish writing it first")
    return built


_warm: dict[Hashable, tuple[DeviceContext, SitesSpec]] = {}


def _signature(coords: Any, geometry: Geometry) -> tuple[int, Hashable]:
    """The address, and all that the checks and the programs depend on."""
    try:
        capacity = capacity_for(rows := coords.shape[0])
    except (AttributeError, IndexError, TypeError):  # bad input or a traced size, which the checks explain
        return 0, None
    key, addresses = key_of([coords], [(0, rows)])
    return addresses[0], key and (geometry, capacity, key)


def build_again(coords: Any, geometry: Geometry, are_checked: bool) -> Built | None:
    """If like coordinates of a native library have passed the checks before."""
    address, key = _signature(coords, geometry)
    if not (known := _warm.get(key)):
        return None
    context, sites = known
    with ProgramRunner(context) as runner:
        return _on_gpu(runner, coords, (address, coords.shape[0]), sites, geometry, are_checked)


def build(operands: Operands, geometry: Geometry, are_checked: bool) -> Built:
    """The one operand is the coordinates."""
    (coords,), (kind, rule, sides, out_sides) = operands.arrays, geometry
    batches = min(batch_limit(sides), batch_limit(out_sides))
    if backend.uses_reference():
        backend.warn_if_unasked()
        if is_checking():
            Inspection(operands)
        return _on_host(coords, rule, sides, None if kind == "submanifold" else out_sides, batches)

    with runner_for(operands) as runner:
        given = runner.given(0)
        sites, (_, key) = _sites(given.spec, sides, batches), _signature(coords, geometry)
        if key and runner.context and not runner.inspection and operands.are_all_in_place_in(runner.context.frontend):
            if len(_warm) >= _MOST_WARM:
                _warm.clear()
            _warm[key] = runner.context, sites
        return _on_gpu(runner, coords, (given.address, given.spec.shape[0]), sites, geometry, are_checked)
