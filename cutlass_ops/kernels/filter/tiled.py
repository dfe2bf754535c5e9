"""The tiles of a filter of one channel: their use of shared memory, their cost and their launch. See tiled.cuh."""

import functools
import itertools
import math
from collections.abc import Iterator
from ctypes import c_int
from dataclasses import dataclass
from typing import ClassVar

from ...problems.dtypes import float32
from ...problems.gpu import Gpu
from ...runtime.arguments import Argument, Struct, joined, pack
from ...runtime.launch import Kernel
from ..architectures import SHARED_BYTES_RESERVED_PER_BLOCK, architecture_of
from ..common.overlap import slowest
from ..common.primitives import Divisor, ceil_div, divisor, round_up
from ..program import Program
from .geometry import THREADS, Geometry, KernelTypes

LONGEST_STRIDE = 64
_WORD_BYTES, _SECTOR_BYTES = 16, 32
_CHUNK_LATENCY_CYCLES, _PER_OUTPUT = 3000, 12
_ISSUE_SHARE = 0.7
"""Of an SM's cycles at its highest clock, that the tiles were measured to use on an H200."""

Pair = tuple[int, int]
"""Along a line, and across the lines."""


class Tiling(Struct):
    cpp_name = "cutlass_ops::filter::Tiling"
    _fields_ = (
        *((name, c_int * 2) for name in ("outputs", "taps")),
        *((name, Divisor * 2) for name in ("phases", "chunks")),
        ("patch", c_int * 2),
        *((name, Divisor) for name in ("patch_inner", "tile_inner", "tap_pitch")),
        *((name, c_int) for name in ("pitch", "result_pitch", "weights_offset")),
    )


class TiledParams(Struct):
    cpp_name = "cutlass_ops::filter::TiledParams"
    _fields_ = (("tiling", Tiling), ("fallback", Tiling), ("tiles", Divisor * 2))


def _odd_multiple(count: int, unit: int) -> int:
    return (ceil_div(count, unit) | 1) * unit


def _even_parts(whole: int, longest: int) -> Iterator[int]:
    """Lengths that cut a whole evenly, from the longest down to 1."""
    count = ceil_div(whole, longest)
    while count < whole:
        yield ceil_div(whole, count)
        count += 1 + count // 3
    yield 1


@functools.cache
def _kernel(types: KernelTypes, label: str, multiplier: str, shared_bytes: int, blocks_per_sm: int, gpu: Gpu) -> Kernel:
    tiled = f"Tiled<Pixels, Weights, {types.is_transposed:d}, Finish>"
    call = f"{tiled}::run<{multiplier}>"
    return types.kernel(
        label, gpu, shared_bytes, header="tiled", own="TiledParams", call=call, blocks_per_sm=blocks_per_sm
    )


