"""The tiles of the portable family, their names, and what follows from them."""

import functools
import re
from dataclasses import dataclass, replace

from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ..architectures import SHARED_BYTES_RESERVED_PER_BLOCK, architecture_of
from ..arithmetic import FLOAT64, Arithmetic
from ..common.primitives import round_up
from .loader import Loader

_SUFFIXES = {
    (True, False): "_convert_fma",
    (True, True): "_convert",
    (False, False): "_fma",
    (False, True): "_portable",
}
"""By whether an arithmetic converts, and whether it runs on tensor cores."""
SUFFIXES = tuple(_SUFFIXES.values())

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
    (128, 32): (4, 1),
    (32, 128): (1, 4),
}
_WARPS_OF_SHORT = {
    (16, 16): (1, 1),
    (64, 16): (4, 1),
    (16, 64): (1, 4),
    (32, 32): (2, 2),
    (64, 32): (2, 2),
    (32, 64): (2, 2),
}
_WARPS_WITH_TMA = {
    (32, 32): (2, 2),
    (32, 64): (2, 2),
    (64, 32): (4, 2),
    (64, 64): (4, 2),
    (96, 64): (2, 4),
    (128, 64): (4, 2),
    (128, 128): (2, 4),
}
_SIDES_OF_STREAM_K = (64, 64), (128, 64), (128, 128)
_MOST_STAGES = 6
_THREADS_PER_SM = 256  # which leaves each of them all 255 registers


def suffix_of(arithmetic: Arithmetic) -> str:
    return _SUFFIXES[arithmetic.converts, arithmetic.on_tensor_cores]


def is_converting(name: str) -> bool:
    return suffix_in(name).startswith("_convert")


def suffix_in(name: str) -> str:
    """The ending of a tile's name that tells its family and arithmetic. A Hopper tile has none."""
    return next(filter(name.endswith, SUFFIXES), "")


@dataclass(frozen=True)
class Tile:
    """A thread block's tile in the portable family. Its columns are the result's contiguous axis."""

    m: int
    n: int
    short: bool = False
    """Whether it has half the stages and registers, so that twice as many blocks fit an SM. That suits a short k."""
    stream_k: bool = False
    """Whether the blocks share the steps of the last tiles evenly. Each then has an SM to itself."""
    tma: bool = False
    """Whether it runs on the kernel in dmma/, where TMA loads the operands."""

    @staticmethod
    @functools.lru_cache(256)
    def parse(name: str) -> "Tile":
        match = re.fullmatch(rf"(\d{{1,3}})x(\d{{1,3}})(_short)?(_streamk)?(_tma)?{suffix_in(name)}", name, re.ASCII)
        if not match or (tile := Tile(int(match[1]), int(match[2]), *map(bool, match.group(3, 4, 5)))) not in CATALOGUE:
            raise ValueError(f"tile {name!r} is none of the portable sizes, {', '.join(map(str, CATALOGUE))}")
        return tile

    def __str__(self) -> str:
        return f"{self.m}x{self.n}" + "_short" * self.short + "_streamk" * self.stream_k + "_tma" * self.tma

    def for_split(self, split_k: int) -> "Tile":
        """Split-K evens out the waves by itself."""
        return replace(self, stream_k=False) if split_k > 1 else self

    @property
    def warps(self) -> tuple[int, int]:
        """The number of warps along the tile's rows, and along its columns, that multiply."""
        return (_WARPS_WITH_TMA if self.tma else _WARPS_OF_SHORT if self.short else _WARPS)[self.m, self.n]

    @property
    def threads(self) -> int:
        return 32 * self.warps[0] * self.warps[1]


CATALOGUE = (
    *(Tile(m, n) for m, n in _WARPS),
    *(Tile(m, n, short=True) for m, n in _WARPS_OF_SHORT),
    *(Tile(m, n, tma=True) for m, n in _WARPS_WITH_TMA),
    *(Tile(m, n, stream_k=True) for m, n in _SIDES_OF_STREAM_K),
    *(Tile(m, n, stream_k=True, tma=True) for m, n in ((64, 32), *_SIDES_OF_STREAM_K)),
)
WITHOUT_TMA = tuple(tile for tile in CATALOGUE if not tile.tma)
WITH_TMA = tuple(tile for tile in CATALOGUE if tile.tma or tile.short or min(tile.m, tile.n) < 32)
"""What is ranked where TMA can load. The other tiles then seldom win, and the cost model cannot tell when."""


