"""Builds maps of segments, from each row's number or from its site, on the GPU or on the reference back end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..frontends.registry import is_traced
from ..kernels.sparse import distinct
from ..kernels.sparse.distinct import ClaimsSpec
from ..kernels.sparse.segments import segmenting
from ..kernels.sparse.sites import Limits, limits
from ..kernels.sparse.tables import Status
from ..ops import checks
from ..problems.dtypes import int32
from ..problems.sparse_maps import MOST_ROWS, SegmentLayout, batch_limit, capacity_for
from ..reference import segments as reference
from ..reference.sparse import outside_fault
from ..runtime import mailbox
from . import maps
from .program_runner import Facts, Held, Planning, ProgramRunner, with_runner
from .segment_map import SegmentMap


class DistinctSites(NamedTuple):
    """The distinct sites of some rows, in the order of their lowest rows."""

    coords: Any
    site_of_row: Any
    """int32, with -1 for a row that has no site."""
    segments: SegmentMap


def _layout(rows: int, segments: int) -> SegmentLayout:
    return SegmentLayout(capacity_for(segments), capacity_for(rows))


def _segments_on_host(numbers: np.ndarray, count: int, most: int, model: Any) -> SegmentMap:
    layout = _layout(len(numbers), most)
    return SegmentMap(len(numbers), count, transfers.like(reference.links_of(numbers, count, layout), model), layout)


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

    def checked_on_host() -> np.ndarray:
        check_batch(numbers := transfers.to_host(batch, "batch"), batch_size, f"batch_size is {batch_size}")
        return numbers

    def on_host(model: Any) -> SegmentMap:
        return _segments_on_host(checked_on_host(), batch_size, batch_size, model)

    def on_gpu(runner: ProgramRunner, numbers: Held) -> SegmentMap:
        runner.refuse_capture("global pooling")
        layout, box = _layout(rows := numbers.spec.shape[0], batch_size), mailbox.borrow(runner.device)
        links = runner.new((layout.length,), int32)
        runner.run(segmenting, (numbers.rows, layout), (numbers.address, links.address, box.address), rows, batch_size)
        if runner.status_in(box).is_bad:
            checked_on_host()
        return SegmentMap(rows, batch_size, runner.result(links), layout)

    return with_runner(_SAMPLES, [batch], None, lambda operands: batch_rows(operands, 0), on_host, on_gpu)


def distinct_on_host(sites: np.ndarray, sides: tuple[int, ...], most: int, model: Any) -> DistinctSites:
    coords, numbers = reference.distinct_sites(sites, sides, most)
    segments = _segments_on_host(numbers, len(coords), min(most, len(numbers)), model)
    return DistinctSites(transfers.like(coords, model), transfers.like(numbers, model), segments)


class Merge:
    """Merges the rows that have the same site, on the GPU, and keeps the `most` first sites. `claim` comes first."""

    def __init__(
        self, runner: ProgramRunner, address: int, spec: ClaimsSpec, rows: int, grid: Limits, most: int
    ) -> None:
        self._runner, self._spec, self._rows, self._most = runner, spec, rows, most
        self._layout = SegmentLayout(min(spec.rows.capacity, capacity_for(most)), spec.rows.capacity)
        self._numbers, self._links = runner.new((rows,), int32), runner.new((self._layout.length,), int32)
        self._box = mailbox.borrow(runner.device)
        self._addresses = (
            address,
            runner.scratch(spec.size),
            self._box.address,
            self._numbers.address,
            self._links.address,
        )
        self._scalars, self.count = (rows, *grid, most), 0

    def claim(self, planning: Planning, facts: Facts = (), addresses: Sequence[int] = (), *scalars: float) -> bool:
        """Runs a program that claims the sites, and waits for their `count`. Returns whether a row is bad."""
        runner = self._runner
        runner.run(planning, (self._spec, *facts), (*self._addresses, *addresses), *self._scalars, *scalars)
        self._box.seal(runner.stream)
        self.run(distinct.merging)  # the GPU works on while the host waits
        status = self._box.read(Status())
        self.count = min(status.claimed, self._most)
        return bool(status.is_bad)

    def run(self, planning: Planning, facts: Facts = (), addresses: Sequence[int] = (), *scalars: float) -> None:
        """Runs a program that has the slots and scalars of distinct.py, and these of its own."""
        facts = self._spec, self._layout, *facts
        self._runner.run(planning, facts, (*self._addresses, *addresses), *self._scalars, *scalars)

    def site_of_row(self) -> Any:
        return self._runner.result(self._numbers)

    def distinct_sites(self) -> DistinctSites:
        runner = self._runner
        coords = runner.new((self.count, 1 + self._spec.axes), int32)
        self.run(distinct.listing, (), [coords.address], self.count)
        segments = SegmentMap(self._rows, self.count, runner.result(self._links), self._layout)
        return DistinctSites(runner.result(coords), self.site_of_row(), segments)


def distinct_sites(coords: Any, spatial_shape: Any) -> DistinctSites:
    """Merges the rows that have the same site. A row outside the grid is a ValueError. It waits for the GPU."""
    if is_traced():
        return dispatcher.trace(distinct_sites, {"coords": coords}, {"spatial_shape": spatial_shape})
    geometry = maps.geometry_of(spatial_shape, 1, 1, 0, 1, 0, "submanifold")
    sides = geometry.in_shape

    def checked_on_host() -> np.ndarray:
        if fault := outside_fault("coords", sites := transfers.to_host(coords, "coords"), sides, batch_limit(sides)):
            raise ValueError(fault)
        return sites

    def on_host(model: Any) -> DistinctSites:
        return distinct_on_host(checked_on_host(), sides, MOST_ROWS, model)

    def on_gpu(runner: ProgramRunner, sites: Held) -> DistinctSites:
        runner.refuse_capture("merging sites")
        spec, grid = ClaimsSpec(sites.rows, len(sides)), limits(batch_limit(sides), sides)
        merge = Merge(runner, sites.address, spec, sites.spec.shape[0], grid, MOST_ROWS)
        if merge.claim(distinct.claiming):
            checked_on_host()
        return merge.distinct_sites()

    return with_runner(_DISTINCT, [coords], len(sides), lambda own: maps.check_coords(own, geometry), on_host, on_gpu)


_SAMPLES, _DISTINCT = Op.of_inputs(samples_of, "batch"), Op.of_inputs(distinct_sites, "coords")
