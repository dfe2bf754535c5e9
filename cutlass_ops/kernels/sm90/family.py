"""Ranks the Hopper family's tiles for a product, and adds the launches for one of them."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...problems.arrays import Operand
from ...problems.gpu import Gpu
from ...problems.jobs import Problem, Sizes
from ...tuning.choice import Choice
from ..arithmetic import Arithmetic
from ..common.primitives import ceil_div
from ..family import Target, readable_operands
from ..product_launches import Side, Tiling, add_product
from ..program import Program
from ..scheduler.schedule import Cluster
from ..transform.reduce import LARGEST_WORKSPACE
from . import cost
from .catalogue import catalogue
from .collective_epilogue import CollectiveEpilogue
from .facts import Facts, facts_of, stacked
from .layout import Layout
from .loaders import Access, Loader
from .source import kernel
from .tile import Tile


@functools.lru_cache(256)
def _legal(pinned: Tile | None, layout: Layout, uses_workspace: bool) -> tuple[list[Tile], Facts]:
    """The pinned tile, or those of the catalogue, if they can be built, and what the cost model needs of them."""
    legal = {}
    for tile in [pinned] if pinned else catalogue():
        if pinned or layout.can_read_in_place or not tile.in_place:
            with contextlib.suppress(ValueError):
                legal[tile] = facts_of(tile, layout, uses_workspace)
    return list(legal), stacked(list(legal.values())) if legal else {}


def _obstacle(operand: Operand, in_place: bool = False) -> str | None:
    access = Access.of(operand)
    return access.obstacle if access.is_copied(in_place) else None


class HopperFamily:
    suffix = ""

    def __init__(self, problem: Problem, arithmetic: Arithmetic, gpu: Gpu) -> None:
        self._problem, self._gpu, self._layout = problem, gpu, Layout.of(problem, arithmetic)
        self.sizes = problem.sizes
        self.kind = f"sm90 gemm {self._layout}"
        self._most_splits = 1 if self._layout.grouped else arithmetic.steps(self.sizes.k)

    def checked(self, choice: Choice) -> Choice:
        split_k = min(choice.split_k, self._most_splits)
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
        across = choice._replace(tile=replace(Tile.parse(choice.tile), across=True).name)
        return [] if self._layout.grouped else [across]

    def facts(self, choices: Sequence[Choice]) -> tuple[Facts, np.ndarray]:
        """The cost model's view of checked choices: their tiles, and their splits through the workspace."""
        tiles = [Tile.parse(choice.tile) for choice in choices]
        splits = [choice.split_k // tile.cluster_k for choice, tile in zip(choices, tiles, strict=True)]
        facts = [facts_of(tile, self._layout, split > 1) for tile, split in zip(tiles, splits, strict=True)]
        return stacked(facts), np.array(splits)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return self._microseconds(*self.facts(choices), sizes)

    def _microseconds(self, facts: Facts, splits: np.ndarray, sizes: Sizes) -> np.ndarray:
        in_16_bits = sizes._replace(k=ceil_div(sizes.k * self._problem.a.dtype.size, 2))
        return cost.microseconds(facts, splits, in_16_bits, self._gpu)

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
            all_times.append(self._microseconds(chosen, splits, self.sizes))
        splits, times = np.concatenate(all_splits), np.concatenate(all_times)
        for i in np.argsort(times, kind="stable").tolist():
            yield self.checked(Choice(tiles[i].name, int(splits[i]) * tiles[i].cluster_k)), float(times[i])

    def _workspace_splits(self, facts: Facts, uses_workspace: bool, pin: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row of `facts` and a number of partial products in the workspace (1 for none)."""
        cluster_k = facts["cluster_k"][:, None]
        if pin is not None:
            splits = min(pin, self._most_splits) / cluster_k
            wanted = splits % 1 == 0
        elif uses_workspace:
            # Whatever fills the SMs half, once or twice; and a few more, which can even out a last wave.
            filling = self._gpu.sm_count / cost.blocks_per_split(facts, self.sizes)[:, None]
            splits = np.hstack([filling * (0.5, 0.9, 1, 2), np.broadcast_to((2, 3), (len(filling), 2))])
            splits = np.sort(np.floor(np.minimum(splits, self._most_splits / cluster_k)))
            wanted = (np.diff(splits, prepend=0) > 0) & (filling > 0.3)
            wanted &= splits * math.prod(self.sizes[:3]) * self._layout.arithmetic.accumulator.size <= LARGEST_WORKSPACE
        else:
            splits, wanted = np.ones_like(cluster_k), cluster_k <= self._most_splits
        rows, options = np.nonzero(wanted & ((splits > 1) if uses_workspace else (splits == 1)))
        return rows, splits[rows, options]

    def workspace_splits(self, choice: Choice) -> int:
        return choice.split_k // Tile.parse(choice.tile).cluster_k

    def add_most_copies(self, program: Program) -> None:
        readable_operands(program, self._problem, _obstacle)

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        def loader(operand: Operand, extent: int, is_b: bool, sharers: int) -> Loader:
            access = Access.of(operand)
            assert not access.is_copied(tile.in_place), "a copy is always readable"
            return Loader(operand.dtype, extent, access, is_b, sharers, layout.arithmetic.is_bf16x3, layout.listed)

        tile, layout, gpu = Tile.parse(choice.tile), self._layout, self._gpu
        operands = readable_operands(program, self._problem, functools.partial(_obstacle, in_place=tile.in_place))
        rows, columns = operands[:: -1 if tile.swapped else 1]
        a, b = loader(rows, tile.m, False, tile.cluster_n), loader(columns, tile.n, True, tile.cluster_m)
        collective = CollectiveEpilogue.of(
            target.epilogue, layout.arithmetic.accumulator, tile.swapped != layout.out_column_major
        )
        needs = layout.resources(tile, target.splits > 1)
        cluster = Cluster(tile.m * tile.cluster_m, tile.n * tile.cluster_n, tile.cluster_size, tile.cluster_k)
        resident = gpu.sm_count * (1 + tile.half) if tile.is_persistent else None
        source = functools.partial(kernel, replace(tile, across=False), layout.arithmetic, a, b, collective, needs, gpu)
        sides = Side(rows, a.pack), Side(columns, b.pack)
        tiling = Tiling(source, layout.arithmetic, *sides, cluster, resident, tile.across)
        add_product(program, self._problem, tiling, target)
