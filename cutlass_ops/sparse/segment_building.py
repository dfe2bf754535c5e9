"""Builds maps of segments, from each row's number or from its site, on the GPU or on the reference back end."""

from typing import Any, NamedTuple

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..frontends.registry import is_traced
from ..kernels.sparse import map as programs
from ..kernels.sparse.segments import segmenting
from ..kernels.sparse.tables import Status
from ..ops import checks
from ..problems.dtypes import int32
from ..problems.sparse_maps import MOST_ROWS, Rule, SegmentLayout, batch_limit, capacity_for
from ..reference import segments as reference
from ..reference.sparse import outside_fault
from ..runtime import mailbox
from . import maps
from .map_building import touched_sites
from .program_runner import Held, ProgramRunner, runner_for, runs_on_host
from .segment_map import SegmentMap


class DistinctSites(NamedTuple):
    """The distinct sites of some rows, in the order of their lowest rows."""

    coords: Any
    site_of_row: Any
    """int32, with -1 for a row that has no site."""
    segments: SegmentMap


def _layout(rows: int, segments: int) -> SegmentLayout:
    return SegmentLayout(capacity_for(segments), capacity_for(rows))


def _segments_on_host(numbers: np.ndarray, count: int, model: Any) -> SegmentMap:
    layout = _layout(len(numbers), count)
    return SegmentMap(len(numbers), count, transfers.like(reference.links_of(numbers, count, layout), model), layout)


def _segments_on_gpu(runner: ProgramRunner, numbers: Held, count: int, status: int = 0) -> tuple[SegmentMap, int]:
    """The map, and the address of its array."""
    rows = numbers.spec.shape[0]
    links = runner.new(((layout := _layout(rows, count)).length,), int32)
    runner.run(segmenting, (numbers.rows, layout), (numbers.address, links.address, status), rows, count)
    return SegmentMap(rows, count, runner.result(links), layout), links.address


def check_batch(batch: np.ndarray, limit: int, reason: str) -> None:
    if (is_outside := (batch < 0) | (batch >= limit)).any():
        row = int(is_outside.argmax())
        raise ValueError(f"row {row} has the batch index {batch[row]}, but {reason}")


def batch_rows(operands: Operands, slot: int) -> int:
    """Checks an array of batch indices, and returns its length."""
    checks.indices("batch", slot, spec := operands.specs()[slot])
    assert spec
    checks.aligned_elements("batch", spec)
    if spec.shape[0] > MOST_ROWS:
        raise ValueError(f"batch has {spec.shape[0]} rows, and the limit is 2^29")
    return spec.shape[0]


def samples_of(batch: Any, batch_size: int) -> SegmentMap:
    """The map from rows to the samples of a batch. It waits for the GPU."""
    if is_traced():
        return dispatcher.trace(samples_of, {"batch": batch}, {"batch_size": batch_size})
    batch_rows(operands := Operands(_SAMPLES, [batch]), 0)
    reason = f"batch_size is {batch_size}"
    if runs_on_host(operands):
        check_batch(numbers := transfers.to_host(batch, "batch"), batch_size, reason)
        return _segments_on_host(numbers, batch_size, batch)
    with runner_for(operands) as runner:
        runner.refuse_capture("global pooling")
        verdict = mailbox.borrow(runner.device)
        segments, _ = _segments_on_gpu(runner, runner.given(0), batch_size, verdict.address)
        verdict.seal(runner.stream)
        if verdict.read(Status()).is_bad:
            check_batch(transfers.to_host(batch, "batch"), batch_size, reason)
        return segments


def distinct_on_host(sites: np.ndarray, sides: tuple[int, ...], most: int, model: Any) -> DistinctSites:
    coords, numbers = reference.distinct_sites(sites, sides, most)
    segments = _segments_on_host(numbers, len(coords), model)
    return DistinctSites(transfers.like(coords, model), transfers.like(numbers, model), segments)


def distinct_on_gpu(
    runner: ProgramRunner, sites: Held, sides: tuple[int, ...], most: int
) -> tuple[DistinctSites, int, bool]:
    """The first `most` distinct sites, the address of their map's array, and whether a row lies outside the grid."""
    numbers, grid = runner.new(sites.spec.shape[:1], int32), programs.limits(batch_limit(sides), sides)
    found, is_bad = touched_sites(runner, sites, Rule.identity(len(sides)), (*grid, *grid), (numbers, most))
    segments, address = _segments_on_gpu(runner, numbers, count := min(most, found.spec.shape[0]))
    coords = runner.result(found)
    coords = coords[:count] if count < found.spec.shape[0] else coords
    return DistinctSites(coords, runner.result(numbers), segments), address, is_bad


def distinct_sites(coords: Any, spatial_shape: Any) -> DistinctSites:
    """Merges the rows that have the same site. A row outside the grid is a ValueError. It waits for the GPU."""
    if is_traced():
        return dispatcher.trace(distinct_sites, {"coords": coords}, {"spatial_shape": spatial_shape})
    geometry = maps.geometry_of(spatial_shape, 1, 1, 0, 1, 0, "submanifold")
    maps.check_coords(operands := Operands(_DISTINCT, [coords]), geometry)
    sides = geometry.in_shape

    def checked_on_host() -> np.ndarray:
        if fault := outside_fault("coords", sites := transfers.to_host(coords, "coords"), sides, batch_limit(sides)):
            raise ValueError(fault)
        return sites

    if runs_on_host(operands):
        return distinct_on_host(checked_on_host(), sides, MOST_ROWS, coords)
    with runner_for(operands) as runner:
        runner.refuse_capture("merging sites")
        distinct, _, is_bad = distinct_on_gpu(runner, runner.given(0), sides, MOST_ROWS)
        if is_bad:
            checked_on_host()
        return distinct


_SAMPLES, _DISTINCT = Op.of_inputs(samples_of, "batch"), Op.of_inputs(distinct_sites, "coords")
