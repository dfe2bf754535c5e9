"""The `reductions` suite: products with a function and a reduction, beside torch's ways to the same result."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import TopK, explain, gemm
from .arrays import is_close, random
from .measurements import OURS, Measurement
from .timing import Candidate, peak_mebibytes, wall_microseconds
from .workload import WorkloadInputs

LARGEST_SIDE = 10**6
_CHECKED_ROWS, _NEIGHBOURS = 64, 10


class Job(NamedTuple):
    """Its inputs are points x and y in rows, and their squared norms as a column and a row."""

    title: str
    sizes: tuple[int, int, int]
    is_gaussian: bool
    reduce: Any
    in_torch: Callable[[Any], Any]
    """The reduction."""


JOBS = (
    Job("nearest centre", (300_000, 1024, 64), False, "argmin", lambda own: own.argmin(1)),
    Job(
        "ten neighbours",
        (5000, 300_000, 96),
        False,
        TopK(_NEIGHBOURS, False),
        lambda own: own.topk(_NEIGHBOURS, 1, False),
    ),
    Job("Gaussian kernel matrix", (20_000, 20_000, 64), True, None, lambda own: own),
    Job("its row sums", (20_000, 20_000, 64), True, "sum", lambda own: own.sum(1)),
)


def _distance(acc: Any, of_x: Any, of_y: Any) -> Any:
    return of_y - 2 * acc


def _gaussian(acc: Any, of_x: Any, of_y: Any) -> Any:
    return np.exp(2 * acc - of_x - of_y)


def _in_torch(job: Job, x: Any, y: Any, of_x: Any, of_y: Any) -> Any:
    if job.is_gaussian:
        return job.in_torch(torch.addmm(of_y, x, y.T, beta=-1, alpha=2).sub_(of_x).exp_())
    return job.in_torch(torch.addmm(of_y, x, y.T, alpha=-2))


def _inputs(sizes: tuple[int, int, int], dtype: Any) -> tuple[Any, ...]:
    x, y = (random(count, sizes[2], dtype=dtype) / sizes[2] ** 0.5 for count in sizes[:2])
    return x, y, x.square().sum(1, keepdim=True), y.square().sum(1)


def _is_right(job: Job, found: Any, x: Any, y: Any, of_x: Any, of_y: Any) -> bool:
    """Of the last rows. An index is right if its value is the least, to float32's rounding."""
    rows = slice(-_CHECKED_ROWS, None)
    whole = _in_torch(job._replace(in_torch=lambda own: own), *(own.double() for own in (x[rows], y, of_x[rows], of_y)))
    if job.is_gaussian:
        return is_close(found[rows], job.in_torch(whole))
    indices = found[1][rows] if isinstance(found, tuple) else found[rows, None]
    return is_close(whole.gather(1, indices).float(), whole.topk(indices.shape[1], 1, False).values)


def _once(candidate: Candidate) -> float:
    """The microseconds of a call that is too long to repeat."""
    torch.cuda.synchronize()
    started = time.perf_counter()
    candidate(0)
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - started)


def _measured(job: Job, dtype: Any, has_peers: bool = True) -> Measurement:
    x, y, *norms = inputs = _inputs(job.sizes, dtype)
    keywords = {"epilogue": _gaussian if job.is_gaussian else _distance, "epilogue_args": norms, "reduce": job.reduce}
    candidates: dict[str, Candidate] = {OURS: lambda _: gemm(x, y.T, **keywords)}
    if has_peers:
        torch.compiler.reset()
        eager = functools.partial(_in_torch, job)
        compiled = torch.compile(eager, dynamic=False)
        candidates |= {"torch": lambda _: eager(*inputs), "torch.compile": lambda _: compiled(*inputs)}
    is_right = _is_right(job, candidates[OURS](0), *inputs)
    note = f"{explain(gemm, x, y.T, **keywords).tile}, {peak_mebibytes(candidates[OURS]):.0f} MiB"
    title = f"{job.title}, {' x '.join(map(str, job.sizes))}, {str(dtype).removeprefix('torch.')}"
    times = wall_microseconds(candidates, calls=10) if has_peers else {OURS: _once(candidates[OURS])}
    return Measurement(title, "us", times, is_right, "jobs" * has_peers, note)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for dtype in torch.float32, torch.float16:
        yield from (_measured(job, dtype) for job in JOBS)
        yield _measured(JOBS[0]._replace(sizes=(LARGEST_SIDE, LARGEST_SIDE, 32)), dtype, has_peers=False)
