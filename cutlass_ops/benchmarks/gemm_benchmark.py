"""Times this library and cuBLAS side by side, through torch. docs/performance.md gives the method."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import CudaError, explain, gemm
from ..problems import dtypes
from ..tuning.hints import Hint
from .peers import LIBRARIES, GemmComparison
from .results import Result
from .shape import Shape, dtype_and_precision

_ROUNDS, _FEWEST_CALLS, _MOST_SETS = 7, 8, 32
_CHECKED_ROWS = 128
_NAN_BYTE = 0xFF

Candidate = Callable[[int], object]


@functools.cache
def _side_stream() -> Any:
    return torch.cuda.Stream()


def gpu_microseconds(candidates: dict[str, Candidate], sets: int) -> dict[str, float]:
    """Median time per call of each `candidate(i)`, for i in range(sets), replayed as graphs in turn."""
    graphs, calls = {}, max(sets, _FEWEST_CALLS)
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream()):
        for name, candidate in candidates.items():
            candidate(0)
            graphs[name] = torch.cuda.CUDAGraph()
            graphs[name].capture_begin(capture_error_mode="thread_local")  # other threads may be using CUDA
            for call in range(calls):
                candidate(call % sets)
            graphs[name].capture_end()

        names = list(candidates)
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


def set_count(set_bytes: int) -> int:
    """Enough sets of inputs to overflow L2, unless they are small."""
    return max(2, min(_MOST_SETS, 3 * torch.cuda.get_device_properties().L2_cache_size // set_bytes + 1))


@contextlib.contextmanager
def failures_explained(shape: object, dtype: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise ValueError(f"{shape} does not fit in the GPU's memory") from None
    except CudaError:
        raise
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{shape} cannot be compared in {dtype}: {error}") from None


def operands(shape: Shape, comparison: GemmComparison) -> tuple[list[Any], list[Any], Any]:
    """Sets of factors, and one result."""
    batch = (shape.batch,) if shape.batch > 1 else ()
    sets = set_count(shape.batch * (shape.m + shape.n) * shape.k * comparison.dtype.size)

    def factor(rows: int, columns: int, layout: str) -> Any:
        if layout == "row":
            return comparison.random(*batch, rows, columns)
        return comparison.random(*batch, columns, rows).mT

    a = [factor(shape.m, shape.k, shape.a_layout) for _ in range(sets)]
    b = [factor(shape.k, shape.n, shape.b_layout) for _ in range(sets)]
    return a, b, torch.empty(*batch, shape.m, shape.n, dtype=comparison.result_dtype, device="cuda")


def _is_right(a: Any, b: Any, result: Any, comparison: GemmComparison) -> bool:
    """A sample of rows against float64, and every element against cuBLAS."""
    rows = torch.linspace(0, a.shape[-2] - 1, min(_CHECKED_ROWS, a.shape[-2]), dtype=torch.float64).long().cuda()
    wide = torch.complex128 if comparison.dtype.is_complex else torch.float64
    exact = a.to(wide)[..., rows, :] @ b.to(wide)
    allowed = comparison.allowed_error(exact, a.shape[-1])
    near_exact = ((result[..., rows, :] - exact).abs() <= allowed).all()
    apart = 4 * torch.as_tensor(allowed).max()
    if comparison.dtype.size == 2:  # cuBLAS may round partial sums to 16 bits
        apart = 16 * torch.finfo(result.dtype).eps * a.shape[-1] ** 0.5
    return bool(near_exact and (result - comparison.peer(a, b)).abs().max() <= apart)


def benchmark(shape: Shape, dtype: str, hint: Hint | None) -> Result:
    comparison = GemmComparison(dtype)
    with failures_explained(shape, dtype):
        a, b, out = operands(shape, comparison)
        keywords = {"out": out, "hint": hint, **comparison.keywords}
        out.view(torch.uint8).fill_(_NAN_BYTE)
        gemm(a[0], b[0], **keywords)
        is_right = _is_right(a[0], b[0], out, comparison)

    def peer(library: str, i: int) -> None:
        comparison.peer(a[i], b[i], out, library)

    candidates: dict[str, Candidate] = {"ours": lambda i: gemm(a[i], b[i], **keywords)}
    candidates.update({library: functools.partial(peer, library) for library in LIBRARIES})
    times = gpu_microseconds(candidates, len(a))
    plan = explain(gemm, a[0], b[0], **keywords)
    return Result(
        shape,
        aligned=shape.is_aligned(comparison.dtype.size),
        microseconds=times["ours"],
        peer_microseconds=min(times[library] for library in LIBRARIES),
        is_right=is_right,
        tile=str(plan.tile),
        split_k=plan.split_k,
        chosen_by=str(plan.chosen_by),
    )


def host_microseconds(dtype: str) -> dict[str, float]:
    """Host time of a warm call that allocates its result, on arrays whose addresses change every time."""
    name = dtype_and_precision(dtype)[0]
    own = getattr(torch, name if dtypes.BY_NAME[name].size > 1 else "bfloat16")  # `@` takes no 8-bit type
    pairs = [torch.randn(2, 256, 256, dtype=own, device="cuda").unbind() for _ in range(200)]
    return median_host_microseconds({"ours": lambda a, b: gemm(a, b), "torch": lambda a, b: a @ b}, pairs)


def median_host_microseconds(
    candidates: dict[str, Callable[[Any, Any], Any]], pairs: Sequence[Any]
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(21):
        for name, candidate in candidates.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for a, b in pairs:
                candidate(a, b)
            times[name].append((time.perf_counter() - start) * 1e6 / len(pairs))
    return {name: statistics.median(samples) for name, samples in times.items()}