@dataclass(frozen=True)
class Tile:
    """A block's outputs on plain multiply-adds, named like `32x160_filter` for 32 lines. See multiply_adds.cuh."""

    geometry: Geometry
    gpu: Gpu
    lines: int

    label: ClassVar = "filter"
    multiplier: ClassVar = "MultiplyAdds<Pixels::Value, Weights::Value>"
    line_counts: ClassVar[tuple[int, ...]] = 1, 4, 8, 16, 32, 64, 128
    shared_bytes: ClassVar = 48 << 10
    blocks_per_sm: ClassVar = 3
    longest_chunk: ClassVar = 1 << 12
    per_pixel: ClassVar = 22
    """The instructions that bring a pixel into shared memory."""

    @property
    def name(self) -> str:
        return f"{self.lines}x{self.outputs[0]}_{self.label}"

    @property
    def _per_word(self) -> int:
        return _WORD_BYTES // self.geometry.convolution.accumulator_type.size

    @property
    def outputs(self) -> Pair:
        return THREADS // self.lines * 5 * self._per_word, self.lines

    def _tap_pitch(self, taps: int) -> int:
        return round_up(taps, self._per_word)

    def _patch(self, taps: Pair) -> Pair:
        return self.outputs[0] + taps[0] - 1, self.lines + taps[1] - 1

    def _pitch(self, taps: int) -> int:
        return _odd_multiple(self.outputs[0] + self._tap_pitch(taps), self._per_word)

    @property
    def _result_pitch(self) -> int:
        return _odd_multiple(self.outputs[0], self._per_word)

    def _bytes(self, taps: Pair) -> Pair:
        """Of a chunk's pixels, and of its weights."""
        pixels = self._patch(taps)[1] * self._pitch(taps[0]) * self.geometry.convolution.accumulator_type.size
        return pixels, taps[1] * self._tap_pitch(taps[0]) * self.geometry.weight_type.size

    @property
    def _cycles_per_product(self) -> float:
        return self.geometry.cycles_per_product(self.gpu)

    def _cycles_per_line(self, taps: int) -> float:
        """Of an SM, for the products of one line of taps."""
        return math.prod(self.outputs) * self._cycles_per_product * (1.2 * taps + 2)

    def _fallback(self, width: int) -> Argument:
        return pack(Tiling)

    @property
    def _phases(self) -> list[Pair]:
        """For each axis, how many phases of its stride have taps, and the most taps in one."""
        axes = self.geometry.along, self.geometry.across
        return [(min(axis.stride, axis.taps), ceil_div(axis.taps, axis.stride)) for axis in axes]

    def _counts(self, taps: Pair) -> list[int]:
        return [phases * ceil_div(each, own) for (phases, each), own in zip(self._phases, taps, strict=True)]

    def _chunks_that_fit(self) -> Iterator[Pair]:
        """For several lengths, the chunk with the most lines."""
        (_, along), (_, across) = self._phases
        for first in _even_parts(along, self.longest_chunk):
            options = ((first, second) for second in _even_parts(across, THREADS))
            yield from itertools.islice((own for own in options if sum(self._bytes(own)) <= self.shared_bytes), 1)

    def _scatter(self, chunk: Pair) -> float:
        """The bytes that are read for each one that is wanted, if the patch is narrow along memory."""
        run_bytes = self._patch(chunk)[self.geometry.is_transposed] * self.geometry.convolution.a.dtype.size
        return max(1, _SECTOR_BYTES / run_bytes)

    def _cycles(self, chunk: Pair) -> float:
        """For which a block keeps an SM busy."""
        geometry, (along, across) = self.geometry, self._counts(chunk)
        stride = (geometry.across if geometry.is_transposed else geometry.along).stride
        loads = (
            across * math.prod(self._patch(chunk)) * (self.per_pixel + 4 * max(min(stride, 8), self._scatter(chunk)))
        )
        rate = architecture_of(self.gpu).float32_rate
        of_chunks = along * geometry.deep.taps * (loads / rate + geometry.across.taps * self._cycles_per_line(chunk[0]))
        return of_chunks + math.prod(self.outputs) * _PER_OUTPUT / rate

    @functools.cached_property
    def chunk(self) -> Pair:
        """The taps that are loaded at once."""
        return min(self._chunks_that_fit(), key=self._cycles)

    @property
    def _tiles(self) -> Pair:
        along, across = self.geometry.along, self.geometry.across
        return ceil_div(along.outputs, self.outputs[0]), ceil_div(across.outputs, self.lines)

    @functools.cached_property
    def seconds(self) -> float:
        geometry, gpu = self.geometry, self.gpu
        turns = ceil_div(math.prod(self._tiles) * geometry.planes, gpu.sm_count)
        fitting = architecture_of(gpu).shared_bytes // (self.shared_bytes + SHARED_BYTES_RESERVED_PER_BLOCK)
        waits = ceil_div(turns, min(self.blocks_per_sm, fitting)) * (
            math.prod(self._counts(self.chunk)) * geometry.deep.taps + 1
        )
        cycles = slowest(2, turns * self._cycles(self.chunk) / _ISSUE_SHARE, waits * _CHUNK_LATENCY_CYCLES)
        return slowest(
            2, cycles / gpu.clock_hz, geometry.bytes_moved * self._scatter(self.chunk) / gpu.bytes_per_second
        )

    def _packed(self, width: int) -> Argument:
        chunk, patch, inner = self.chunk, self._patch(self.chunk), self.geometry.is_transposed
        return pack(
            Tiling,
            outputs=self.outputs,
            taps=chunk,
            phases=joined(divisor(phases) for phases, _ in self._phases),
            chunks=joined(map(divisor, self._counts(chunk))),
            patch=patch,
            patch_inner=divisor(patch[inner]),
            tile_inner=divisor(self.outputs[inner] // width),
            tap_pitch=divisor(self._tap_pitch(chunk[0])),
            pitch=self._pitch(chunk[0]),
            result_pitch=self._result_pitch,
            weights_offset=self._bytes(chunk)[0],
        )

    def add(self, program: Program) -> None:
        geometry, gpu = self.geometry, program.gpu
        types = geometry.kernel_types(1 if geometry.is_transposed else self._per_word)
        kernel = _kernel(types, self.label, self.multiplier, self.shared_bytes, self.blocks_per_sm, gpu)
        width, tiles = types.finish.width, joined(map(divisor, self._tiles))
        own = pack(TiledParams, tiling=self._packed(width), fallback=self._fallback(width), tiles=tiles)
        geometry.add_launch(program, kernel, math.prod(self._tiles) * geometry.planes, own, self._cycles_per_product)


class ToeplitzTile(Tile):
    """A block's outputs on tensor cores, named like `64x128_toeplitz`. See toeplitz.cuh."""

    label, multiplier, line_counts = "toeplitz", "Toeplitz", (1, 64)
    shared_bytes, blocks_per_sm, per_pixel = 96 << 10, 2, 40
    longest_chunk = 1009  # the small products of a chunk are truncated as they are added
    _OUTPUTS, _PIECE, _STEP, _GAP = 8192, 128, 16, 8
    _RANGES_BYTES, _PAIR_BYTES, _PRODUCTS = 64, 12, 6

    @property
    def outputs(self) -> Pair:
        return self._OUTPUTS // self.lines, self.lines

    def _band(self, taps: int) -> int:
        """The pixels under 16 outputs, in whole steps."""
        return round_up(taps + self._STEP - 1, self._STEP)

    def _tap_pitch(self, taps: int) -> int:
        return self._band(taps) + self._STEP

    def _patch(self, taps: Pair) -> Pair:
        return self.outputs[0] + self._band(taps[0]) - self._STEP, self.lines + taps[1] - 1

    def _with_gaps(self, taps: int) -> int:
        pixels = self._patch((taps, 1))[0]
        return _odd_multiple(pixels + (pixels - 1) // self._PIECE * self._GAP, self._GAP)

    def _pitch(self, taps: int) -> int:
        return self._PIECE + self._GAP if self.lines == 1 else self._with_gaps(taps)

    @property
    def _result_pitch(self) -> int:
        return self._PIECE if self.lines == 1 else self._PIECE + 4

    def _bytes(self, taps: Pair) -> Pair:
        if self.lines == 1 and taps[1] > 1:  # its pieces lie where other lines would
            return self.shared_bytes, 1
        weights = self._RANGES_BYTES + taps[1] * self._tap_pitch(taps[0]) * self._PAIR_BYTES
        return 6 * self._patch(taps)[1] * self._with_gaps(taps[0]), weights

    @property
    def _cycles_per_product(self) -> float:
        architecture = architecture_of(self.gpu)
        return self._PRODUCTS / (architecture.tensor_rate * architecture.portable_share)

    def _cycles_per_line(self, taps: int) -> float:
        return self._OUTPUTS * self._cycles_per_product * (self._band(taps) + self._STEP / 2)

    def _fallback(self, width: int) -> Argument:
        return Tile(self.geometry, self.gpu, min(self.lines, 32))._packed(width)


def tiles(geometry: Geometry, gpu: Gpu) -> Iterator[Tile]:
    """Those that can compute a filter."""
    job = geometry.convolution
    if geometry.upsampling == 1 and max(geometry.along.stride, geometry.across.stride) <= LONGEST_STRIDE:
        may_split = job.accumulator_type is float32 and job.precision != "fma"
        for kind in (Tile, ToeplitzTile)[: 1 + may_split]:
            yield from (kind(geometry, gpu, lines) for lines in kind.line_counts)
