"""The general kernels of every op, which `cutlass-ops cache warm` compiles. Calls of each common kind name them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import sparse
from ..dispatch import dispatcher
from ..dispatch.op import IndexCheck, Lowered
from ..kernels.program import Program
from ..kernels.sparse import distinct, hash_table, segments, voxels
from ..kernels.sparse import map as sparse_map
from ..kernels.sparse.tables import RowsSpec
from ..kernels.standalone.index_check import index_check_program
from ..ops import conv
from ..ops.block_update import block_update
from ..ops.epilogues.activations import ACTIVATIONS
from ..ops.gather_gemm import gather_gemm
from ..ops.gemm import gemm
from ..ops.grouped_gemm import grouped_gemm
from ..planning.equivalents import Equivalents
from ..planning.plan import Plan, make_plan
from ..problems import dtypes
from ..problems.arrays import ArraySpec
from ..problems.gpu import Gpu
from ..problems.sparse_maps import LinkLayout, Rule, SegmentLayout
from ..runtime.jit.compiler import KernelSource

_SIDE, _MANY_ROWS = 2048, 1 << 17
"""A result of so many rows is too large for a workspace, and so needs a kernel with the epilogue fused."""
_LAYERS = ((256, 256, 3, 1), (256, 256, 3, 2), (256, 256, 1, 1), (256, 256, 1, 2), (32, 32, 3, 1), (3, 64, 7, 2))
"""Channels in and out, taps and stride."""


def _lowered(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Lowered:
    """Lowers a call on ArraySpecs, or on numpy arrays."""
    call = dispatcher.intercept(function, *arguments, **keywords)
    return call.lower(call.arrays if isinstance(call.arrays[0], ArraySpec) else None)


def _products(dtype: dtypes.DType, precision: str) -> Iterator[Lowered]:
    def matrix(rows: int, columns: int, order: tuple[int, int] = (0, 1)) -> ArraySpec:
        return ArraySpec.dense((rows, columns), dtype, order)

    orders, bias = ((0, 1), (1, 0)), ArraySpec.dense((_SIDE,), dtype)
    # float32 has another arithmetic for a short k.
    for a_order, b_order, m, k in itertools.product(orders, orders, (_SIDE, _MANY_ROWS), (_SIDE, 64)):
        yield _lowered(gemm, matrix(m, k, a_order), matrix(k, _SIDE, b_order), precision=precision)
    for side in (_SIDE + 1, _SIDE + 2, _SIDE + 4):
        yield _lowered(gemm, matrix(side, side), matrix(side, side), precision=precision)
    square = matrix(_SIDE, _SIDE)
    epilogues: list[dict[str, Any]] = [{"bias": bias}, {"c": square}, {"bias": bias, "c": square}]
    if not dtype.is_complex:
        epilogues += [{"bias": bias, "activation": name} for name in ACTIVATIONS]
        epilogues += [{"out_dtype": "float32"}, {"bias": ArraySpec.dense((_SIDE,), dtypes.float32)}]
    yield from (_lowered(gemm, square, square, precision=precision, **epilogue) for epilogue in epilogues)


def _convolutions(dtype: dtypes.DType, precision: str) -> Iterator[Lowered]:
    wide = None if dtype.is_complex else "float32"  # as autocast asks of a weight's gradient
    for (axes, forward), (inputs, outputs, taps, stride), is_channels_last in itertools.product(
        enumerate((conv.conv1d, conv.conv2d, conv.conv3d), 1), _LAYERS, (True, False)
    ):
        order, side = (0, *range(2, axes + 2), 1) if is_channels_last else None, 2 ** (12 // axes)
        options: dict[str, Any] = {"stride": stride, "padding": taps // 2, "precision": precision}
        for batch in (8, 2048) if axes == 2 and is_channels_last else (8,):
            x = ArraySpec.dense((batch, inputs, *[side] * axes), dtype, order)
            w = ArraySpec.dense((outputs, inputs, *[taps] * axes), dtype, order)
            yield (bare := _lowered(forward, x, w, **options))
            y = bare.results[0] if dtype.size > 1 else None  # 8-bit layers are not trained
            if y:
                yield _lowered(conv.conv_grad_input, x.shape, w, y, **options)
            if batch == 8:
                yield _lowered(forward, x, w, ArraySpec.dense((outputs,), dtype), **options)
                for out_dtype in (None, wide) if y else ():
                    yield _lowered(conv.conv_grad_weight, x, w.shape, y, out_dtype=out_dtype, **options)


def _indexed(dtype: dtypes.DType, precision: str, maps: Iterable[Any]) -> Iterator[Lowered]:
    def new(*shape: int) -> np.ndarray:
        return np.empty(shape, dtype.numpy)

    a, b, rows = new(4096, 256), new(4, 256, 256), np.zeros(4096, np.int64)
    yield _lowered(gather_gemm, a, b[0], a_rows=rows, precision=precision)
    yield _lowered(gather_gemm, a, a, a_rows=rows, b_rows=rows, trans_a=True, precision=precision)
    for weights in (b, b.swapaxes(1, 2)):
        yield _lowered(grouped_gemm, a, weights, offsets=np.zeros(4, np.int32), precision=precision)
        yield _lowered(grouped_gemm, [a] * 4, list(weights), precision=precision)
    if dtype.size == 1 or dtype.is_complex:
        return
    yield _lowered(gather_gemm, a, b[0], a_rows=rows, out_rows=rows, out=new(4096, 256), accumulate=True)
    yield _lowered(block_update, b, new(4096, 8, 8), rows, rows, rows)
    for kmap, channels in itertools.product(maps, (32, 128)):
        x, w, y = new(kmap.in_count, channels), new(channels, 3, 3, 3, channels), new(kmap.out_count, channels)
        yield _lowered(sparse.conv, x, w, kmap, precision=precision)
        yield _lowered(sparse.conv, x, w, kmap, bias=new(channels), precision=precision)
        yield _lowered(sparse.conv_grad_input, w, y, kmap, precision=precision)
        for out_dtype in (None, "float32"):
            yield _lowered(sparse.conv_grad_weight, x, y, kmap, out_dtype=out_dtype, precision=precision)
        yield _lowered(sparse.pool, x, kmap, "max")


def map_and_table_programs(gpu: Gpu) -> Iterator[Program]:
    """Programs that between them have the kernels of sparse maps, voxels and hash tables."""
    rows, rule = RowsSpec(256, (12, 4), 4), Rule((3, 3), (2, 2), (1, 1), (1, 1))
    claims, table = distinct.ClaimsSpec(rows, 2), hash_table.HashSpec(100, 8, 4, False)
    yield sparse_map.checking(gpu, rows, 2)
    yield sparse_map.claiming(gpu, rows, rule)
    yield sparse_map.linking(gpu, rows, rule, LinkLayout(9, 256, 256), False)
    yield hash_table.writing(gpu, table, rows, rows, True)
    yield distinct.claiming(gpu, claims)
    yield from (own(gpu, claims, SegmentLayout(256, 256)) for own in (distinct.merging, distinct.listing))
    yield segments.segmenting(gpu, rows, SegmentLayout(256, 256))
    yield voxels.measuring(gpu, rows, 3)
    yield voxels.claiming(gpu, claims, rows, rows, False)
    yield voxels.grouping(gpu, claims, SegmentLayout(256, 256), rows, 5, 4, False)
    yield from (own(gpu, table, rows) for own in (hash_table.claiming, hash_table.adding, hash_table.looking_up))
    yield from (planning(gpu, table) for planning in (hash_table.withdrawing, hash_table.numbering))


def _programs(types: Iterable[tuple[str, str]], gpu: Gpu) -> Iterator[Program | Plan]:
    yield from map_and_table_programs(gpu)
    sites = np.argwhere(np.ones((1, 16, 16, 16))).astype(np.int32)
    maps = [sparse.build_map(sites, (16, 16, 16), 3)]
    for name, precision in types:
        own = dtypes.BY_NAME[name], precision
        for lowered in itertools.chain(_products(*own), _convolutions(*own), _indexed(*own, maps)):
            plan = make_plan(lowered.problem, gpu, lowered.request)
            equivalents = plan.selection and Equivalents(lowered.problem, gpu, plan.selection)
            yield equivalents.general if equivalents and equivalents.exist else plan
            if lowered.index_check is IndexCheck.ALWAYS:
                yield index_check_program(lowered.problem, gpu)


def general_kernels(types: Iterable[tuple[str, str]], gpu: Gpu) -> list[KernelSource]:
    """For some pairs of a dtype and a precision."""
    return list({launch.kernel.source: None for program in _programs(types, gpu) for launch in program.launches})
