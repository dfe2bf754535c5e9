"""Plans a convolution of one channel on the kernels of filters."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...kernels.filter import gaussian
from ...kernels.filter.geometry import Geometry
from ...kernels.filter.polyphase import Polyphase
from ...kernels.filter.tiled import Tile, tiles
from ...kernels.program import Program
from ...problems.convolution import Convolution
from ...problems.filters import GaussianTaps
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice
from ...tuning.fine_buckets import FineBuckets
from .preparation import description, readable

_LAUNCH_MICROSECONDS = 2.0


def _tiles(program: Program, convolution: Convolution) -> dict[str, Tile | Polyphase]:
    """Those that can compute a filter, by name, after the launches that they all need."""
    if isinstance(convolution.b, GaussianTaps):
        convolution = replace(convolution, b=gaussian.written(program, convolution.b))
    (phase,) = readable(program, convolution).phases()
    geometry = Geometry.of(phase)
    found: list[Tile | Polyphase] = [*tiles(geometry, program.gpu)]
    if geometry.upsampling * geometry.along.stride > 1 and not geometry.across.slides:
        found.append(Polyphase(geometry, program.gpu))
    return {tile.name: tile for tile in found}


class FilterPlanner:
    buckets: FineBuckets | None = None

    def __init__(self, convolution: Convolution, gpu: Gpu) -> None:
        self._convolution, self._gpu, self.sizes = convolution, gpu, convolution.sizes
        self.tiles = _tiles(Program(gpu), convolution)
        self.kind = f"{description(convolution)} filter {convolution.accumulator_type}"

    def checked(self, choice: Choice) -> Choice:
        if choice.tile not in self.tiles:
            raise ValueError(
                f"tile {choice.tile!r} cannot compute this filter, which takes one of {', '.join(self.tiles)}"
            )
        return choice._replace(split_k=1)

    def variants(self, choice: Choice) -> list[Choice]:
        return []

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        seconds = np.array([self.tiles[choice.tile].seconds for choice in choices])
        return _LAUNCH_MICROSECONDS + 1e6 * seconds * math.prod(sizes) / math.prod(self.sizes)

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        choices = [Choice(name, 1) for name in self.tiles if tile in (None, name)]
        return iter(
            sorted(zip(choices, self.estimate(choices, self.sizes).tolist(), strict=True), key=operator.itemgetter(1))
        )

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        _tiles(program, self._convolution)[choice.tile].add(program)