@dataclass(frozen=True)
class Resources:
    stages: int
    shared_bytes: int
    blocks_per_sm: int

    @classmethod
    def for_exactly(cls, blocks: int, stages: int, shared_bytes: int, gpu: Gpu) -> "Resources":
        """Leaves no room for one block more: blocks that start early would pile up on some SMs, and delay the rest."""
        return cls(stages, max(shared_bytes, architecture_of(gpu).shared_bytes // (blocks + 1)), blocks)


def staged_bytes(rows: int, columns: int, accumulator: DType) -> int:
    """The size of the buffer in collective_epilogue.cuh."""
    return rows * (columns + 8) * accumulator.size + round_up(rows * columns // 256, 16)


def slice_depth(tile: Tile, arithmetic: Arithmetic) -> int:
    """The elements of k that a multiplier takes at a time."""
    if not arithmetic.on_tensor_cores:
        return 4 if arithmetic.accumulator.size == 4 else 2 if tile.short else 1
    if arithmetic == FLOAT64 and not tile.short and tile.m * tile.n < 128 * 128:
        return 8  # a deeper instruction takes less power, where there are registers for it
    return arithmetic.depth // 2 if arithmetic.splits_in_registers else 32 // arithmetic.a.real.size


def slices_at_once(tile: Tile, arithmetic: Arithmetic) -> int:
    """How many slices the main loop unrolls, or 0 if it unrolls all and reads ahead. See main_loop.cuh."""
    if tile.short:
        return 1
    if not arithmetic.splits_in_registers:
        return 0
    return 1 if tile.m * tile.n // tile.threads * arithmetic.accumulator.size > 64 else 2


def _most_accumulator_registers(tile: Tile, arithmetic: Arithmetic, is_crowded: bool) -> int:
    if tile.short:
        return 0 if is_crowded else 32
    if arithmetic.splits_in_registers:
        return 128 if arithmetic.a is arithmetic.b else 64
    if arithmetic.converts and arithmetic.accumulator.size > 4 and not arithmetic.a.is_integer:
        return 128  # their fragments have few numbers
    has_large_fragments = arithmetic.a.is_float8 or not arithmetic.on_tensor_cores  # some GPUs widen float8 in them
    return 64 if has_large_fragments or is_crowded or arithmetic.converts else 128


@functools.lru_cache(1 << 12)
def resources(tile: Tile, arithmetic: Arithmetic, a: Loader, b: Loader, is_crowded: bool, gpu: Gpu) -> Resources:
    """A tile's stages, shared memory and blocks per SM. Raises ValueError with the reason if it cannot be built.

    `a` loads its rows, and `b` its columns. Gathers and groups crowd the registers.
    """
    if tile.stream_k and (arithmetic != FLOAT64 or is_crowded):
        raise ValueError("stream-K serves only products of float64 matrices")
    sets = 1 + arithmetic.accumulates_stepwise
    accumulator_registers = tile.m * tile.n // tile.threads * arithmetic.accumulator.size // 4 * sets
    if accumulator_registers > _most_accumulator_registers(tile, arithmetic, is_crowded):
        raise ValueError("its accumulators do not fit in the registers")
    stage = a.stage_bytes(tile.m, arithmetic) + b.stage_bytes(tile.n, arithmetic)
    staged_accumulators = staged_bytes(tile.m, tile.n, arithmetic.accumulator)
    for blocks in range(1 if tile.stream_k else _THREADS_PER_SM * (1 + tile.short) // tile.threads, 0, -1):
        budget = architecture_of(gpu).shared_bytes // blocks - SHARED_BYTES_RESERVED_PER_BLOCK
        stages = min(_MOST_STAGES, budget // stage)
        if stages >= 2 and staged_accumulators <= budget:
            return Resources.for_exactly(blocks, stages, max(stages * stage, staged_accumulators), gpu)
    raise ValueError(f"it does not fit in the shared memory of {gpu.name}")
