"""The C++ type of a reducer, and the packed place of its results. See reducers.cuh and partials.cuh."""

from ctypes import c_int, c_int64
from typing import NamedTuple

from ...problems import dtypes
from ...problems.dtypes import DType
from ...problems.epilogue import Partials
from ...problems.reductions import compared_as
from ...runtime.arguments import Argument, Struct, pack
from ..common.primitives import Strided, ceil_div, strided

QUAD, CHUNK = 4, 64
SEGMENT_GRAIN = 256
"""Segments start on its multiples, and the width of a tile that reduces divides it."""


class PartialsParams(Struct):
    cpp_name = "cutlass_ops::reduction::PartialsParams"
    _fields_ = (
        ("values", Strided),
        ("indices", Strided),
        ("first_index", c_int64),
        ("kept", c_int),
        ("segment_length", c_int),
    )


class PartialsType(NamedTuple):
    kind: str
    value: DType
    own_entries: int
    """Of a sorted list, in each lane."""
    output: DType
    indices: DType | None

    @classmethod
    def of(cls, partials: Partials, dtype: DType) -> "PartialsType":
        value, values, indices = compared_as(dtype), partials.values, partials.indices
        return cls(
            partials.kind,
            value,
            ceil_div(partials.kept, QUAD),
            values.dtype if values else value,
            indices.dtype if indices else None,
        )

    @property
    def registers(self) -> int:
        """For the state of one line."""
        words, keeps_a_chunk = self.value.size // 4, self.kind in ("max", "min") and bool(self.indices)
        return self.own_entries * (words + 1) + 1 + keeps_a_chunk * words * CHUNK // QUAD

    @property
    def _reducer(self) -> str:
        value = self.value
        if self.kind == "sum":
            total = value if value.is_integer else dtypes.narrowest_holding(value, dtypes.float64)
            return f"Sum<{value.cpp}, {total.cpp}>"
        if self.kind == "logsumexp":
            return f"LogSumExp<{value.cpp}>"
        order = f"reduction::Order<{value.cpp}, {self.kind in ('max', 'largest'):d}, {self.kind != 'smallest':d}>"
        return (
            f"Extreme<{order}, {bool(self.indices):d}>"
            if self.kind in ("max", "min")
            else f"Top<{order}, {self.own_entries}>"
        )

    @property
    def cpp(self) -> str:
        return (
            f"reduction::Partials<reduction::{self._reducer}, {self.output.cpp}, {(self.indices or dtypes.int32).cpp}>"
        )

    @property
    def label(self) -> str:
        if self.kind in ("largest", "smallest"):
            return f"{self.kind}{QUAD * self.own_entries}"
        return "arg" * bool(self.indices) + self.kind


def pack_partials(partials: Partials) -> Argument:
    arrays = {name: strided(own) for name in ("values", "indices") if (own := getattr(partials, name))}
    numbers = {name: getattr(partials, name) for name in ("first_index", "kept", "segment_length")}
    return pack(PartialsParams, **arrays, **numbers)
