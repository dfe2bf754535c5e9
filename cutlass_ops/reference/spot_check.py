"""Checks a sample of a result whose operands are too large to bring to the host."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..problems.arrays import Ones, Operand
from ..problems.convolution import Convolution, Role, spatial
from ..problems.groups import ProblemList, RaggedProblem
from ..problems.jobs import Job, Work
from ..problems.sparse_maps import SparseConvProblem
from .epilogue import finish
from .sparse import table_in

Reader = Callable[[Operand, np.ndarray], np.ndarray]
"""Reads an operand's elements at byte offsets from its slot's address; or for indices, at the given places."""

_Index = tuple[Any, ...]
_Sample = tuple[Work, _Index, np.ndarray, np.ndarray]
"""A part of the work, the index of a block of its result, and two matrices whose product belongs there."""

_MOST_PER_SIDE, _MOST_ELEMENTS_READ = 24, 1 << 20
_MOST_PHASES = 4
_SMALLEST_FLOAT8 = 2**-9


def _chosen(extent: int, depth: int, seed: int) -> np.ndarray:
    count = int(np.clip(_MOST_ELEMENTS_READ // max(depth, 1), 2, _MOST_PER_SIDE))
    return np.unique([0, extent - 1, *np.random.default_rng(seed).integers(extent, size=count - 2)])


def _values(read: Reader, operand: Operand, index: _Index) -> np.ndarray:
    """Reads an operand at an index, where -1 is padding. The last matrix or group is taken if the index names none."""
    index = np.broadcast_arrays(*(extent - 1 for extent in operand.shape[: -len(index)]), *index)
    if isinstance(operand, Ones):
        return np.ones(index[0].shape)
    if picks := operand.picks:
        lines, axis = read(picks.indices, index[picks.axis]), picks.axis % len(index)
        index = (*index[:axis], np.where(lines < picks.limit, lines, -1), *index[axis + 1 :])
    offsets = sum(np.maximum(at, 0) * stride for at, stride in zip(index, operand.strides, strict=True))
    offsets += sum(index[operand.folded_axis] // period * jump for period, jump in operand.folds)
    values = read(operand, operand.offset + np.asarray(offsets))
    values = values.conj() if operand.is_conjugated else values
    return np.where(
        np.min(index, axis=0) < 0, 0, values.astype(np.complex128 if operand.dtype.is_complex else np.float64)
    )


def _of_product(problem: Work, read: Reader) -> Iterator[_Sample]:
    _, m, n, k = problem.sizes
    rows, columns, depth = _chosen(m, k, 0)[:, None], _chosen(n, k, 1), np.arange(k)
    yield (
        problem,
        (rows, columns),
        _values(read, problem.a, (rows, depth)),
        _values(read, problem.b, (depth[:, None], columns)),
    )


def _im2col(phase: Convolution, read: Reader, image: Operand, pixels: _Index, taps: _Index) -> np.ndarray:
    coordinates = []
    for window, size, output, tap in zip(phase.windows, spatial(image), pixels[1:], taps, strict=False):
        at = output * window.stride + tap * window.dilation - window.padding
        coordinates.append(np.where(at < size, at, -1))
    return _values(read, image, (pixels[0], *coordinates, taps[-1]))


def _of_convolution(convolution: Convolution, read: Reader) -> Iterator[_Sample]:
    for phase in convolution.phases()[:_MOST_PHASES]:
        _, m, n, k = phase.sizes
        rows, columns, depth = _chosen(m, k, 0)[:, None], _chosen(n, k, 1), np.arange(k)
        if phase.role is Role.GRAD_WEIGHT:
            pixels, taps = np.unravel_index(depth, phase.a.shape[1:-1]), np.unravel_index(columns, phase.out.shape[2:])
            index, a = (rows, *taps), _values(read, phase.a, (*pixels, rows))
            b = _im2col(phase, read, phase.b, tuple(at[:, None] for at in pixels), taps)
        else:
            pixels, taps = np.unravel_index(rows, phase.out.shape[1:-1]), np.unravel_index(depth, phase.b.shape[2:])
            index, a = (*pixels, columns), _im2col(phase, read, phase.a, pixels, taps)
            b = _values(read, phase.b, (columns, *(at[:, None] for at in taps)))
        yield phase, index, a, b.conj() if phase.conjugates_b else b


def _of_sparse(job: SparseConvProblem, read: Reader, links: np.ndarray) -> Iterator[_Sample]:
    table, (_, m, n, k) = table_in(links, job.layout, job.row_counts[0]), job.sizes
    columns, taps = _chosen(n, k, 1), spatial(job.weights)
    if job.role is Role.GRAD_WEIGHT:
        rows, targets = _chosen(m, k, 0)[:, None], np.flatnonzero(table[-1] >= 0)
        a, b = _values(read, job.a, (targets, rows)), _values(read, job.b, (table[-1, targets, None], columns))
        yield job, (rows, *(count - 1 for count in taps), columns), a, b
        return
    rows, (*at, channels) = _chosen(job.out.lines, k, 0), np.unravel_index(np.arange(k), job.b.shape[2:])
    a = _values(read, job.a, (table[:, rows].T[:, np.ravel_multi_index(at, taps)], channels))
    yield job, (rows[:, None], columns), a, _values(read, job.b, (columns, *(x[:, None] for x in (*at, channels))))


def _summation_error(work: Work) -> float:
    """The error allowed for accumulation, as a share of the sum of magnitudes."""
    operand_type = work.operand_types[0]
    is_coarse = operand_type.is_float8 or (work.precision == "tf32" and operand_type.real.name == "float32")
    return 2**-9 if is_coarse else 2**-17


def _is_near(sample: _Sample, read: Reader, scalars: Sequence[complex]) -> bool:
    part, index, a, b = sample
    terms = {name: _values(read, term, index) for name, term in part.epilogue.terms.items()}
    with np.errstate(all="ignore"):
        expected = finish(a @ b, terms, scalars, part.epilogue)
    scale = math.prod((np.abs(term) for name, term in terms.items() if "scale" in name), start=abs(scalars[0]))
    if picks := part.out.picks:  # a row that goes nowhere reads as zeros
        expected = np.where(read(picks.indices, index[0]) < picks.limit, expected, 0)
    if part.out.dtype.is_integer:  # which may wrap
        return np.array_equal(_values(read, part.out, index), expected.astype(np.int64).astype(part.out.dtype.numpy))
    rounding = 2.0 ** (1 - part.out.dtype.digits) * np.abs(expected)
    summation = _summation_error(part) * (scale * (np.abs(a) @ np.abs(b)) + 1)
    summation += _SMALLEST_FLOAT8 * part.out.dtype.is_float8
    return bool(np.all(np.abs(_values(read, part.out, index) - expected) <= rounding + summation))


def _samples(job: Job, read: Reader, indices: dict[int, np.ndarray]) -> Iterator[_Sample]:
    if isinstance(job, Convolution):
        return _of_convolution(job, read)
    if isinstance(job, SparseConvProblem):
        return _of_sparse(job, read, indices[job.links.slot])
    parts: Iterable[Any] = job.members if isinstance(job, ProblemList) else [job]
    if isinstance(job, RaggedProblem):
        parts = job.groups(indices[job.ends.slot].tolist())
    multiplied = [part for part in parts if 0 not in part.sizes]
    return (sample for part in dict.fromkeys(multiplied[:1] + multiplied[-1:]) for sample in _of_product(part, read))


def agrees(job: Job, read: Reader, scalars: Sequence[complex], indices: dict[int, np.ndarray]) -> bool:
    """Compares the corners, and random rows and columns, of the last matrix or of some groups with float64.

    `indices` has the values of the arrays of indices, by slot. Those of an output do not repeat.
    """

    def read_any(operand: Operand, at: np.ndarray) -> np.ndarray:
        return indices[operand.slot][at] if operand.slot in indices else read(operand, at)

    return all(_is_near(sample, read_any, scalars) for sample in _samples(job, read_any, indices))
