"""What follows from a tile: its registers, its shared memory, and whether it fits at all."""

import functools
import operator
from dataclasses import dataclass

from ...problems.dtypes import bfloat16
from ...problems.gpu import H100
from ..architectures import SHARED_BYTES_RESERVED_PER_BLOCK, architecture_of
from ..arithmetic import STAGE_BYTES, Arithmetic
from ..common.primitives import ceil_div, round_up
from ..reduction.partials import CHUNK, SEGMENT_GRAIN
from .demand import Demand
from .tile import LARGEST_CLUSTER, SLAB_ROWS, Tile

WARP_GROUP_THREADS, SM_REGISTERS = 128, 65536
REALIGNED = 2
"""The word size that is too small for cp.async."""

_MOST_STAGES = 12
_SCALE_REGISTERS, _PLACE_REGISTERS, _MAIN_LOOP_REGISTERS = 8, 8, 32
_NINTH_CHUNK_BYTES = 16
_BARRIER_BYTES = 16 * (_MOST_STAGES + 1)
_SIXTEEN_BIT, _NO_DEMAND = Arithmetic(bfloat16, bfloat16), Demand()


@dataclass(frozen=True)
class Traits:
    """What a kernel's needs depend on besides its tile."""

    b_k_major: bool
    word_bytes: tuple[int, int]
    """For each operand that threads load, the alignment of its lines; 0 for TMA."""
    finishes_early: bool
    output_bytes: int
    scaled: bool = False
    arithmetic: Arithmetic = _SIXTEEN_BIT
    uneven: bool = False
    """Whether the place of a result takes more than strides to find: folds, indices or a group."""
    gathers_columns: bool = False
    maps_rows: bool = False
    """Whether only the rows are gathered, through a sparse map, which takes few registers."""
    has_panels_of_taps: bool = False
    """Whether the columns are an MN-major im2col operand from TMA, which loads each panel from one tap."""
    demand: Demand = _NO_DEMAND

    @property
    def thread_loads(self) -> bool:
        return any(self.word_bytes)

    @property
    def rounds_early(self) -> bool:
        """Whether the epilogue stages its pieces of the tile in 16 bits."""
        return self.finishes_early and self.output_bytes <= 2


@dataclass(frozen=True)
class Resources:
    threads: int
    producer_registers: int
    consumer_registers: int
    """A consumer thread's registers. This and the producer's are 0 if every warp group keeps what it starts with."""
    stages: int
    piece_columns: int
    held_pieces: int
    shared_bytes: int


def rows_in_stage(extent: int, k_major: bool, panel: int = SLAB_ROWS) -> int:
    """`panel` is the elements in a row of shared memory. The default suits the 16-bit ones that wgmma transposes."""
    return extent if k_major else round_up(extent, panel)


def _widest_by_threads(tile: Tile, traits: Traits) -> int:
    """The widest tile whose loads the producer's registers can address."""
    rows_word, columns_word = traits.word_bytes
    if not columns_word:
        return 256
    if traits.gathers_columns:
        return 128 if traits.b_k_major or columns_word == 4 else 256
    if REALIGNED in traits.word_bytes:
        return 64 if rows_word and tile.consumers > 1 else 128
    return 256 if columns_word == 8 else 128


def _check_shape(tile: Tile, traits: Traits) -> None:
    if tile.m not in (64, 128, 192, 256) or tile.n not in range(8, 257, 8):
        raise ValueError("a tile has 64, 128, 192 or 256 rows, and a multiple of 8 columns up to 256")
    if traits.arithmetic.accumulator.is_integer and tile.n > 32 and tile.n % 16:
        raise ValueError("an int8 tile of more than 32 columns has a multiple of 16")
    is_plain = tile.m < 256 and tile.cluster_n == tile.cluster_k == 1 and not tile.swapped
    if traits.demand.reduces and not (is_plain and tile.n % CHUNK == SEGMENT_GRAIN % tile.n == 0):
        raise ValueError("a tile that reduces has up to 192 rows and 64, 128 or 256 columns, and no _n2, _k or _swap")
    if tile.cluster_size > LARGEST_CLUSTER:
        raise ValueError(f"a cluster has at most {LARGEST_CLUSTER} blocks")
    if tile.cluster_m > 1 and tile.n % 16:
        raise ValueError("two blocks can share only a multiple of 16 columns")
    if traits.has_panels_of_taps and tile.n % SLAB_ROWS:
        raise ValueError(f"the taps and channels of a weight gradient go in multiples of {SLAB_ROWS} columns")
    if traits.thread_loads and (tile.cluster_m * tile.cluster_n > 1 or tile.m > 128):
        raise ValueError(
            "threads load misaligned or gathered operands only for tiles of up to 128 rows without multicast"
        )
    if tile.n > _widest_by_threads(tile, traits):
        raise ValueError("its producer has too few registers to load so wide a tile by threads")
    if tile.half and tile.consumers > (1 if traits.thread_loads and not traits.maps_rows else 2):
        raise ValueError("it has too many rows for half an SM")


