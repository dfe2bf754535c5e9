"""Times this library and cuBLAS side by side, through torch. docs/performance.md gives the method."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import CudaError, explain, gemm
from ..problems import dtypes
from ..tuning.hints import Hint
from .peers import LIBRARIES, GemmComparison
from .results import ShapeResult
from .shape import Shape, dtype_and_precision
from .timing import Candidate, gpu_microseconds, host_microseconds, set_count

_CHECKED_ROWS, _BURST = 128, 100
_NAN_BYTE = 0xFF


@contextlib.contextmanager
def failures_explained(shape: object, dtype: str) -> Iterator[None]:
    """Turns a lack of memory, or a peer's refusal, into a ValueError that names the shape."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise ValueError(f"{shape} does not fit in the GPU's memory") from None
    except CudaError:
        raise
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{shape} cannot be compared in {dtype}: {error}") from None


def operands(shape: Shape, comparison: GemmComparison) -> tuple[list[Any], list[Any], Any]:
    """Random sets of the operands A and B, and one array for the result."""
    batch = (shape.batch,) if shape.batch > 1 else ()
    sets = set_count(shape.batch * (shape.m + shape.n) * shape.k * comparison.dtype.size)

    def operand(rows: int, columns: int, layout: str) -> Any:
        if layout == "row":
            return comparison.random(*batch, rows, columns)
        return comparison.random(*batch, columns, rows).mT

    a = [operand(shape.m, shape.k, shape.a_layout) for _ in range(sets)]
    b = [operand(shape.k, shape.n, shape.b_layout) for _ in range(sets)]
    return a, b, torch.empty(*batch, shape.m, shape.n, dtype=comparison.result_dtype, device="cuda")


def _is_right(a: Any, b: Any, result: Any, comparison: GemmComparison) -> bool:
    """Checks a sample of rows against float64, and every element against cuBLAS."""
    rows = torch.linspace(0, a.shape[-2] - 1, min(_CHECKED_ROWS, a.shape[-2]), dtype=torch.float64).long().cuda()
    wide = torch.complex128 if comparison.dtype.is_complex else torch.float64
    exact = a.to(wide)[..., rows, :] @ b.to(wide)
    allowed = comparison.allowed_error(exact, a.shape[-1])
    near_exact = ((result[..., rows, :] - exact).abs() <= allowed).all()
    allowed_difference = 4 * torch.as_tensor(allowed).max()
    if result.dtype.itemsize == 2:  # cuBLAS may round partial sums to 16 bits
        allowed_difference = 16 * torch.finfo(result.dtype).eps * a.shape[-1] ** 0.5
    return bool(near_exact and (result - comparison.peer(a, b)).abs().max() <= allowed_difference)


def beside_cublas(ours: Candidate, peer: Callable[[str, int], object], sets: int) -> tuple[float, float]:
    """The GPU microseconds of `ours`, and of `peer(library, set)` with the faster of cuBLAS and cuBLASLt."""
    peers = {library: functools.partial(peer, library) for library in LIBRARIES}
    times = gpu_microseconds({"ours": ours, **peers}, sets)
    return times.pop("ours"), min(times.values())


def benchmark(shape: Shape, dtype: str, hint: Hint | None) -> ShapeResult:
    comparison = GemmComparison(dtype)
    with failures_explained(shape, dtype):
        a, b, out = operands(shape, comparison)
        keywords = {"out": out, "hint": hint, **comparison.keywords}
        out.view(torch.uint8).fill_(_NAN_BYTE)
        gemm(a[0], b[0], **keywords)
        is_right = _is_right(a[0], b[0], out, comparison)

    ours, peer = beside_cublas(
        lambda i: gemm(a[i], b[i], **keywords), lambda library, i: comparison.peer(a[i], b[i], out, library), len(a)
    )
    plan = explain(gemm, a[0], b[0], **keywords)
    return ShapeResult(
        shape,
        aligned=shape.is_aligned(comparison.dtype.size),
        microseconds=ours,
        peer_microseconds=peer,
        is_right=is_right,
        tile=str(plan.tile),
        split_k=plan.split_k,
        chosen_by=str(plan.chosen_by),
    )


def warm_call_microseconds(dtype: str) -> dict[str, float]:
    """Host time of a warm call that allocates its result, on arrays whose addresses change every time."""
    name = dtype_and_precision(dtype)[0]
    own = getattr(torch, name if dtypes.BY_NAME[name].size > 1 else "bfloat16")  # `@` takes no 8-bit type
    a, b = ([torch.randn(256, 256, dtype=own, device="cuda") for _ in range(_BURST)] for _ in range(2))
    candidates: dict[str, Candidate] = {"ours": lambda i: gemm(a[i], b[i]), "torch": lambda i: a[i] @ b[i]}
    return host_microseconds(candidates, len(a))
