"""Takes over calls with Dask arrays, and returns a lazy array whose chunks are calls on the workers."""

import collections
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import dask.array
import numpy as np
from dask.array.utils import meta_from_array

from ..dispatch.call import Call
from ..dispatch.op import SUMMED, Arguments
from ..dispatch.partition import Partition, call_piece, finish_sum
from ..frontends import transfers
from ..frontends.base import spec_of
from ..ops.gemm import gemm
from ..problems import dtypes
from ..problems.arrays import ArraySpec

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


def _piece(function: Callable[..., Any], names: tuple[str, ...], keywords: Arguments, *chunks: Any) -> Any:
    return call_piece(function, dict(zip(names, chunks, strict=True)), keywords)


def _term(function: Callable[..., Any], names: tuple[str, ...], keywords: Arguments, *chunks: Any) -> Any:
    return _piece(function, names, keywords, *chunks)[None]


def _finished(names: tuple[str, ...], keywords: Arguments, total: Any, *chunks: Any) -> Any:
    return finish_sum(gemm, total, dict(zip(names, chunks, strict=True)), keywords)


def _lazy(name: str, array: Any) -> Any:
    if not isinstance(array, dask.array.Array):
        return dask.array.from_array(transfers.to_host(array, name), chunks=-1)  # which takes a copy
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    return array


def _spec(array: Any) -> ArraySpec | None:
    return None if array is None else spec_of(0, array.shape, None, array.dtype.name, array.dtype.itemsize)


def _common_chunks(given: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Cut wherever one of these is. No chunk is empty, unless the axis is."""
    ends = sorted({0, *(end for chunks in given for end in itertools.accumulate(chunks))})
    return tuple(end - start for start, end in itertools.pairwise(ends)) or (0,)


def _empty(meta: Any, chunks: Chunks) -> Any:
    """An array of no elements, whose chunks are like `meta`."""
    make = functools.partial(_empty_chunk, meta)
    return dask.array.map_blocks(make, chunks=chunks, dtype=meta.dtype, meta=meta)


def _empty_chunk(meta: Any, block_info: Any = None) -> Any:
    return meta.reshape(block_info[None]["chunk-shape"])


def _rechunked(array: Any, chunks: Chunks) -> Any:
    """Dask's own `rechunk` leaves an array of no elements as it is, and can misplace empty chunks."""
    if not array.size:
        return _empty(array._meta, chunks)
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


class _Graph:
    def __init__(self, partition: Partition, arrays: Arguments) -> None:
        """Axes of one label are cut alike, and those that every piece needs whole become one chunk."""
        self._result, self._indices = partition.result, {}
        given = collections.defaultdict(list)
        for name, labels in partition.axes.items():
            self._indices[name] = tuple(label or f"{name} {axis}" for axis, label in enumerate(labels))
            for axis, extent in enumerate(partition.specs[name].shape):
                is_cut = labels[axis] and name in arrays
                given[self._indices[name][axis]].append(arrays[name].chunks[axis] if is_cut else (extent,))
        self._chunks = {index: _common_chunks(own) for index, own in given.items()}
        self.arrays = {name: _rechunked(array, self._chunks_of(name)) for name, array in arrays.items()}
        self._meta = max((array._meta for array in arrays.values()), key=lambda meta: not isinstance(meta, np.ndarray))
        self._guard = self._guard_for(arrays)

    def _chunks_of(self, name: str) -> Chunks:
        return tuple(self._chunks[index] for index in self._indices[name])

    def _guard_for(self, arrays: Arguments) -> Any:
        """A task that fails on a cluster before any piece is run, if one of the dtypes would not survive there."""
        sent = {name: (array._meta, array.dtype) for name, array in arrays.items()}
        for name, (meta, dtype) in {**sent, "the result": (self._meta, dtypes.numpy_dtype(self._result.dtype))}.items():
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
        meta = meta_from_array(self._meta, len(self._result.shape), dtypes.numpy_dtype(self._result.dtype))
        return self.mapped(_same, {}, self._result.dtype, total=_empty(meta, self._chunks_of("out")))

    def mapped(self, task: Any, arrays: Arguments, dtype: str, outer: tuple[str, ...] = (), total: Any = None) -> Any:
        """The result has the axes of "out", after the `outer` ones, where each chunk counts as one element."""
        out = self._indices["out"]
        inputs = [] if total is None else [total, out]
        inputs += [part for name, array in arrays.items() for part in (array, self._indices[name])]
        return dask.array.blockwise(
            functools.partial(_on_chunks, task),
            (*outer, *out),
            *(self._guard, None, *inputs),
            new_axes={index: self._chunks[index] for index in out if index not in sum(inputs[1::2], ())},
            adjust_chunks=dict.fromkeys(outer, 1),
            align_arrays=False,
            meta=meta_from_array(self._meta, len(outer) + len(out), dtypes.numpy_dtype(dtype)),
            token="co",
        )


def take_over(call: Call) -> tuple[Any, None] | None:
    return (_lazy_result(call), None) if call.op.partition else None


def _lazy_result(call: Call) -> Any:
    function, arrays, keywords = call.op.function, call.array_arguments(), call.keywords()
    if "out" in arrays or keywords["stream"] is not None:
        raise ValueError("a call with Dask arrays only builds a graph, so it takes neither out= nor stream=")
    arrays = {name: _lazy(name, array) for name, array in arrays.items()}
    specs = [_spec(arrays.get(name)) for name in call.op.arrays]
    partition = Partition(call.op, specs, call.lower(specs))
    graph, dtype = _Graph(partition, arrays), partition.result.dtype
    if 0 in partition.result.shape:
        return graph.empty_result()
    if not graph.cuts_the_sum:
        return graph.mapped(functools.partial(_piece, function, tuple(arrays), keywords), graph.arrays, dtype)

    operands, own = partition.without_epilogue(graph.arrays, keywords)
    terms = graph.mapped(
        functools.partial(_term, function, tuple(operands), own), operands, own["out_dtype"], (SUMMED,)
    )
    total = terms.sum(axis=0, dtype=terms.dtype)
    after = {name: array for name, array in graph.arrays.items() if name not in operands}
    if not after and keywords.get("activation") is None and dtype == own["out_dtype"]:
        return total
    finish = functools.partial(_finished, tuple(after), {**keywords, "out_dtype": dtype})
    return graph.mapped(finish, after, dtype, total=total)
