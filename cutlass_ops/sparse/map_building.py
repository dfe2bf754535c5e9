"""Builds the map of a sparse convolution, on the GPU or on the reference back end."""

import functools
import math
from typing import Any, NamedTuple

from ..frontends import transfers
from ..kernels.sparse import map as programs
from ..kernels.sparse.sites import limits
from ..kernels.sparse.tables import Status
from ..problems.dtypes import int32
from ..problems.sparse_maps import Geometry, LinkLayout, Rule, batch_limit, capacity_for
from ..reference import sparse as reference
from ..runtime import mailbox
from .program_runner import Held, ProgramRunner

Sides = tuple[int, ...]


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


def on_host(geometry: Geometry, coords: Any) -> Built:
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


@functools.lru_cache(256)
def _grids(geometry: Geometry) -> tuple[tuple[int, ...], ...]:
    return tuple(limits(batches_of(geometry), sides) for sides in (geometry.in_shape, geometry.out_shape))


def _submanifold(runner: ProgramRunner, coords: Held, geometry: Geometry, table: int) -> Built:
    count, rows, rule = coords.spec.shape[0], coords.rows, geometry.rule
    layout, length = _layout(rule.taps, rows.capacity, rows.capacity)
    links = runner.new((length,), int32)
    addresses = coords.address, table, links.address
    runner.run(programs.submanifold_linking, (rows, rule, layout, bool(table)), addresses, count, *_grids(geometry)[0])
    return Built(count, count, (runner.result(links), layout))


def _with_new_sites(runner: ProgramRunner, coords: Held, geometry: Geometry, table: int) -> Built:
    (count, columns), rows, rule, (in_grid, out_grid) = coords.spec.shape, coords.rows, geometry.rule, _grids(geometry)
    out_count = touched = 0
    if count:
        touched, box = runner.scratch(programs.table_of_touched(rows, rule).size), mailbox.borrow(runner.device)
        addresses = coords.address, touched, box.address
        runner.run(programs.claiming, (rows, rule), addresses, count, *in_grid, 0, *out_grid)
        out_count = runner.status_in(box).claimed

    forward, length = _layout(rule.taps, capacity_for(out_count), rows.capacity)
    backward, backward_length = _layout(rule.taps, forward.sources, forward.targets)
    made = [runner.new(shape, int32) for shape in ((backward_length,), (length,), (out_count, columns))]
    arrays = coords.address, table, *(own.address for own in made), touched
    runner.run(programs.linking, (rows, rule, forward, bool(table)), arrays, count, *in_grid, out_count, *out_grid)
    backward_links, links, outputs = map(runner.result, made)
    return Built(count, out_count, (links, forward), outputs, (backward_links, backward))


def on_gpu(geometry: Geometry, are_checked: bool, runner: ProgramRunner, coords: Held) -> Built:
    """Bad coordinates do the kernels no harm, so the verdict on them is read last, while the GPU works on."""
    runner.refuse_capture("build_map")
    build = _submanifold if geometry.kind == "submanifold" else _with_new_sites
    if are_checked:
        return build(runner, coords, geometry, 0)
    rows, box = coords.rows, mailbox.borrow(runner.device)
    table = runner.scratch(programs.table_of_sites(rows).size)
    facts, addresses = (rows, len(geometry.in_shape)), (coords.address, table, box.address)
    runner.run(programs.checking, facts, addresses, coords.spec.shape[0], *_grids(geometry)[0])
    box.seal(runner.stream)
    built = build(runner, coords, geometry, table)
    if box.read(Status()).is_bad:
        raise BadSitesError
    return built
