"""Takes over calls with Dask arrays, and returns a lazy array whose chunks are calls on the workers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np
from dask.array.utils import meta_from_array

from .. import dispatch, dtypes
from ..frontends import transfers
from ..frontends.base import spec_of
from ..op import SUMMED, Arguments
from ..ops.gemm import gemm
from ..partition import Partition, call_piece, finish_sum
from ..problem import ArraySpec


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


class _Graph:
    def __init__(self, partition: Partition, arrays: Arguments) -> None:
        """Axes that every piece needs whole become one chunk."""
        self._partition, self.arrays, self._result = partition, {}, partition.result
        self._indices = {
            name: tuple(label or f"{name} {axis}" for axis, label in enumerate(labels))
            for name, labels in partition.axes.items()
        }
        for name, array in arrays.items():
            whole = {axis: -1 for axis, label in enumerate(partition.axes[name]) if not label}
            self.arrays[name] = array.rechunk(whole)
        self._meta = max((array._meta for array in arrays.values()), key=lambda meta: not isinstance(meta, np.ndarray))

    @property
    def cuts_the_sum(self) -> bool:
        sides = (zip(self._partition.axes[name], array.numblocks, strict=True) for name, array in self.arrays.items())
        return any(label == SUMMED and blocks > 1 for own in sides for label, blocks in own)

    def mapped(self, task: Any, arrays: Arguments, dtype: str, outer: tuple[str, ...] = (), total: Any = None) -> Any:
        """The result has the axes of "out", after the `outer` ones, where each chunk counts as one element."""
        out = self._indices["out"]
        inputs = [] if total is None else [total, out]
        inputs += [part for name, array in arrays.items() for part in (array, self._indices[name])]
        new = {index: n for index, n in zip(out, self._result.shape, strict=True) if index not in sum(inputs[1::2], ())}
        meta = meta_from_array(self._meta, len(outer) + len(out), dtypes.numpy_dtype(dtype))
        sizes = dict.fromkeys(outer, 1)
        return dask.array.blockwise(
            task, (*outer, *out), *inputs, new_axes=new, adjust_chunks=sizes, concatenate=True, meta=meta, token="co"
        )


def take_over(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    if (call := dispatch.intercept(function, **arrays, **keywords)).op.cutting is None:
        return NotImplemented
    if "out" in arrays or keywords["stream"] is not None:
        raise ValueError("a call with Dask arrays only builds a graph, so it takes neither out= nor stream=")
    arrays = {name: _lazy(name, array) for name, array in arrays.items()}
    specs = [_spec(arrays.get(name)) for name in call.op.arrays]
    partition = Partition(call.op, specs, call.op.lower(specs, *call.options))
    graph, dtype = _Graph(partition, arrays), partition.result.dtype
    if not graph.cuts_the_sum:
        return graph.mapped(functools.partial(_piece, function, tuple(arrays), keywords), graph.arrays, dtype)

    factors, own = partition.without_epilogue(graph.arrays, keywords)
    terms = graph.mapped(functools.partial(_term, function, tuple(factors), own), factors, own["out_dtype"], (SUMMED,))
    total = terms.sum(axis=0, dtype=terms.dtype)
    after = {name: array for name, array in graph.arrays.items() if name not in factors}
    if not after and keywords["activation"] is None and dtype == own["out_dtype"]:
        return total
    finish = functools.partial(_finished, tuple(after), {**keywords, "out_dtype": dtype})
    return graph.mapped(finish, after, dtype, total=total)
