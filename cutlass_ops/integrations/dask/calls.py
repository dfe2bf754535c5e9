"""Takes over calls with Dask arrays, and returns a lazy array whose chunks are calls on the workers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np

from ...dispatch.call import Call
from ...dispatch.op import SUMMED, Arguments
from ...dispatch.partition import Partition, call_piece, finish_sum
from ...frontends import transfers
from ...frontends.base import spec_of
from ...ops.epilogues.function import ARGUMENTS
from ...ops.epilogues.fused_op import FusedOp
from ...ops.gemm import gemm
from ...problems import dtypes
from ...problems.arrays import ArraySpec
from .graph import Graph
from .reductions import lazy_reduction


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


def _after_the_sum(op: FusedOp, partition: Partition, arrays: Arguments, keywords: Arguments) -> Any:
    """Adds up the chunks' products first. The rest is a call with nothing to multiply, and that total as its bias."""
    total, dtype = op.unfused(arrays, keywords, partition.acc_dtype.name), partition.results[0].dtype
    a, b = np.empty((*total.shape[:-1], 0), total.dtype), np.empty((0, *total.shape[-1:]), total.dtype)
    own = {name: value for name, value in (arrays | keywords).items() if name in (*ARGUMENTS, "epilogue", "reduce")}
    return op.function(
        a=a, b=b, bias=total, out_dtype=keywords["out_dtype"] if dtypes.BY_NAME[dtype].is_integer else dtype, **own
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
    graph, dtype = Graph(partition, arrays), partition.result.dtype
    if isinstance(call.op, FusedOp) and graph.cuts_the_sum:
        return _after_the_sum(call.op, partition, arrays, keywords)
    if partition.reduction:
        return lazy_reduction(graph, partition, function, keywords)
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