def _register_split(tile: Tile, traits: Traits) -> tuple[int, int]:
    if tile.half or tile.consumers == 1:
        return 0, 0
    if tile.consumers == 3:
        return 32, 160
    return (104, 200) if traits.thread_loads else (40, 232)


def _working_registers(tile: Tile, traits: Traits) -> int:
    """The fewest registers besides the accumulators with which a consumer never spills."""
    if traits.demand.reduces:
        return 56
    if traits.rounds_early:
        return 56 if tile.consumers == 3 else 40
    return 48 if traits.finishes_early and tile.n <= 128 else 72


@functools.cache
def resources(tile: Tile, traits: Traits) -> Resources:
    """A tile's stages, registers and shared memory. Raises ValueError with the reason if it cannot be built."""
    _check_shape(tile, traits)
    threads, blocks_per_sm = WARP_GROUP_THREADS * (tile.consumers + 1), 1 + tile.half
    slabs = tile.m // SLAB_ROWS // tile.consumers

    # Narrow pieces spread a cluster's accumulators over more of its blocks. Others take 16 registers a thread.
    piece_columns = 16 if tile.cluster_k > 1 else 64 if traits.rounds_early else 32
    piece_columns = min(piece_columns, 1 << (tile.n - 1).bit_length())
    pieces = slabs * ceil_div(tile.n, piece_columns)

    producer, consumer = _register_split(tile, traits)
    available = consumer or min(248, SM_REGISTERS // (threads * blocks_per_sm) // 8 * 8)
    other_registers = available - slabs * tile.n // 2
    partial_registers = tile.n // 2 * (slabs if traits.arithmetic.is_bf16x3 else traits.arithmetic.accumulates_stepwise)
    working = _working_registers(tile, traits) + _SCALE_REGISTERS * traits.scaled + _PLACE_REGISTERS * traits.uneven
    in_main_loop = partial_registers + _MAIN_LOOP_REGISTERS + _PLACE_REGISTERS * (traits.uneven and tile.half)
    working += traits.demand.in_tile_of(tile.n)
    in_main_loop += traits.demand.in_tile_of(tile.n) * traits.demand.reduces
    if other_registers < max(working, in_main_loop):
        raise ValueError("its accumulators do not fit in the registers")
    spare = max(0, other_registers - working - partial_registers)  # held pieces are written during the main loop
    may_hold = tile.cluster_k == 1 and not traits.demand.reduces
    held = min(pieces, spare // 16 if traits.rounds_early else spare // 24) if may_hold else 0

    staged_bytes = 2 if traits.rounds_early else 4
    fixed = _BARRIER_BYTES + tile.consumers * SLAB_ROWS * (piece_columns + 8) * staged_bytes
    inbox_pieces = ceil_div(pieces, tile.cluster_k) * (tile.cluster_k - 1)
    fixed += inbox_pieces * tile.consumers * SLAB_ROWS * piece_columns * 4
    rows = tile.m, rows_in_stage(tile.n, traits.b_k_major)
    row_bytes = (STAGE_BYTES + _NINTH_CHUNK_BYTES * (word == REALIGNED) for word in traits.word_bytes)
    stage_bytes = sum(map(operator.mul, rows, row_bytes))
    budget = architecture_of(H100).shared_bytes // blocks_per_sm - SHARED_BYTES_RESERVED_PER_BLOCK
    stages = min(_MOST_STAGES, (budget - fixed) // stage_bytes)
    if stages < max(2, 2 * traits.arithmetic.stages_per_step - 1):
        raise ValueError("it does not fit in shared memory")
    return Resources(threads, producer, consumer, stages, piece_columns, held, fixed + stages * stage_bytes)
