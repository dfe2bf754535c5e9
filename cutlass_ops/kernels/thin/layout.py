"""What a thin kernel depends on besides the sizes, and how each tile loads its operands."""

import functools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...problems import dtypes
from ...problems.arrays import Ones, Operand
from ...problems.dtypes import DType
from ...problems.jobs import Problem
from .tile import Tile

_WORD_BYTES = 4
_MOST_LOADED_WORDS, _MOST_UNROLLED_STEPS = 40, 8
_MOST_WORDS_IN_RUNS, _MOST_FLOAT_WORDS, _MOST_INTEGER_WORDS = 16, 32, 64
"""Of a thread's accumulators. Adding in runs takes a second set."""
RUN_LENGTH = 32
"""The elements of k that a thread adds to one floating-point sum."""
_SHORT_SUMS = 4, RUN_LENGTH
"""A thread with no more of k than one of these gets a loop with fewer registers, so that more threads fit an SM."""

Nearest = Literal["batch", "rows", "k"]


def _nearest(operand: Operand) -> Nearest:
    *batch, rows, k = (abs(stride) or math.inf for stride in operand.strides)
    return "batch" if min(batch, default=math.inf) < min(rows, k) else "rows" if rows < k else "k"


def _words(size: int) -> int:
    return max(1, size // _WORD_BYTES)


class Loads(NamedTuple):
    """How a thread reads one step of an operand. See loader.cuh."""

    along_rows: int
    along_k: int
    accesses: int
    access_bytes: int

    @property
    def words(self) -> int:
        return self.accesses * _words(self.access_bytes)


class ArrayLayout(NamedTuple):
    """Of an operand [..., rows, k]."""

    dtype: DType
    nearest: Nearest
    """The axis whose neighbours are nearest in memory."""
    along_rows: int
    along_k: int
    """With `along_rows`, the most neighbours that one access can take."""
    folds: int
    log2_reuse: int
    """About how many matrices of the batch share each of its own."""
    is_conjugated: bool
    is_ones: bool

    @classmethod
    def of(cls, operand: Operand) -> "ArrayLayout":
        size, is_ones = operand.dtype.size, isinstance(operand, Ones)
        along_k, along_rows = (own.vector_bytes // size for own in (operand, operand.transposed))
        shared = math.prod(n for n, stride in zip(operand.shape[:-2], operand.strides, strict=False) if not stride)
        widths = 1 if along_k > 1 else along_rows, along_k
        reuse = int((shared - 1).bit_length()) if any(operand.strides[:-2]) else 62
        return cls(operand.dtype, _nearest(operand), *widths, len(operand.folds), reuse, operand.is_conjugated, is_ones)

    def loads(self, rows: int, depth: int) -> Loads:
        along_rows, along_k = min(self.along_rows, rows), min(self.along_k, depth)
        count = 0 if self.is_ones else rows // along_rows * (depth // along_k)
        return Loads(along_rows, along_k, count, along_rows * along_k * self.dtype.size)

    def __str__(self) -> str:
        if self.is_ones:
            return "ones"
        return f"{self.dtype}/{self.nearest}{self.along_rows * self.along_k}" + "/folded" * bool(self.folds)


class Loop(NamedTuple):
    """The main loop of one tile. See kernel.cuh."""

    a: Loads
    b: Loads
    depth: int
    unroll: int
    run_steps: int
    registers: int
    """An estimate."""


@dataclass(frozen=True)
class Layout:
    """Of a product whose result is in memory order."""

    a: ArrayLayout
    b: ArrayLayout
    out: ArrayLayout
    """Its positions take the place of k."""
    accumulator: DType
    largest: Literal["a", "b", "out"]
    """The array along whose memory neighbouring threads lie."""

    @classmethod
    def of(cls, problem: Problem) -> "Layout":
        a, b, out = problem.a, problem.b.transposed, problem.out
        largest: Literal["a", "b", "out"] = "b" if b.distinct_bytes > a.distinct_bytes else "a"
        if out.distinct_bytes >= max(a.distinct_bytes, b.distinct_bytes):
            largest = "out"
        accumulator = dtypes.int64 if problem.may_overflow else problem.accumulator_type
        return cls(ArrayLayout.of(a), ArrayLayout.of(b), ArrayLayout.of(out), accumulator, largest)

    def __str__(self) -> str:
        return f"{self.accumulator} a={self.a} b={self.b} out={self.out.dtype}/{self.out.nearest}"


def loop_of(layout: Layout, tile: Tile, split_k: int, k: int) -> Loop | None:
    """A choice's main loop, or None if its accumulators do not fit in the registers."""
    of_a_thread = (own for own in _SHORT_SUMS if k <= own * tile.team * split_k)
    return _loop(layout, tile.lines, tile.positions, next(of_a_thread, None))


@functools.lru_cache(4096)
def _loop(layout: Layout, lines: int, positions: int, short_k: int | None) -> Loop | None:
    a, b, accumulator = layout.a, layout.b, layout.accumulator
    sums = lines * positions * _words(accumulator.size)
    if sums > (_MOST_INTEGER_WORDS if accumulator.is_integer else _MOST_FLOAT_WORDS):
        return None

    def loaded(depth: int) -> int:
        return a.loads(lines, depth).words + b.loads(positions, depth).words

    depth, unroll, most = max(a.along_k, b.along_k), 1, _MOST_LOADED_WORDS // (1 + (sums > _MOST_FLOAT_WORDS))
    while depth > 1 and loaded(depth) > most:
        depth //= 2
    while 2 * unroll * loaded(depth) <= most and unroll < min(_MOST_UNROLLED_STEPS, (short_k or RUN_LENGTH) // depth):
        unroll *= 2
    has_runs = not (short_k or accumulator.is_integer) and sums <= _MOST_WORDS_IN_RUNS
    registers = 28 + unroll * loaded(depth) + sums * (1 + has_runs)
    loads = a.loads(lines, depth), b.loads(positions, depth)
    return Loop(*loads, depth, unroll, has_runs * RUN_LENGTH // depth, registers)
