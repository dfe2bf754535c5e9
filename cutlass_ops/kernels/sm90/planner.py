"""Ranks the Hopper family's tiles for a problem, and builds the launches for one of them."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...dtypes import float32
from ...problem import Epilogue, Gpu, Operand, Problem, Sizes
from ...runtime.launch import Launch
from ...tuning.choice import Choice
from ..common.epilogue import bytes_moved, in_memory_order, pack_epilogue, pack_unscaled
from ..common.primitives import ceil_div
from ..common.reduce import Workspace, add_reduction
from ..common.repack import repack, with_readable_addends
from ..program import Program
from . import cost
from .catalogue import catalogue
from .facts import Facts, facts_of, stacked
from .layout import Layout
from .loaders import Access, Loader
from .schedule import schedule
from .source import kernel
from .tile import STEP_DEPTH, Tile
from .writer import Writer

_LARGEST_WORKSPACE = 256 << 20
"""Unless the split is pinned."""


@functools.lru_cache(256)
def _legal(pinned: Tile | None, layout: Layout, uses_workspace: bool) -> tuple[list[Tile], Facts]:
    """The pinned tile, or those of the catalogue, if they can be built, and what the cost model needs of them."""
    legal = {}
    for tile in [pinned] if pinned else catalogue():
        if pinned or layout.can_read_in_place or not tile.in_place:
            with contextlib.suppress(ValueError):
                legal[tile] = facts_of(tile, layout, uses_workspace)
    return list(legal), stacked(list(legal.values())) if legal else {}


class HopperPlanner:
    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        self._problem, self._gpu, self._layout = problem, gpu, Layout.of(problem)
        self.sizes = problem.sizes
        self.kind = f"sm90 gemm {self._layout}"
        self._steps = ceil_div(self.sizes.k, STEP_DEPTH)

    def checked(self, choice: Choice) -> Choice:
        split_k = min(choice.split_k, self._steps)
        tile = Tile.parse(choice.tile).for_split(split_k)
        if tile.in_place and not self._layout.can_read_in_place:
            tile = replace(tile, in_place=False)
        try:
            self._layout.resources(tile, split_k > tile.cluster_k)
        except ValueError as error:
            raise ValueError(
                f"tile {choice.tile!r} cannot compute this problem with split_k={split_k}: {error}"
            ) from None
        return Choice(tile.name, split_k)

    def variants(self, choice: Choice) -> list[Choice]:
        # Which blocks run side by side decides how many requests L2 can merge, in ways that only timing shows.
        return [choice._replace(tile=replace(Tile.parse(choice.tile), across=True).name)]

    def facts(self, choices: Sequence[Choice]) -> tuple[Facts, np.ndarray]:
        """The cost model's view of checked choices: their tiles, and their splits through the workspace."""
        tiles = [Tile.parse(choice.tile) for choice in choices]
        splits = [choice.split_k // tile.cluster_k for choice, tile in zip(choices, tiles, strict=True)]
        facts = [facts_of(tile, self._layout, split > 1) for tile, split in zip(tiles, splits, strict=True)]
        return stacked(facts), np.array(splits)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return cost.microseconds(*self.facts(choices), sizes, self._gpu)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        tiles: list[Tile] = []
        all_splits, all_times = [np.empty(0)], [np.empty(0)]
        for uses_workspace in (False, True):
            legal, facts = _legal(None if tile is None else Tile.parse(tile), self._layout, uses_workspace)
            if not legal:
                continue
            rows, splits = self._workspace_splits(facts, uses_workspace, split_k)
            tiles += [legal[row] for row in rows.tolist()]
            all_splits.append(splits)
            chosen = {name: values[rows] for name, values in facts.items()}
            all_times.append(cost.microseconds(chosen, splits, self.sizes, self._gpu))
        splits, times = np.concatenate(all_splits), np.concatenate(all_times)
        for i in np.argsort(times, kind="stable").tolist():
            yield self.checked(Choice(tiles[i].name, int(splits[i]) * tiles[i].cluster_k)), float(times[i])

    def _workspace_splits(self, facts: Facts, uses_workspace: bool, pin: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row of `facts` and a number of partial products in the workspace (1 for none)."""
        cluster_k = facts["cluster_k"][:, None]
        if pin is not None:
            splits = min(pin, self._steps) / cluster_k
            wanted = splits % 1 == 0
        elif uses_workspace:
            # Whatever fills the SMs half, once or twice; and a few more, which can even out a last wave.
            filling = self._gpu.sm_count / cost.blocks_per_split(facts, self.sizes)[:, None]
            splits = np.hstack([filling * (0.5, 0.9, 1, 2), np.broadcast_to((2, 3), (len(filling), 2))])
            splits = np.sort(np.floor(np.minimum(splits, self._steps / cluster_k)))
            wanted = (np.diff(splits, prepend=0) > 0) & (filling > 0.3)
            wanted &= splits * math.prod(self.sizes[:3]) * float32.size <= _LARGEST_WORKSPACE
        else:
            splits, wanted = np.ones_like(cluster_k), cluster_k <= self._steps
        rows, options = np.nonzero(wanted & ((splits > 1) if uses_workspace else (splits == 1)))
        return rows, splits[rows, options]

    def build(self, choice: Choice) -> Program:
        tile, program = Tile.parse(choice.tile), Program(self._gpu)
        a = self._readable(program, self._problem.a, tile)
        b = self._readable(program, self._problem.b.transposed, tile)
        epilogue = with_readable_addends(program, in_memory_order(self._problem.epilogue))
        rows, columns = (b, a) if tile.swapped else (a, b)
        splits, workspace = choice.split_k // tile.cluster_k, None
        for rows_part, columns_part, part in zip(rows.parts(), columns.parts(), epilogue.parts(), strict=True):
            if splits > 1:
                workspace = workspace or Workspace.reserve(program, part.out, splits)
            program.launches.append(self._product(tile, rows_part, columns_part, part, workspace))
            if workspace:
                add_reduction(program, part, workspace)
        return program

    @staticmethod
    def _readable(program: Program, factor: Operand, tile: Tile) -> Operand:
        access = Access.of(factor)
        return repack(program, factor, str(access.obstacle)) if access.is_copied(tile.in_place) else factor

    def _product(
        self, tile: Tile, rows: Operand, columns: Operand, part: Epilogue, workspace: Workspace | None
    ) -> Launch:
        def loader(factor: Operand, extent: int, is_b: bool, sharers: int) -> Loader:
            access = Access.of(factor)
            return Loader(extent, access.k_major, is_b, sharers, access.word_bytes)

        a, b = loader(rows, tile.m, False, tile.cluster_n), loader(columns, tile.n, True, tile.cluster_m)
        transposed = tile.swapped != self._layout.out_column_major
        if workspace:
            writer, output = Writer.of_workspace(transposed), pack_unscaled(workspace.first, workspace.split_stride)
        else:
            writer, output = Writer.of(part, transposed), pack_epilogue(part)
        blocks, order = schedule(rows, columns, tile, workspace.splits if workspace else 1, self._gpu)
        return Launch(
            kernel(replace(tile, across=False), rows.dtype, a, b, writer, self._gpu),
            blocks,
            (a.pack(rows), b.pack(columns), order, output),
            flops=2 * math.prod(part.out.shape) * self.sizes.k,
            bytes_moved=rows.distinct_bytes + columns.distinct_bytes + (0 if workspace else bytes_moved(part)),
        )
