"""The `indexed` suite: gathered products, grouped products and block updates, beside torch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .. import block_update, gather_gemm, grouped_gemm
from ..runtime.device import current_device
from .arrays import is_close, random
from .measurements import OURS, Measurement
from .timing import Candidate, gpu_microseconds, set_count, wall_microseconds
from .workload import WorkloadInputs

STORED_ROWS, GATHERED_ROWS, CHANNELS = 400_000, 150_000, 128
GROUPS = 64
RAGGED_SIZES = ((128, 256, 256), (256, 512, 512), (64, 2048, 1024), (512, 1408, 2048), (1024, 4096, 1024))
"""The sizes of the grouped products: the mean number of rows in a group, n and k."""
BLOCKS, BLOCK_SIDE, MATRICES, MATRIX_SIDE = 4096, 64, 16, 2048
CALLS = 20


def _row(title: str, ours: float, peer: float, is_right: bool) -> Measurement:
    return Measurement(title, "us", {OURS: ours, "torch": peer}, is_right)


def _gather_rows(title: str, ours: Callable[..., Any], peer: Candidate, exact: Any, sets: int) -> Iterator[Measurement]:
    is_right, unchecked = is_close(ours(0), exact), functools.partial(ours, check_indices=False)
    yield Measurement(f"{title}: GPU time", "us", gpu_microseconds({OURS: unchecked, "torch": peer}, sets), is_right)
    times = wall_microseconds({"unchecked": unchecked, "checked": ours, "torch": peer}, sets, CALLS)
    for name in ("unchecked", "checked"):
        yield _row(f"{title}: whole call, {name}", times[name], times["torch"], is_right)


def _gathers() -> Iterator[Measurement]:
    sets = set_count(2 * GATHERED_ROWS * CHANNELS)
    a, totals = (random(sets, STORED_ROWS, CHANNELS).unbind() for _ in range(2))
    b = random(CHANNELS, CHANNELS)
    rows, out_rows = (torch.randperm(STORED_ROWS, device="cuda")[:GATHERED_ROWS] for _ in range(2))

    def gather(i: int, **more: Any) -> Any:
        return gather_gemm(a[i], b, a_rows=rows, **more)

    def scatter_add(i: int, **more: Any) -> Any:
        return gather(i, out_rows=out_rows, out=totals[i], accumulate=True, **more)

    def weight_gradient(i: int, **more: Any) -> Any:
        return gather_gemm(a[i], a[i - 1], a_rows=rows, b_rows=out_rows, trans_a=True, **more)

    exact = a[0][rows].double() @ b.double()
    yield from _gather_rows("gather", gather, lambda i: a[i][rows] @ b, exact, sets)
    exact = totals[0].double().index_add_(0, out_rows, exact)
    yield from _gather_rows(
        "scatter-add", scatter_add, lambda i: totals[i].index_add_(0, out_rows, a[i][rows] @ b), exact, sets
    )
    exact = a[0][rows].double().T @ a[-1][out_rows].double()
    yield from _gather_rows(
        "weight gradient", weight_gradient, lambda i: a[i][rows].T @ a[i - 1][out_rows], exact, sets
    )


def _group_rows(mean: int) -> list[int]:
    return np.random.default_rng(0).integers(0, 2 * mean, GROUPS).tolist()


def _ragged_groups(mean_rows: int, n: int, k: int) -> Iterator[Measurement]:
    rows, title = _group_rows(mean_rows), f"{GROUPS} groups of about {mean_rows} x {n} x {k}"
    sets, offsets = set_count(2 * k * (sum(rows) + GROUPS * n)), torch.tensor(rows).cumsum(0).int().cuda()
    a = random(sets, sum(rows), k, dtype=torch.bfloat16).unbind()
    b = random(sets, GROUPS, n, k, dtype=torch.bfloat16).mT.unbind()
    lists = [(x.split(rows), y.unbind()) for x, y in zip(a, b, strict=True)]
    forms: dict[str, Callable[[int], Any]] = {
        "offsets": lambda i: grouped_gemm(a[i], b[i], offsets=offsets),
        "lists": lambda i: grouped_gemm(*lists[i]),
    }
    exact = torch.cat([x.double() @ y.double() for x, y in zip(*lists[0], strict=True)])
    checks = is_close(forms["offsets"](0), exact), is_close(torch.cat(forms["lists"](0)), exact)
    gpu = gpu_microseconds({**forms, "torch": lambda i: torch._grouped_mm(a[i], b[i], offsets)}, sets)
    wall = wall_microseconds({**forms, "torch": lambda i: list(map(torch.mm, *lists[i]))}, sets, CALLS)
    for form, is_right in zip(forms, checks, strict=True):
        yield _row(f"{title}, {form}: GPU time, beside grouped_mm", gpu[form], gpu["torch"], is_right)
        yield _row(f"{title}, {form}: whole call, beside a loop", wall[form], wall["torch"], is_right)


def _mixed_groups() -> Iterator[Measurement]:
    """Times lists of products that differ in all three sizes."""
    sides = (8 * np.random.default_rng(0).integers(4, 64, (GROUPS, 2))).tolist()
    a = [random(m, k) for m, (_, k) in zip(_group_rows(256), sides, strict=True)]
    b = [random(k, n) for n, k in sides]
    is_right = all(is_close(z, x.double() @ y.double()) for x, y, z in zip(a, b, grouped_gemm(a, b), strict=True))
    orders = (a, b), (a[::-1], b[::-1])
    candidates: dict[str, Candidate] = {
        OURS: lambda i: grouped_gemm(*orders[i]),
        "torch": lambda i: list(map(torch.mm, *orders[i])),
    }
    for sets, previous in enumerate(("the same sizes", "other sizes"), 1):
        title = f"{GROUPS} groups, m, n and k up to 512: whole call, after {previous}"
        yield Measurement(title, "us", wall_microseconds(candidates, sets, CALLS), is_right)


def _block_updates(dtype: str, step: int) -> Iterator[Measurement]:
    """Times updates of blocks that start on multiples of `step`. With a step of their own size, none overlap."""
    across, sets = (MATRIX_SIDE - BLOCK_SIDE) // step + 1, 4
    places = np.random.default_rng(0).choice(MATRICES * across**2, BLOCKS, replace=False)
    starts = np.array(np.unravel_index(places, (MATRICES, across, across))) * [[1], [step], [step]]
    corners, indices = starts.T.tolist(), [torch.tensor(axis).cuda() for axis in starts]
    weights = [random(MATRICES, MATRIX_SIDE, MATRIX_SIDE, dtype=getattr(torch, dtype)).unbind() for _ in range(sets)]
    added = random(sets, BLOCKS, BLOCK_SIDE, BLOCK_SIDE, dtype=getattr(torch, dtype)).unbind()

    def ours(i: int, **more: Any) -> None:
        block_update(weights[i], added[i], *indices, **more)

    def loop(targets: Any, i: int) -> None:
        for (matrix, row, column), block in zip(corners, added[i], strict=True):
            targets[matrix][row : row + BLOCK_SIDE, column : column + BLOCK_SIDE].add_(block)

    exact = torch.stack(weights[0]).double()
    loop(exact, 0)
    ours(0)
    is_right, title = is_close(torch.stack(weights[0]), exact), f"{BLOCKS} blocks, {dtype}, on multiples of {step}"
    gpu = gpu_microseconds({OURS: functools.partial(ours, check_indices=False)}, sets)
    moved_bytes = 3 * added[0].nbytes  # it reads a block and its target, and writes the target
    share = moved_bytes / (gpu[OURS] * 1e-6) / current_device().gpu.bytes_per_second
    yield Measurement(f"{title}: GPU time", "us", gpu, is_right, note=f"{share:.0%} of the memory's bandwidth")
    times = wall_microseconds({OURS: ours}, sets, CALLS)
    times |= wall_microseconds({"torch": lambda i: loop(weights[i], i)}, sets, calls=1)  # thousands of launches each
    yield Measurement(f"{title}: whole call, checked", "us", times, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    yield from _gathers()
    for sizes in RAGGED_SIZES:
        yield from _ragged_groups(*sizes)
    yield from _mixed_groups()
    for dtype in ("float32", "float16"):
        for step in (BLOCK_SIDE, 1):
            yield from _block_updates(dtype, step)
