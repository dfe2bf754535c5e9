"""The Hopper family: its choices for a product, and the launches for one of them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...problems.arrays import Operand
from ...problems.gpu import Gpu
from ...problems.jobs import Problem, Sizes
from ...tuning.choice import Choice
from ..arithmetic import Arithmetic
from ..family import Target, readable_operands
from ..product_launches import Side, Tiling, add_product
from ..program import Program
from ..scheduler.schedule import Cluster
from . import ranking
from .collective_epilogue import CollectiveEpilogue
from .layout import Layout
from .loaders import Access, Loader
from .source import kernel
from .tile import Tile


def _obstacle(operand: Operand, in_place: bool = False) -> str | None:
    access = Access.of(operand)
    return access.obstacle if access.is_copied(in_place) else None


class HopperFamily:
    suffix = ""
    general_tiles: Sequence[str] = ("128x128", "128x64", "64x64", "128x64_inplace", "64x64_inplace")

    def __init__(self, problem: Problem, arithmetic: Arithmetic, gpu: Gpu) -> None:
        self._problem, self._gpu, self._layout = problem, gpu, Layout.of(problem, arithmetic)
        self.kind = f"sm90 gemm {self._layout}"
        self._most_splits = self._layout.most_splits(problem.a.positions)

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

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.array(ranking.estimates(self._layout, self._gpu, sizes, tuple(choices)))

    def ranked(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        ranked = ranking.ranked(self._layout, self._gpu, sizes, tile, split_k)
        return ((self.checked(choice), time) for choice, time in ranked)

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
        needs = layout.resources(tile, target.is_workspace)
        cluster = Cluster(tile.m * tile.cluster_m, tile.n * tile.cluster_n, tile.cluster_size, tile.cluster_k)
        resident = gpu.sm_count * (1 + tile.half) if tile.is_persistent else None
        source = functools.partial(
            kernel, replace(tile, across=False), layout.arithmetic, a, b, collective, needs, target.gate_type, gpu
        )
        sides = Side(rows, a.pack), Side(columns, b.pack)
        tiling = Tiling(source, layout.arithmetic, *sides, cluster, resident, collective.transposed, tile.across)
        add_product(program, self._problem, tiling, target)
