"""The operands of a sparse convolution. See mapped_rows.cuh and sparse_schedules.cuh."""

import math
from ctypes import c_char, c_int, c_uint32, c_void_p, sizeof
from dataclasses import dataclass, replace

from ...problems.arrays import Operand
from ...problems.sparse_maps import MASK_BITS
from ...runtime.arguments import Argument, Struct, pack
from ..arithmetic import STAGE_BYTES, Arithmetic
from ..common.primitives import Divisor, address_of, divisor
from ..scheduler.schedule import Schedule


class Segments(Struct):
    cpp_name = "cutlass_ops::Segments"
    _fields_ = (("log2_taps_per_bit", c_int), ("log2_bits", c_int), ("first_bits", c_uint32))


class MaskedSchedule(Struct):
    cpp_name = "cutlass_ops::MaskedSchedule"
    _fields_ = (
        ("_base", c_char * sizeof(Schedule)),
        ("groups", c_void_p),
        ("segments", Segments),
        ("steps_per_segment", Divisor),
    )


class PairSchedule(Struct):
    cpp_name = "cutlass_ops::PairSchedule"
    _fields_ = (
        ("_base", c_char * sizeof(Schedule)),
        ("counts", c_void_p),
        ("log2_pairs_per_step", c_int),
        ("steps_between_slices", c_int),
    )


class MappedRowsParams(Struct):
    cpp_name = "cutlass_ops::MappedRowsParams"
    _fields_ = (
        ("features", c_void_p),
        ("indices", c_void_p),
        *((name, c_int) for name in ("pitch", "channels", "taps", "places")),
        ("depth", Divisor),
        ("taps_per_step", c_int),
        ("segments", Segments),
    )


def _log2(power: int) -> int:
    return power.bit_length() - 1


@dataclass(frozen=True, kw_only=True)
class MappedRows(Operand):
    """Matrices that are only a way to read features through a map. Their strides tell if K is contiguous, no more."""

    features: Operand
    """The feature matrix [1, 1, row, channel], with rows that start and end on 16 bytes."""
    indices: Operand
    """The feature row to read at each [tap, place]."""

    @property
    def distinct_bytes(self) -> int:
        return self.features.distinct_bytes

    def _pack(self, channels: int, **more: object) -> Argument:
        features, (taps, places) = self.features, self.indices.shape
        pointers = {"features": address_of(features), "indices": address_of(self.indices)}
        sizes = {"pitch": features.strides[-2], "channels": channels, "taps": taps, "places": places}
        return pack(MappedRowsParams, **pointers, **sizes, **more)

    def pack_for_gather(self) -> Argument:
        raise NotImplementedError

    def pack_schedule(self, tiles: Argument, arithmetic: Arithmetic) -> tuple[type[Struct], Argument]:
        """Packs the sparse schedule for this operand, which wraps the schedule of its tiles."""
        raise NotImplementedError

    def with_split_features(self, split: Operand, positions: int) -> "MappedRows":
        return replace(self, features=split, dtype=split.dtype, shape=(*self.shape[:-1], positions))


@dataclass(frozen=True, kw_only=True)
class Neighbours(MappedRows):
    """Each output's neighbours as [1, 1, place, tap x depth]. The depth divides a step, or is whole steps."""

    groups: Operand
    taps_per_bit: int

    @classmethod
    def of(cls, features: Operand, indices: Operand, groups: Operand, taps_per_bit: int, depth: int) -> "Neighbours":
        (taps, places), size = indices.shape, features.dtype.size
        matrix = Operand(
            features.name, features.slot, features.dtype, (1, 1, places, taps * depth), (0, 0, 2 * size, size)
        )
        return cls(**vars(matrix), features=features, indices=indices, groups=groups, taps_per_bit=taps_per_bit)

    @property
    def depth(self) -> int:
        return math.prod(self.shape) // math.prod(self.indices.shape)

    @property
    def _taps_per_step(self) -> int:
        return max(1, STAGE_BYTES // (self.depth * self.dtype.size))

    @property
    def _taps_per_segment(self) -> int:
        return max(self.taps_per_bit, self._taps_per_step)

    def _pack_segments(self) -> Argument:
        bits = self._taps_per_segment // self.taps_per_bit
        first_bits = sum(1 << bit for bit in range(0, MASK_BITS, bits))
        return pack(Segments, log2_taps_per_bit=_log2(self.taps_per_bit), log2_bits=_log2(bits), first_bits=first_bits)

    def pack_for_gather(self) -> Argument:
        steps = {"depth": divisor(self.depth), "taps_per_step": self._taps_per_step}
        return self._pack(self.features.positions, **steps, segments=self._pack_segments())

    def pack_schedule(self, tiles: Argument, arithmetic: Arithmetic) -> tuple[type[Struct], Argument]:
        steps = divisor(arithmetic.steps(self._taps_per_segment * self.depth))
        groups, segments = address_of(self.groups), self._pack_segments()
        return MaskedSchedule, pack(
            MaskedSchedule, _base=tiles, groups=groups, segments=segments, steps_per_segment=steps
        )


@dataclass(frozen=True, kw_only=True)
class Paired(MappedRows):
    """One side of each tap's pairs, as matrices [1, tap, channel, pair]. The pairs come in slices of equal room."""

    counts: Operand
    """The number of pairs in each [tap, slice]."""
    channels: int

    @classmethod
    def of(cls, features: Operand, channels: int, indices: Operand, counts: Operand) -> "Paired":
        (taps, places), size = indices.shape, features.dtype.size
        matrix = Operand(
            features.name, features.slot, features.dtype, (1, taps, channels, places), (0, 0, size, 2 * size)
        )
        return cls(**vars(matrix), features=features, indices=indices, counts=counts, channels=channels)

    def pack_for_gather(self) -> Argument:
        return self._pack(self.channels)

    def pack_schedule(self, tiles: Argument, arithmetic: Arithmetic) -> tuple[type[Struct], Argument]:
        per_step, room = STAGE_BYTES // self.dtype.size, self.indices.positions // self.counts.positions
        steps = {"log2_pairs_per_step": _log2(per_step), "steps_between_slices": room // per_step}
        return PairSchedule, pack(PairSchedule, _base=tiles, counts=address_of(self.counts), **steps)
