"""Merges the rows that have the same site, on the GPU or on the reference back end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..frontends import transfers
from ..frontends.registry import is_traced
from ..kernels.sparse import distinct
from ..kernels.sparse.distinct import ClaimsSpec
from ..kernels.sparse.sites import Limits, limits
from ..kernels.sparse.tables import Status
from ..problems.dtypes import int32
from ..problems.sparse_maps import MOST_ROWS, batch_limit
from ..reference import segments as reference
from ..reference.sparse import outside_fault
from ..runtime import mailbox
from . import maps
from .program_runner import Facts, Held, Planning, ProgramRunner, with_runner
from .segment_building import segment_layout, segments_on_host
from .segment_map import SegmentMap


class DistinctSites(NamedTuple):
    """The distinct sites of some rows, in the order of their lowest rows."""

    coords: Any
    site_of_row: Any
    """int32, with -1 for a row that has no site."""
    segments: SegmentMap


def distinct_on_host(sites: np.ndarray, sides: tuple[int, ...], model: Any) -> DistinctSites:
    coords, numbers = reference.distinct_sites(sites, sides, MOST_ROWS)
    segments = segments_on_host(numbers, len(coords), len(numbers), model)
    return DistinctSites(transfers.like(coords, model), transfers.like(numbers, model), segments)


class Merge:
    """Merges the rows that have the same site, on the GPU, and keeps the `most` first sites. `claim` comes first."""

    def __init__(
        self, runner: ProgramRunner, address: int, spec: ClaimsSpec, rows: int, grid: Limits, most: int
    ) -> None:
        self._runner, self._spec, self._rows, self._most = runner, spec, rows, most
        self._layout = segment_layout(rows, min(rows, most))
        self._numbers, self._links = runner.new((rows,), int32), runner.new((self._layout.length,), int32)
        self._box = mailbox.borrow(runner.device)
        claims = runner.scratch(spec.size)
        self._addresses = address, claims, self._box.address, self._numbers.address, self._links.address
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
        return distinct_on_host(checked_on_host(), sides, model)

    def on_gpu(runner: ProgramRunner, sites: Held) -> DistinctSites:
        runner.refuse_capture("merging sites")
        spec, grid = ClaimsSpec(sites.rows, len(sides)), limits(batch_limit(sides), sides)
        merge = Merge(runner, sites.address, spec, sites.spec.shape[0], grid, MOST_ROWS)
        if merge.claim(distinct.claiming):
            checked_on_host()
        return merge.distinct_sites()

    return with_runner(_DISTINCT, [coords], len(sides), lambda own: maps.check_coords(own, geometry), on_host, on_gpu)


_DISTINCT = Op.of_inputs(distinct_sites, "coords")
