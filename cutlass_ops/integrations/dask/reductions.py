"""A reduction of Dask arrays: each chunk of the product gives a partial result, and those of a line are then joined.

A chunk is one array, so a partial result has the indices after the values, along the reduced axis, in a dtype that
holds both.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
from dask.array.utils import meta_from_array

from ...dispatch import partial_reductions
from ...dispatch.op import Arguments
from ...dispatch.partial_reductions import Partial
from ...dispatch.partition import Partition
from ...problems import dtypes
from ...problems.arrays import ArraySpec
from ...problems.reductions import Reduction, compared_as
from .graph import Graph, empty

_PLACES = "the places along the reduced axis"


def _width(reduction: Reduction, length: int) -> int:
    return 2 * min(reduction.kept, length) if reduction.selects else 1


def _packed(reduction: Reduction, partial: Partial, dtype: Any) -> Any:
    parts = [own.astype(dtype, copy=False) for own in partial if own is not None]
    return np.moveaxis(np.concatenate(parts, -1), -1, reduction.axis)


def _unpacked(reduction: Reduction, packed: Any) -> Partial:
    packed = np.moveaxis(packed, reduction.axis, -1)
    return np.split(packed, 2, -1) if reduction.selects else (packed, None)


def _piece(function: Callable[..., Any], names: Sequence[str], keywords: Arguments, dtype: str, *chunks: Any) -> Any:
    arrays = dict(zip(names, chunks, strict=True))
    first = int(places[0]) if len(places := arrays.pop(_PLACES)) else 0
    partial = partial_reductions.of_piece(
        function, arrays, keywords, range(first, first + len(places)), lambda own: own
    )
    return _packed(keywords["reduce"], partial, dtype)


def _joined(reduction: Reduction, widths: Sequence[int], packed: Any) -> Any:
    pieces = np.split(packed, np.cumsum(widths)[:-1].tolist(), reduction.axis)
    partial = partial_reductions.joined(reduction, [_unpacked(reduction, own) for own in pieces])
    return _packed(reduction, partial, packed.dtype)


def _result(reduction: Reduction, results: Sequence[ArraySpec], which: int, packed: Any) -> Any:
    return partial_reductions.finished(reduction, _unpacked(reduction, packed), results)[which]


def lazy_reduction(graph: Graph, partition: Partition, function: Callable[..., Any], keywords: Arguments) -> Any:
    reduction, values = partition.reduction, dtypes.BY_NAME[partition.result.dtype]
    assert reduction
    dtype = (compared_as(values) if values.is_integer else dtypes.narrowest_holding(values, dtypes.float64)).name
    axis, lengths = len(partition.result.shape) + reduction.axis, graph.chunks_of("out")[reduction.axis]
    label = graph.indices["out"][axis]
    graph.indices[_PLACES] = (label,)
    arrays = graph.arrays | {_PLACES: dask.array.arange(sum(lengths), chunks=(lengths,))}
    task = functools.partial(_piece, function, tuple(arrays), partition.of_partials(keywords), dtype)
    widths = tuple(_width(reduction, length) for length in lengths)
    packed = graph.mapped(task, arrays, dtype, sizes={label: widths}).rechunk({axis: -1})

    def with_width(*width: int) -> tuple[tuple[int, ...], ...]:
        return *packed.chunks[:axis], *((own,) for own in width), *packed.chunks[axis + 1 :]

    join = functools.partial(_joined, reduction, widths)
    whole, results = packed.map_blocks(join, chunks=with_width(_width(reduction, sum(lengths))), meta=packed._meta), []
    for which, spec in enumerate(partition.results):
        meta = meta_from_array(graph.meta, len(spec.shape), dtypes.numpy_dtype(spec.dtype))
        chunks, dropped = (with_width(reduction.kept), None) if reduction.is_pair else (with_width(), axis)
        finish = functools.partial(_result, reduction, partition.results, which)
        results.append(
            empty(meta, chunks)
            if 0 in spec.shape
            else whole.map_blocks(finish, chunks=chunks, drop_axis=dropped, meta=meta)
        )
    return results if reduction.is_pair else results[0]
