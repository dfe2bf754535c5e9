"""Cuts a call's Dask arrays alike, and maps tasks over their chunks."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import dask.array
import numpy as np
from dask.array.utils import meta_from_array

from ...dispatch.op import SUMMED, Arguments
from ...dispatch.partition import Partition
from ...problems import dtypes

Chunks = tuple[tuple[int, ...], ...]

_USER_DEFINED = 2
"""The value of `dtype.isbuiltin` for a type that an extension adds to numpy."""


def _on_chunks(task: Callable[..., Any], guard: None, *given: Any) -> Any:
    """Dask wraps a chunk in a list for each of its axes that the result lacks."""

    def unwrapped(chunk: Any) -> Any:
        return unwrapped(*chunk) if isinstance(chunk, list) else chunk

    return task(*map(unwrapped, given))


def _same(chunk: Any) -> Any:
    return chunk


def _common_chunks(given: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Cut wherever one of these is. No chunk is empty, unless the axis is."""
    ends = sorted({0, *(end for chunks in given for end in itertools.accumulate(chunks))})
    return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)


def empty(meta: Any, chunks: Chunks) -> Any:
    """An array of no elements, whose chunks are like `meta`."""
    make = functools.partial(_empty_chunk, meta)
    return dask.array.map_blocks(make, chunks=chunks, dtype=meta.dtype, meta=meta)


def _empty_chunk(meta: Any, block_info: Any = None) -> Any:
    return meta.reshape(block_info[None]["chunk-shape"])


def _rechunked(array: Any, chunks: Chunks) -> Any:
    """Dask's own `rechunk` leaves an array of no elements as it is, and can misplace empty chunks."""
    if not array.size:
        return empty(array._meta, chunks)
    for axis, sizes in enumerate(array.chunks):
        if 0 in sizes:
            array = array.blocks[(*[slice(None)] * axis, np.flatnonzero(sizes).tolist())]
    return array.rechunk(chunks)


def _is_garbled_in_transit(meta: Any, dtype: np.dtype) -> bool:
    """`distributed` sends a dtype as its type string, which names none of ml_dtypes'. It pickles numpy's of kind V."""
    return dtype.isbuiltin == _USER_DEFINED and not (isinstance(meta, np.ndarray) and dtype.kind == "V")


def _refuse_cluster(message: str) -> None:
    """A task, since the scheduler is not known until the graph runs."""
    try:
        address = sys.modules["distributed"].get_worker().address
    except (KeyError, ValueError):
        return
    if not address.startswith("inproc://"):  # within a process, chunks are passed as they are
        raise TypeError(message)


class Graph:
    def __init__(self, partition: Partition, arrays: Arguments) -> None:
        """Axes of one label are cut alike, and those that every piece needs whole become one chunk."""
        self._result, self.indices = partition.result, {}
        given = collections.defaultdict(list)
        for name, labels in partition.axes.items():
            self.indices[name] = tuple(label or f"{name} {axis}" for axis, label in enumerate(labels))
            for axis, extent in enumerate(partition.specs[name].shape):
                is_cut = labels[axis] and name in arrays
                given[self.indices[name][axis]].append(arrays[name].chunks[axis] if is_cut else (extent,))
        self._chunks = {index: _common_chunks(own) for index, own in given.items()}
        self.arrays = {name: _rechunked(array, self.chunks_of(name)) for name, array in arrays.items()}
        self.meta = max((array._meta for array in arrays.values()), key=lambda meta: not isinstance(meta, np.ndarray))
        self._guard = self._guard_for(arrays)

    def chunks_of(self, name: str) -> Chunks:
        return tuple(self._chunks[index] for index in self.indices[name])

    def _guard_for(self, arrays: Arguments) -> Any:
        """A task that fails on a cluster before any piece is run, if one of the dtypes would not survive there."""
        sent = {name: (array._meta, array.dtype) for name, array in arrays.items()}
        for name, (meta, dtype) in {**sent, "the result": (self.meta, dtypes.numpy_dtype(self._result.dtype))}.items():
            if _is_garbled_in_transit(meta, dtype):
                return dask.delayed(_refuse_cluster, pure=True)(
                    f"{name} has {type(meta).__module__.partition('.')[0]} chunks of dtype {dtype}, which "
                    "dask.distributed cannot send between processes; use float16 or float32, or the threaded scheduler"
                )
        return None

    @property
    def cuts_the_sum(self) -> bool:
        return len(self._chunks.get(SUMMED, ())) > 1

    def empty_result(self) -> Any:
        meta = meta_from_array(self.meta, len(self._result.shape), dtypes.numpy_dtype(self._result.dtype))
        return self.mapped(_same, {}, self._result.dtype, total=empty(meta, self.chunks_of("out")))

    def mapped(
        self,
        task: Any,
        arrays: Arguments,
        dtype: str,
        outer: tuple[str, ...] = (),
        total: Any = None,
        sizes: Arguments | None = None,
    ) -> Any:
        """The result has the axes of "out", after the `outer` ones, where each chunk counts as one element.

        `sizes` gives other sizes for the chunks along some labels.
        """
        out = self.indices["out"]
        inputs = [] if total is None else [total, out]
        inputs += [part for name, array in arrays.items() for part in (array, self.indices[name])]
        return dask.array.blockwise(
            functools.partial(_on_chunks, task),
            (*outer, *out),
            *(self._guard, None, *inputs),
            new_axes={index: self._chunks[index] for index in out if index not in sum(inputs[1::2], ())},
            adjust_chunks=dict.fromkeys(outer, 1) | (sizes or {}),
            align_arrays=False,
            meta=meta_from_array(self.meta, len(outer) + len(out), dtypes.numpy_dtype(dtype)),
            token="co",
        )
