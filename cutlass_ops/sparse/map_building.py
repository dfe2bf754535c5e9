"""Builds the map of a sparse convolution, on the GPU or on the reference back end."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from ..dispatch.call_keys import key_of
from ..dispatch.device_context import DeviceContext
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..kernels.sparse import map as programs
from ..kernels.sparse.map import SitesSpec
from ..kernels.sparse.tables import Status
from ..problems.arrays import ArraySpec
from ..problems.dtypes import int32
from ..problems.sparse_maps import Geometry, LinkLayout, Rule, batch_limit, capacity_for
from ..reference import sparse as reference
from ..runtime import mailbox
from .program_runner import Held, ProgramRunner, runner_for, runs_on_host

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


class BadSitesError(Exception):
    """A row lies outside the grid, or repeats a site. Finding out which takes a sort on the host."""


def batches_of(geometry: Geometry) -> int:
    return min(batch_limit(geometry.in_shape), batch_limit(geometry.out_shape))


def _on_host(coords: Any, geometry: Geometry) -> Built:
    def links(targets: Any, sources: Any, rule: Rule, sides: Sides) -> tuple[Any, LinkLayout]:
        table = reference.neighbour_table(targets, sources, rule, sides)
        layout, _ = _layout(rule.taps, capacity_for(len(targets)), capacity_for(len(sources)))
        return transfers.like(reference.links_of(table, len(sources), layout), coords), layout

    inputs, (kind, rule, sides, out_sides) = transfers.to_host(coords, "coords"), geometry
    if reference.fault_of_sites(inputs, sides, batches_of(geometry)):
        raise BadSitesError
    if kind == "submanifold":
        return Built(len(inputs), len(inputs), links(inputs, inputs, rule, sides))
    outputs = reference.touched_sites(inputs, rule.reversed, out_sides)
    forward, backward = links(outputs, inputs, rule, sides), links(inputs, outputs, rule.reversed, out_sides)
    return Built(len(inputs), len(outputs), forward, transfers.like(outputs, coords), backward)


def touched_sites(
    runner: ProgramRunner, coords: Held, rule: Rule, grids: tuple[int, ...], numbering: tuple[Held, int] | None = None
) -> tuple[Held, bool]:
    """The sites that some rows touch, and whether a row lies outside its grid. `grids` has the limits of both.

    `numbering` is an array for the number of each row's site, and the first number that is to be -1 instead.
    """
    (count, columns), sites = coords.spec.shape, SitesSpec(coords.rows, len(rule.taps))
    if not count:
        return runner.new((0, columns), int32), False
    table = runner.scratch(sites.table_of_touched(rule).size)
    runner.run(programs.claiming, (sites, rule), (coords.address, table), count, *grids)
    status = runner.read(Status(), table)
    found = runner.new((status.claimed, columns), int32)
    numbers, most = (numbering[0].address, numbering[1]) if numbering else (0, 0)
    addresses = coords.address, table, found.address, numbers
    runner.run(programs.listing, (sites, rule, bool(numbering)), addresses, count, *grids, most)
    return found, bool(status.is_bad)


class _Entered:
    """Coordinates on the GPU, and the table that finds their rows. Its Status is written to `status`, if given."""

    def __init__(self, runner: ProgramRunner, coords: Held, grid: tuple[int, ...], status: int = 0) -> None:
        self._runner, self._address, self.grid, (self.count, columns) = runner, coords.address, grid, coords.spec.shape
        self._sites = SitesSpec(coords.rows, columns - 1)
        self._table = runner.scratch(self._sites.table.size)
        addresses = coords.address, self._table, status or self._table
        runner.run(programs.entering, (self._sites,), addresses, self.count, *grid)

    def links_to(self, sources: "_Entered", rule: Rule) -> tuple[Any, LinkLayout]:
        layout, length = _layout(rule.taps, self._sites.rows.capacity, sources._sites.rows.capacity)
        links, facts = self._runner.new((length,), int32), (self._sites, sources._sites, rule, layout)
        addresses = self._address, sources._table, links.address
        self._runner.run(programs.linking, facts, addresses, self.count, *self.grid, *sources.grid, sources.count)
        return self._runner.result(links), layout


@functools.lru_cache(256)
def _grids(geometry: Geometry) -> tuple[tuple[int, ...], ...]:
    return tuple(programs.limits(batches_of(geometry), sides) for sides in (geometry.in_shape, geometry.out_shape))


def _on_gpu(runner: ProgramRunner, coords: Held, geometry: Geometry, are_checked: bool) -> Built:
    """Bad coordinates do the kernels no harm, so the verdict on them is read last, while the GPU works on."""
    runner.refuse_capture("build_map")
    (kind, rule, _, _), (in_grid, out_grid) = geometry, _grids(geometry)
    verdict = None if are_checked else mailbox.borrow(runner.device, zeroed=False)  # cleared along with the table
    inputs = _Entered(runner, coords, in_grid, verdict.address if verdict else 0)
    if verdict:
        verdict.seal(runner.stream)
    if kind == "submanifold":
        built = Built(inputs.count, inputs.count, inputs.links_to(inputs, rule))
    else:
        found, _ = touched_sites(runner, coords, rule.reversed, in_grid + out_grid)
        outputs = _Entered(runner, found, out_grid)
        forward, backward = outputs.links_to(inputs, rule), inputs.links_to(outputs, rule.reversed)
        built = Built(inputs.count, outputs.count, forward, runner.result(found), backward)
    if verdict and verdict.read(Status()).is_bad:
        raise BadSitesError
    return built


_warm: dict[Hashable, tuple[DeviceContext, ArraySpec]] = {}


def _signature(coords: Any, geometry: Geometry) -> tuple[int, Hashable]:
    """The address, and all that the checks depend on."""
    try:
        capacity = capacity_for(rows := coords.shape[0])
    except (AttributeError, IndexError, TypeError):  # bad input or a traced size, which the checks explain
        return 0, None
    key, addresses = key_of([coords], [(0, rows)])
    return addresses[0], key and (geometry.kind, geometry.rule, capacity, key)


def build_again(coords: Any, geometry: Geometry, are_checked: bool) -> Built | None:
    """If like coordinates of a native library have passed the checks before."""
    address, key = _signature(coords, geometry)
    if not (known := _warm.get(key)):
        return None
    context, spec = known
    with ProgramRunner(context) as runner:
        return _on_gpu(runner, Held(address, ArraySpec(tuple(coords.shape), *spec[1:])), geometry, are_checked)


def build(operands: Operands, geometry: Geometry, are_checked: bool) -> Built:
    """The one operand is the coordinates."""
    (coords,) = operands.arrays
    if runs_on_host(operands):
        return _on_host(coords, geometry)
    with runner_for(operands) as runner:
        given, (_, key) = runner.given(0), _signature(coords, geometry)
        if key and runner.context and not runner.inspection and operands.are_all_in_place_in(runner.context.frontend):
            if len(_warm) >= _MOST_WARM:
                _warm.clear()
            _warm[key] = runner.context, given.spec
        return _on_gpu(runner, given, geometry, are_checked)
