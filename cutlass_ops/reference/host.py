"""Computes a lowered job in host memory, through the same addresses and strides as the kernels."""

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..problems import dtypes
from ..problems.arrays import Ones, Operand, Picks
from ..problems.blocks import BlockUpdate
from ..problems.convolution import Convolution
from ..problems.dtypes import DType
from ..problems.filters import CONSTANT_SLOT, Filter, GaussianTaps
from ..problems.groups import ProblemList, RaggedProblem
from ..problems.jobs import Job, Work
from ..problems.pooling import Pooling
from ..problems.reductions import ReducedProblem, compared_as
from ..problems.sparse_maps import SparseConvProblem
from . import convolution, filters, pooling, sparse
from .epilogue import finish, saturated
from .reductions import reduced

_PANEL_ELEMENTS = 1 << 24


def _view(operand: Operand, addresses: Sequence[int]) -> np.ndarray:
    span = operand.span
    if not span:
        return np.empty(operand.shape, operand.dtype.numpy)
    memory = (ctypes.c_char * len(span)).from_address(addresses[operand.slot] + operand.offset + span.start)
    return np.ndarray(operand.shape, operand.dtype.numpy, memoryview(memory), -span.start, operand.strides)


def _picked(picks: Picks, addresses: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The places of a gathered operand whose index is in range, and the stored lines that they name."""
    (indices,) = _view(picks.indices, addresses)
    exists = (indices >= 0) & (indices < picks.limit)
    return exists, indices[exists]


def _read(operand: Operand, addresses: Sequence[int], dtype: DType) -> np.ndarray:
    if isinstance(operand, Ones):
        return np.broadcast_to(np.ones((), dtype.numpy), operand.shape)
    if isinstance(operand, GaussianTaps):
        return filters.gaussian_taps(operand).astype(dtype.numpy)
    if operand.is_conjugated:
        return _read(replace(operand, is_conjugated=False), addresses, dtype).conj()
    if operand.folds:
        count, place = len(operand.folds) + 1, operand.folded_axis
        values = np.moveaxis(_read(operand.stored, addresses, dtype), range(count), range(place, place - count, -1))
        return values.reshape(operand.shape)
    if operand.picks:
        (exists, lines), axis = _picked(operand.picks, addresses), operand.picks.axis
        values = np.zeros(operand.shape, dtype.numpy)
        np.moveaxis(values, axis, 0)[exists] = np.moveaxis(_view(operand.stored, addresses), axis, 0)[lines]
        return values
    distinct = tuple(slice(None if stride else 1) for stride in operand.strides)
    return np.broadcast_to(_view(operand, addresses)[distinct].astype(dtype.numpy), operand.shape)


def _read_argument(operand: Operand, addresses: Sequence[int]) -> np.ndarray:
    dtype = operand.dtype
    return _read(operand, addresses, dtype if dtype.is_integer else dtypes.narrowest_holding(dtype, dtypes.float32))


def _finished(part: Work, addresses: Sequence[int], scalars: Sequence[complex]) -> np.ndarray:
    accumulator_type = part.accumulator_type
    value_type = dtypes.epilogue_type(accumulator_type, part.out.dtype)
    # float64 is exact for int8 operands, and unlike integers has a fast product.
    read_as = dtypes.float64 if part.operand_types[0] is dtypes.int8 else accumulator_type
    a, b = _read(part.a, addresses, read_as), _read(part.b, addresses, read_as)
    if isinstance(part, Filter):
        product = filters.product(part, a, b, scalars[CONSTANT_SLOT])
    elif isinstance(part, SparseConvProblem):
        product = sparse.product(part, a, b, _view(part.links, addresses)[0])
    else:
        product = convolution.product(part, a, b) if isinstance(part, Convolution) else a @ b
    product = product.astype(np.int64 if accumulator_type.is_integer else accumulator_type.numpy, copy=False)
    product = product.astype(value_type.numpy, copy=False)
    terms = {name: _read(term, addresses, value_type) for name, term in part.epilogue.terms.items()}
    arguments = [_read_argument(own, addresses) for own in part.epilogue.arguments]
    return finish(product, terms, scalars, part.epilogue, arguments)


def _reduce(job: ReducedProblem, addresses: Sequence[int], scalars: Sequence[complex]) -> None:
    """Goes a few lines at a time, since the whole product may not fit."""
    product, (batch, m, n, _) = job.product, job.sizes
    step, found = max(1, _PANEL_ELEMENTS // max(1, batch * n)), []
    for start in range(0, m, step):
        cut = operator.methodcaller("cut", -2, start, step)
        panel = _finished(replace(product, a=cut(product.a), epilogue=product.epilogue.map(cut)), addresses, scalars)
        stored = panel.astype(product.out.dtype.numpy, copy=False)
        found.append(reduced(job.reduction, stored.astype(compared_as(product.out.dtype).numpy, copy=False)))
    for out, parts in zip((job.values, job.indices), zip(*found, strict=True), strict=False):
        if out:
            _view(out, addresses)[...] = saturated(np.concatenate(parts, -2), out.dtype)


def _write(part: Work, result: np.ndarray, addresses: Sequence[int]) -> None:
    out = _view(part.out.stored, addresses)
    lines: Any = ...
    if part.out.picks:
        exists, lines = _picked(part.out.picks, addresses)
        result = result[exists]
    if part.epilogue.adds and part.out.picks:
        rows, slots = np.unique(lines, return_inverse=True)
        totals = out[rows].astype(result.dtype)
        np.add.at(totals, slots, result)
        out[rows] = totals
    elif part.epilogue.adds:
        out[...] = out.astype(result.dtype) + result
    else:
        out[lines] = result


def _parts(job: Job, addresses: Sequence[int]) -> Sequence[Work]:
    match job:
        case Convolution():
            return job.phases()
        case RaggedProblem():
            return list(job.groups(_view(job.ends, addresses)[0].tolist())) if job.ends.positions else []
        case ProblemList():
            return job.members
    assert isinstance(job, Work)
    return [job]


def _add_blocks(update: BlockUpdate, addresses: Sequence[int], alpha: complex) -> None:
    weights = [matrix for stack in update.weights for matrix in _view(stack, addresses)]
    if not weights or not update.blocks:
        return
    value_type = update.value_type.numpy
    blocks = [alpha * block for stack in update.blocks for block in _view(stack, addresses).astype(value_type)]
    totals: dict[int, np.ndarray] = {}
    for block, which, *corner in zip(
        blocks, *(_view(own, addresses)[0].tolist() for own in update.indices), strict=True
    ):
        if 0 <= which < len(weights) and min(corner) >= 0:
            if which not in totals:
                totals[which] = weights[which].astype(value_type, copy=False)
            target = totals[which][corner[0] :, corner[1] :][: block.shape[0], : block.shape[1]]
            if target.shape == block.shape:
                target += block
    for which, total in totals.items():
        weights[which][...] = total


def _pool(job: Pooling, addresses: Sequence[int]) -> None:
    values, scores = (_read(own, addresses, dtypes.float64) if own else None for own in (job.values, job.scores))
    _view(job.out, addresses)[...] = pooling.pooled(job, values, scores, _view(job.forward.array, addresses)[0])


def _has_bad_offsets(job: RaggedProblem, addresses: Sequence[int]) -> bool:
    bounds = np.concatenate([[0], _view(job.ends, addresses)[0], [job.a.lines]])
    return bool((bounds[1:] < bounds[:-1]).any())


def run(job: Job, addresses: Sequence[int], scalars: Sequence[complex]) -> None:
    with np.errstate(all="ignore"):  # inf and NaN pass through in silence, as on the GPU
        if isinstance(job, BlockUpdate):
            _add_blocks(job, addresses, scalars[0])
            return
        if isinstance(job, ReducedProblem):
            _reduce(job, addresses, scalars)
            return
        if isinstance(job, Pooling):
            _pool(job, addresses)
            return
        if isinstance(job, RaggedProblem) and _has_bad_offsets(job, addresses):
            _view(job.out, addresses)[...] = np.iinfo(np.int32).min if job.out.dtype.is_integer else np.nan
            return
        parts = _parts(job, addresses)
        results = [_finished(part, addresses, scalars) for part in parts]  # all of them first, as out may be an input
        for part, result in zip(parts, results, strict=True):
            _write(part, result, addresses)
