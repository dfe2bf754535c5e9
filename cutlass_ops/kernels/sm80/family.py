"""Ranks the portable family's tiles for a product, and adds the launches for one of them."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from ... import settings
from ...problems.arrays import Operand
from ...problems.gpu import Gpu
from ...problems.jobs import Problem, Sizes, TriangularProblem
from ...tuning.choice import Choice
from ..architectures import HOPPER
from ..arithmetic import Arithmetic
from ..dmma.loader import TmaLoader, suits_tma
from ..dmma.resources import loads_ahead
from ..dmma.resources import resources as dmma_resources
from ..dmma.source import kernel as dmma_kernel
from ..epilogue.epilogue import EpilogueType
from ..family import Target, readable_operands
from ..gather.im2col import Taps
from ..product_launches import Side, Tiling, add_product
from ..program import Program
from ..reduction.partials import CHUNK, QUAD, SEGMENT_GRAIN
from ..scheduler.groups import ListedProblem, is_grouped
from ..scheduler.schedule import Cluster
from ..transform.reduce import LARGEST_WORKSPACE
from . import cost
from .loader import Loader
from .source import has_few_blocks, kernel
from .tile import WITH_TMA, WITHOUT_TMA, Resources, Tile, resources, suffix_of


class PortableFamily:
    def __init__(self, problem: Problem, arithmetic: Arithmetic, gpu: Gpu) -> None:
        self._problem, self._arithmetic, self._gpu = problem, arithmetic, gpu
        self._swapped = problem.out.is_column_major
        a, b = Loader.of(problem.a, arithmetic), Loader.of(problem.b.transposed, arithmetic)
        self._loaders = (b, a) if self._swapped else (a, b)
        self._reduces = problem.epilogue.partials is not None
        self._is_crowded = a.gathers or b.gathers or is_grouped(problem) or self._reduces
        self._most_splits = 1 if is_grouped(problem) or self._reduces else arithmetic.steps(problem.sizes.k)
        self._cannot_read = isinstance(problem, ListedProblem) and bool(a.obstacle or b.obstacle)
        written, is_triangle = problem.out.in_memory_order, isinstance(problem, TriangularProblem)
        self._traits = cost.Traits(arithmetic, *self._loaders, written.dtype.size, written.vector_bytes, is_triangle)
        self.suffix = suffix_of(arithmetic)
        self.general_tiles: Sequence[str] = [f"{sides}{self.suffix}" for sides in ("64x64", "32x32")]
        out = f"{problem.out.dtype}/{'column' if self._swapped else 'row'}"
        out += " scattered" * bool(problem.out.picks) + " added" * problem.epilogue.adds
        self.kind = f"sm80 gemm {arithmetic} a={a.label} b={b.label} out={out}"

    def _obstacle(self, operand: Operand) -> str | None:
        if isinstance(operand, Taps):
            return "no loader reads a filter tap by tap"
        return Loader.of(operand, self._arithmetic).obstacle

    @functools.cached_property
    def _suits_tma(self) -> bool:
        is_on_hopper = self._gpu.capability == HOPPER and not settings.forces_portable_family()
        return is_on_hopper and not self._is_crowded and suits_tma(self._problem.a, self._problem.b.transposed)

    def _resources(self, tile: Tile) -> Resources:
        if self._cannot_read:
            raise ValueError("a list's operands are read where they lie, and these do not start and end on 4 bytes")
        if self._reduces and (tile.n % CHUNK or SEGMENT_GRAIN % tile.n or tile.m * QUAD < tile.threads):
            raise ValueError("a tile that reduces has at least 32 rows and 64 columns")
        if tile.stream_k and self._traits.is_triangle:
            raise ValueError("stream-K takes no triangle")
        if tile.tma and not self._suits_tma:
            raise ValueError("TMA tiles serve only Hopper, and two float64 or complex128 matrices aligned to 16 bytes")
        if tile.tma:
            return dmma_resources(tile, self._arithmetic.accumulator, self._gpu)
        return resources(tile, self._arithmetic, *self._loaders, self._is_crowded, self._gpu)

    def _as_tiled(self, sizes: Sizes) -> Sizes:
        return sizes._replace(m=sizes.n, n=sizes.m) if self._swapped else sizes

    def checked(self, choice: Choice) -> Choice:
        tile = Tile.parse(choice.tile)
        try:
            self._resources(tile)
        except ValueError as error:
            raise ValueError(f"tile {choice.tile!r} cannot compute this problem: {error}") from None
        return self._choice(tile, choice.split_k)

    def _choice(self, tile: Tile, split_k: int) -> Choice:
        splits = min(split_k, self._most_splits)
        return Choice(f"{tile.for_split(splits)}{self.suffix}", splits)

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def _microseconds(self, tile: Tile, splits: int, sizes: Sizes) -> float:
        return cost.microseconds(self._traits, tile, self._resources(tile), splits, self._as_tiled(sizes), self._gpu)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.array([self._microseconds(Tile.parse(tile), split_k, sizes) for tile, split_k in choices])

    def _splits(self, tile: Tile, sizes: Sizes) -> set[int]:
        """The split-K candidates: a quarter to twice what fills the SMs, and a few more to even out a last wave."""
        slots = self._gpu.sm_count * self._resources(tile).blocks_per_sm
        filling = slots / cost.tile_count(self._traits, tile, self._as_tiled(sizes))
        most = min(self._most_splits, LARGEST_WORKSPACE // (math.prod(sizes[:3]) * self._arithmetic.accumulator.size))
        wanted = (filling / 4, filling / 2, filling, 2 * filling, 2, 3) if filling > 0.3 and not tile.stream_k else ()
        return {1, *(max(1, min(int(splits), most)) for splits in wanted)}

    def ranked(self, sizes: Sizes, tile: str | None, split_k: int | None) -> Iterator[tuple[Choice, float]]:
        timings = {}
        for own in (WITH_TMA if self._suits_tma else WITHOUT_TMA) if tile is None else [Tile.parse(tile)]:
            with contextlib.suppress(ValueError):
                for splits in [split_k] if split_k else sorted(self._splits(own, sizes)):
                    choice = self._choice(own, splits)
                    timings[choice] = self._microseconds(own.for_split(choice.split_k), choice.split_k, sizes)
        return iter(sorted(timings.items(), key=operator.itemgetter(1)))

    def workspace_splits(self, choice: Choice) -> int:
        return choice.split_k

    def add_most_copies(self, program: Program) -> None:
        readable_operands(program, self._problem, self._obstacle)

    def add(self, program: Program, choice: Choice, target: Target) -> None:
        tile, arithmetic, gpu = Tile.parse(choice.tile), self._arithmetic, self._gpu
        operands = readable_operands(program, self._problem, self._obstacle, pads_lines=True)
        rows, columns = operands[:: -1 if self._swapped else 1]
        epilogue = EpilogueType.of(target.epilogue, arithmetic.accumulator)
        gate, needs = target.gate_type, self._resources(tile)
        a: Loader | TmaLoader
        b: Loader | TmaLoader
        if tile.tma:
            a, b = TmaLoader.of(rows, tile.m), TmaLoader.of(columns, tile.n)
            source = functools.partial(dmma_kernel, tile, arithmetic, a, b, epilogue, needs, gate, gpu)
        else:
            a, b = Loader.of(rows, arithmetic), Loader.of(columns, arithmetic)
            source = functools.partial(kernel, tile, arithmetic, a, b, epilogue, needs, self._swapped, gate, gpu)
        is_persistent = loads_ahead(tile) or has_few_blocks(gate, arithmetic) or is_grouped(self._problem)
        resident = gpu.sm_count * needs.blocks_per_sm if is_persistent else None
        cluster = Cluster(tile.m, tile.n, slices=choice.split_k // target.splits)
        sides = Side(rows, a.pack), Side(columns, b.pack)
        tiling = Tiling(source, arithmetic, *sides, cluster, resident, False, stream_k=tile.stream_k)
        add_product(program, self._problem, tiling, target)
