"""What follows from a tile that TMA loads: its threads, its registers and its shared memory."""

import functools

from ...problems.dtypes import DType
from ...problems.gpu import Gpu
from ..architectures import SHARED_BYTES_RESERVED_PER_BLOCK, architecture_of
from ..arithmetic import STAGE_BYTES
from ..sm80.tile import Resources, Tile, staged_bytes
from ..sm90.resources import SM_REGISTERS, WARP_GROUP_THREADS

_WORKING_REGISTERS = 72
_SQUARE, _MOST_STAGES, _BARRIER_BYTES_PER_STAGE = 16, 12, 16
_BLOCKS_PER_SM = {(32, 32): 3, (32, 64): 3}
"""One for the other tiles. A warp that has its scheduler to itself keeps DMMA only 86% busy."""


def threads(tile: Tile) -> int:
    """The consumers and a producer. That is a whole warp group, since only one can give its registers away."""
    return tile.threads + WARP_GROUP_THREADS


def _blocks_per_sm(tile: Tile) -> int:
    return _BLOCKS_PER_SM.get((tile.m, tile.n), 1)


def loads_ahead(tile: Tile) -> bool:
    """Whether a tile's blocks are persistent, so that TMA loads the next tile during an epilogue."""
    return tile.tma and _blocks_per_sm(tile) == 1


def producer_registers(tile: Tile) -> int:
    """A large tile of an MN-major operand has many boxes, whose addresses stay in registers."""
    return 72 if _blocks_per_sm(tile) == 1 else 40


def consumer_registers(tile: Tile) -> int:
    at_launch = SM_REGISTERS // _blocks_per_sm(tile) // threads(tile) // 8 * 8
    return (at_launch * threads(tile) - producer_registers(tile) * WARP_GROUP_THREADS) // tile.threads // 8 * 8


@functools.cache
def resources(tile: Tile, accumulator: DType, gpu: Gpu) -> Resources:
    """Raises ValueError with the reason if the tile cannot be built."""
    if tile.m * tile.n // tile.threads * accumulator.size // 4 > consumer_registers(tile) - _WORKING_REGISTERS:
        raise ValueError("its accumulators do not fit in the registers")
    blocks, on_the_sm = _blocks_per_sm(tile), architecture_of(gpu).shared_bytes
    buffers = tile.threads // 32 * staged_bytes(_SQUARE, tile.n // tile.warps[1], accumulator)
    stage = (tile.m + tile.n) * STAGE_BYTES + _BARRIER_BYTES_PER_STAGE
    stages = min(_MOST_STAGES, (on_the_sm // blocks - SHARED_BYTES_RESERVED_PER_BLOCK - buffers) // stage)
    return Resources.for_exactly(blocks, stages, stages * stage + buffers, gpu)
