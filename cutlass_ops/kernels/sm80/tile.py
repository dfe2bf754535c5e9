"""The tiles of the portable family, their names, and what follows from them."""

import re
from dataclasses import dataclass

from ...problems.gpu import Gpu
from ..architectures import SHARED_BYTES_RESERVED_PER_BLOCK, architecture_of
from ..arithmetic import STAGE_BYTES, Arithmetic

SUFFIXES = ON_TENSOR_CORES, WITH_MULTIPLY_ADDS = "_portable", "_fma"

# Where the cost model ties, the earlier wins. Tall tiles read a row-major b with fewer instructions.
_WARPS = {
    (16, 128): (1, 4),
    (128, 16): (4, 1),
    (32, 32): (2, 2),
    (64, 32): (2, 2),
    (32, 64): (2, 2),
    (64, 64): (2, 2),
    (128, 64): (4, 2),
    (64, 128): (2, 4),
    (128, 128): (2, 4),
    (128, 256): (2, 4),
}
_MOST_STAGES = 6
_THREADS_PER_SM = 256  # which leaves each of them all 255 registers


def suffix_in(name: str) -> str:
    """The ending of a tile's name that tells its family and arithmetic. A Hopper tile has none."""
    return next(filter(name.endswith, SUFFIXES), "")


@dataclass(frozen=True)
class Tile:
    """A thread block's tile in the portable family. Its columns are the result's contiguous axis."""

    m: int
    n: int

    @staticmethod
    def parse(name: str) -> "Tile":
        match = re.fullmatch(r"(\d{1,3})x(\d{1,3})_[a-z]+", name, re.ASCII)
        if not match or (tile := Tile(*map(int, match.groups()))) not in CATALOGUE:
            raise ValueError(f"tile {name!r} is none of the portable sizes, {', '.join(map(str, CATALOGUE))}")
        return tile

    def __str__(self) -> str:
        return f"{self.m}x{self.n}"

    @property
    def warps(self) -> tuple[int, int]:
        """The number of warps along the tile's rows, and along its columns."""
        return _WARPS[self.m, self.n]

    @property
    def threads(self) -> int:
        return 32 * self.warps[0] * self.warps[1]


CATALOGUE = tuple(Tile(m, n) for m, n in _WARPS)


@dataclass(frozen=True)
class Resources:
    stages: int
    shared_bytes: int
    blocks_per_sm: int


def _stage_bytes(extent: int, k_major: bool, size: int) -> int:
    lines, line_bytes = (extent, STAGE_BYTES) if k_major else (STAGE_BYTES // size, extent * size)
    return lines * (line_bytes + (32 if size == 8 or (size == 4 and not k_major) else 16))


def resources(tile: Tile, arithmetic: Arithmetic, k_major: tuple[bool, bool], is_crowded: bool, gpu: Gpu) -> Resources:
    """A tile's stages, shared memory and blocks per SM. Raises ValueError with the reason if it cannot be built.

    Gathers and groups crowd the registers.
    """
    accumulator_registers = (
        tile.m * tile.n // tile.threads * arithmetic.accumulator.size // 4 * (1 + arithmetic.accumulates_stepwise)
    )
    has_large_fragments = arithmetic.a.is_float8 or not arithmetic.on_tensor_cores  # some GPUs widen float8 in them
    if accumulator_registers > (64 if has_large_fragments or is_crowded else 128):
        raise ValueError("its accumulators do not fit in the registers")
    stage = _stage_bytes(tile.m, k_major[0], arithmetic.a.size) + _stage_bytes(tile.n, k_major[1], arithmetic.a.size)
    staged_accumulators = tile.m * (tile.n + 8) * arithmetic.accumulator.size
    for blocks in range(_THREADS_PER_SM // tile.threads, 0, -1):
        budget = architecture_of(gpu).shared_bytes // blocks - SHARED_BYTES_RESERVED_PER_BLOCK
        stages = min(_MOST_STAGES, budget // stage)
        if stages >= 2 and staged_accumulators <= budget:
            # Too much for one block more: blocks that start early would pile up on some SMs, and hold up the rest.
            least = architecture_of(gpu).shared_bytes // (blocks + 1)
            return Resources(stages, max(stages * stage, staged_accumulators, least), blocks)
    raise ValueError(f"it does not fit in the shared memory of {gpu.name}")
