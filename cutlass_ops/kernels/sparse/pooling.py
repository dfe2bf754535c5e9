"""The launches of pooling and of its gradient. See pooling.cuh."""

import functools
import itertools
from ctypes import c_int, c_void_p
from dataclasses import replace
from typing import Any

from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.gpu import Gpu
from ...problems.pooling import Links, Pooling
from ...problems.sparse_maps import LinkLayout, SegmentLayout
from ...runtime.arguments import Address, Argument, Struct, pack
from ...runtime.launch import Kernel, Launch
from ..common.primitives import Strided, VectorGrid, ceil_div, is_vectorised, round_up, strided
from ..program import Program, kernel_source
from ..transform.repack import readable_input
from .segments import SegmentMapParams, pack_segment_map
from .tables import THREADS, addresses_of_parts

_LOG2_CHUNK = 6

_SOURCE = """#include "sparse/pooling.cuh"
using namespace cutlass_ops::sparse;

extern "C" __global__ __launch_bounds__({threads}, 1) void {name}(
    __grid_constant__ PoolParams const params, __grid_constant__ {map} const map) {{
  cutlass_ops::wait_for_previous_kernel();
  Pooling<{arguments}>(params).{function}(map);
}}
"""


class Windows(Struct):
    cpp_name = "cutlass_ops::sparse::Windows"
    _fields_ = (("neighbours", c_void_p), ("order", c_void_p), ("taps", c_int), ("capacity", c_int))


class SegmentRows(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentRows"
    _fields_ = (("map", SegmentMapParams), ("log2_chunk", c_int), ("takes_first", c_int))


class SegmentOfRow(Struct):
    cpp_name = "cutlass_ops::sparse::SegmentOfRow"
    _fields_ = (("map", SegmentMapParams), ("takes_first", c_int))


class PoolParams(Struct):
    cpp_name = "cutlass_ops::sparse::PoolParams"
    _fields_ = (
        *((name, Strided) for name in ("values", "scores", "out")),
        ("grid", VectorGrid),
        ("tallies", c_void_p),
        ("chunk_tallies", c_void_p),
        ("divides", c_int),
    )


@functools.cache
def _kernel(name: str, function: str, map_type: type[Struct], arguments: str, gpu: Gpu) -> Kernel:
    text = _SOURCE.format(name=name, threads=THREADS, map=map_type.cpp_name, arguments=arguments, function=function)
    return Kernel(kernel_source(name, text, gpu), THREADS)


def _windows(slot: int, layout: LinkLayout) -> Argument:
    parts = addresses_of_parts(slot, layout.parts)
    return pack(
        Windows, neighbours=parts["neighbours"], order=parts["order"], taps=layout.taps, capacity=layout.targets
    )


class _Passes:
    """Adds the launches of one job."""

    def __init__(self, program: Program, job: Pooling) -> None:
        self._program, self._job, self._takes_first = program, job, job.reduce == "first"
        width = FULL_ALIGNMENT // max(own.dtype.size for own in job.rows)
        is_wide = job.out.positions % width == 0 and all(is_vectorised(own, width) for own in (*job.rows, job.out))
        self._width, size = width if is_wide else 1, job.accumulator_type.size
        self._vectors = job.out.positions // self._width
        self._tally_bytes = round_up(self._width * (2 * size + 4), min(FULL_ALIGNMENT, self._width * size))

    def _add(
        self, function: str, map_type: type[Struct], packed_map: Argument, lines: int, vectors: int, **fields: Any
    ) -> None:
        job, width = self._job, self._width
        types = job.out.dtype, (job.scores or job.out).dtype, job.accumulator_type
        over = "windows" if map_type is Windows else "segments"
        name = f"{function}_{over}_{'_'.join(map(str, dict.fromkeys(types[:2])))}_by{width}"
        arguments = ", ".join([*(dtype.cpp for dtype in types), str(width), str(self._tally_bytes)])
        rows = {name: own for name, own in fields.items() if isinstance(own, Operand)}
        fields |= {name: strided(own.part()) for name, own in rows.items()}
        grid = pack(VectorGrid, count=lines * vectors, vectors_per_line=vectors, lines=lines, inner_batches=1)
        given = {name: own for name, own in fields.items() if own is not None}
        params = pack(PoolParams, **given, grid=grid, divides=job.reduce in ("max", "mean"))
        kernel = _kernel(name, function, map_type, arguments, self._program.gpu)
        moved = sum(own.distinct_bytes for own in rows.values()) if "out" in rows else 0
        blocks = ceil_div(lines * vectors, THREADS)
        self._program.launches.append(Launch(kernel, blocks, (params, packed_map), bytes_moved=moved))

    def _reserve_tallies(self, count: int) -> Address:
        return self._program.reserve_address(count * self._tally_bytes)

    def _pool(self, vectors: int, rows: dict[str, Operand | None], **result: Any) -> None:
        array, layout = self._job.forward
        if isinstance(layout, LinkLayout):
            self._add("pool", Windows, _windows(array.slot, layout), layout.targets, vectors, **rows, **result)
            return

        def add(log2_chunk: int, lines: int, **fields: Any) -> None:
            packed = pack(SegmentRows, map=segments, log2_chunk=log2_chunk, takes_first=self._takes_first)
            self._add("pool", SegmentRows, packed, lines, vectors, **rows, chunk_tallies=chunks, **fields)

        segments, places = pack_segment_map(array.slot, layout), 0 if self._takes_first else layout.sources
        chunks = self._reserve_tallies(2 * (places >> _LOG2_CHUNK) * vectors)
        for log2_chunk in itertools.takewhile(lambda log2: places >> log2, itertools.count(_LOG2_CHUNK, _LOG2_CHUNK)):
            add(log2_chunk, places >> log2_chunk, tallies=chunks)
        add(0, layout.targets, **result)

    def add_pooling(self) -> None:
        self._pool(self._vectors, {"values": self._job.values, "scores": self._job.scores}, out=self._job.out)

    def add_gradient(self) -> None:
        job, tallies = self._job, None
        if job.reduce in ("max", "mean") and (targets := job.forward.layout.targets):
            vectors = self._vectors if job.scores else 1
            self._pool(vectors, {"scores": job.scores}, tallies=(tallies := self._reserve_tallies(targets * vectors)))
        fields: dict[str, Any] = {"values": job.values, "scores": job.scores, "out": job.out, "tallies": tallies}
        self._add("pool_grad", *self._backwards(job.backward), self._vectors, **fields)

    def _backwards(self, links: Links) -> tuple[type[Struct], Argument, int]:
        array, layout = links
        if isinstance(layout, SegmentLayout):
            packed = pack(SegmentOfRow, map=pack_segment_map(array.slot, layout), takes_first=self._takes_first)
            return SegmentOfRow, packed, layout.sources
        return Windows, _windows(array.slot, layout), layout.targets


def add_pooling(program: Program, job: Pooling) -> None:
    values, scores = (own and readable_input(program, own) for own in (job.values, job.scores))
    passes = _Passes(program, replace(job, values=values, scores=scores))
    if job.is_gradient:
        passes.add_gradient()
    else:
        passes.add_pooling()
