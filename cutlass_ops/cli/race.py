"""Times this library and cuBLAS side by side, through torch. docs/performance.md gives the method."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import explain, gemm
from ..tuning.hints import Hint
from .results import Result
from .shape import Shape

_ROUNDS, _FEWEST_CALLS, _MOST_SETS = 7, 8, 32
_PEERS = ("cublas", "cublaslt")
_CHECKED_ROWS = 128

Rival = Callable[[int], object]


@contextlib.contextmanager
def _blas_library(name: str) -> Iterator[None]:
    before = torch.backends.cuda.preferred_blas_library()
    torch.backends.cuda.preferred_blas_library(name)
    try:
        yield
    finally:
        torch.backends.cuda.preferred_blas_library(before)


@functools.cache
def _side_stream() -> Any:
    return torch.cuda.Stream()


def gpu_microseconds(rivals: dict[str, Rival], sets: int) -> dict[str, float]:
    """Median time per call of each `rival(i)`, for i in range(sets), replayed as graphs in turn."""
    graphs, calls = {}, max(sets, _FEWEST_CALLS)
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream()):
        for name, rival in rivals.items():
            rival(0)
            graphs[name] = torch.cuda.CUDAGraph()
            graphs[name].capture_begin()
            for call in range(calls):
                rival(call % sets)
            graphs[name].capture_end()

        names = list(rivals)
        times: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(_ROUNDS):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:  # a cool GPU favours the first
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                graphs[name].replay()
                start.record()
                graphs[name].replay()
                end.record()
                end.synchronize()
                times[name].append(start.elapsed_time(end) * 1e3 / calls)
    return {name: statistics.median(samples) for name, samples in times.items()}


def operands(shape: Shape, dtype: str) -> tuple[list[Any], list[Any], Any]:
    """Sets of factors, enough to overflow L2 unless they are small, and one result."""
    options = {"dtype": getattr(torch, dtype), "device": "cuda"}
    batch = (shape.batch,) if shape.batch > 1 else ()
    set_bytes = shape.batch * (shape.m + shape.n) * shape.k * options["dtype"].itemsize
    l2_bytes = torch.cuda.get_device_properties().L2_cache_size
    sets = max(2, min(_MOST_SETS, 3 * l2_bytes // set_bytes + 1))

    def factor(rows: int, columns: int, layout: str) -> Any:
        if layout == "row":
            return torch.randn(*batch, rows, columns, **options)
        return torch.randn(*batch, columns, rows, **options).mT

    a = [factor(shape.m, shape.k, shape.a_layout) for _ in range(sets)]
    b = [factor(shape.k, shape.n, shape.b_layout) for _ in range(sets)]
    return a, b, torch.empty(*batch, shape.m, shape.n, **options)


def _is_right(a: Any, b: Any, result: Any) -> bool:
    """A sample of rows against float64, and every element against cuBLAS."""
    rows = torch.linspace(0, a.shape[-2] - 1, min(_CHECKED_ROWS, a.shape[-2]), dtype=torch.float64).long().cuda()
    eps, typical = torch.finfo(result.dtype).eps, a.shape[-1] ** 0.5
    exact = a[..., rows, :].double() @ b.double()
    near_exact = ((result[..., rows, :] - exact).abs() <= eps * (exact.abs() + typical / 4)).all()
    return bool(near_exact and (result - a @ b).abs_().max() <= 16 * eps * typical)


def race(shape: Shape, dtype: str, hint: Hint | None) -> Result:
    try:
        a, b, out = operands(shape, dtype)
        gemm(a[0], b[0], out=out.fill_(float("nan")), hint=hint)
        is_right = _is_right(a[0], b[0], out)
    except torch.OutOfMemoryError:
        raise ValueError(f"{shape} does not fit in the GPU's memory") from None

    def peer(library: str, i: int) -> None:
        with _blas_library(library):
            torch.matmul(a[i], b[i], out=out)

    rivals: dict[str, Rival] = {"ours": lambda i: gemm(a[i], b[i], out=out, hint=hint)}
    rivals.update({library: functools.partial(peer, library) for library in _PEERS})
    times = gpu_microseconds(rivals, len(a))
    plan = explain(gemm, a[0], b[0], out=out, hint=hint)
    return Result(
        shape,
        aligned=shape.is_aligned(out.element_size()),
        microseconds=times["ours"],
        cublas_microseconds=min(times[library] for library in _PEERS),
        is_right=is_right,
        tile=str(plan.tile),
        split_k=plan.split_k,
        chosen_by=str(plan.chosen_by),
    )


def host_microseconds(dtype: str) -> dict[str, float]:
    """Host time of a warm call that allocates its result, on arrays whose addresses change every time."""
    pairs = [torch.randn(2, 256, 256, dtype=getattr(torch, dtype), device="cuda").unbind() for _ in range(200)]
    rivals = {"ours": lambda a, b: gemm(a, b), "torch": lambda a, b: a @ b}
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(21):
        for name, rival in rivals.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for a, b in pairs:
                rival(a, b)
            times[name].append((time.perf_counter() - start) * 1e6 / len(pairs))
    return {name: statistics.median(samples) for name, samples in times.items()}
