"""Prints the speed of the gathered, grouped and block-update ops beside torch, for the manual. Needs a GPU."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import cutlass_ops as co
from cutlass_ops.benchmarks.gemm_benchmark import Candidate, gpu_microseconds, set_count
from cutlass_ops.runtime.device import current_device

STORED_ROWS, PICKED_ROWS, CHANNELS = 400_000, 150_000, 128
GROUPS = 64
RAGGED_SIZES = ((128, 256, 256), (256, 512, 512), (64, 2048, 1024), (512, 1408, 2048), (1024, 4096, 1024))
"""The mean number of rows in a group, n and k."""
BLOCKS, BLOCK_SIDE, MATRICES, MATRIX_SIDE = 4096, 64, 16, 2048
_ROUNDS, _CALLS = 7, 20


def random(*shape: int, dtype: Any = torch.float16) -> Any:
    return torch.randn(*shape, dtype=dtype, device="cuda")


def wall_microseconds(candidate: Candidate, sets: int, calls: int = _CALLS) -> float:
    """Of whole calls, one after another, until the GPU has finished."""
    samples = []
    for _ in range(_ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for call in range(calls):
            candidate(call % sets)
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(samples)


def report(title: str, ours: float, peer: float) -> None:
    print(f"{title:72} {ours:8.1f} us, torch {peer:8.1f} us, {peer / ours:6.2f}x", flush=True)


def assert_close(result: Any, expected: Any) -> None:
    allowed = 4 * torch.finfo(result.dtype).eps * expected.abs().max()
    assert (result.double() - expected.double()).abs().max() <= allowed, "the result is wrong"


def benchmark_gather(title: str, ours: Callable[..., Any], peer: Candidate, sets: int) -> None:
    unchecked = functools.partial(ours, check_indices=False)
    report(f"{title}: GPU time", *gpu_microseconds({"ours": unchecked, "peer": peer}, sets).values())
    peer_whole = wall_microseconds(peer, sets)
    report(f"{title}: whole call, unchecked", wall_microseconds(unchecked, sets), peer_whole)
    report(f"{title}: whole call, checked", wall_microseconds(ours, sets), peer_whole)


def gathers() -> None:
    sets = set_count(2 * PICKED_ROWS * CHANNELS)
    a, totals = random(2, sets, STORED_ROWS, CHANNELS).unbind()
    a, totals, b = a.unbind(), totals.unbind(), random(CHANNELS, CHANNELS)
    rows, out_rows = (torch.randperm(STORED_ROWS, device="cuda")[:PICKED_ROWS] for _ in range(2))

    def gather(i: int, **more: Any) -> Any:
        return co.gather_gemm(a[i], b, a_rows=rows, **more)

    def scatter_add(i: int, **more: Any) -> Any:
        return gather(i, out_rows=out_rows, out=totals[i], accumulate=True, **more)

    def weight_gradient(i: int, **more: Any) -> Any:
        return co.gather_gemm(a[i], a[i - 1], a_rows=rows, b_rows=out_rows, trans_a=True, **more)

    exact = a[0][rows].double() @ b.double()
    assert_close(gather(0), exact)
    assert_close(weight_gradient(0), a[0][rows].double().T @ a[-1][out_rows].double())
    exact = totals[0].double().index_add_(0, out_rows, exact)
    assert_close(scatter_add(0), exact)
    benchmark_gather("gather", gather, lambda i: a[i][rows] @ b, sets)
    benchmark_gather("scatter-add", scatter_add, lambda i: totals[i].index_add_(0, out_rows, a[i][rows] @ b), sets)
    benchmark_gather("weight gradient", weight_gradient, lambda i: a[i][rows].T @ a[i - 1][out_rows], sets)


def group_rows(mean: int) -> list[int]:
    return np.random.default_rng(0).integers(0, 2 * mean, GROUPS).tolist()


def ragged(mean_rows: int, n: int, k: int) -> None:
    rows, title = group_rows(mean_rows), f"{GROUPS} groups of about {mean_rows} x {n} x {k}"
    sets, offsets = set_count(2 * k * (sum(rows) + GROUPS * n)), torch.tensor(rows).cumsum(0).int().cuda()
    a = random(sets, sum(rows), k, dtype=torch.bfloat16).unbind()
    b = random(sets, GROUPS, n, k, dtype=torch.bfloat16).mT.unbind()
    lists = [(x.split(rows), y.unbind()) for x, y in zip(a, b, strict=True)]
    candidates: dict[str, Candidate] = {
        "offsets": lambda i: co.grouped_gemm(a[i], b[i], offsets=offsets),
        "lists": lambda i: co.grouped_gemm(*lists[i]),
        "grouped_mm": lambda i: torch._grouped_mm(a[i], b[i], offsets),
    }
    exact = torch.cat([x.double() @ y.double() for x, y in zip(*lists[0], strict=True)])
    assert_close(candidates["offsets"](0), exact)
    assert_close(torch.cat(co.grouped_gemm(*lists[0])), exact)
    times = gpu_microseconds(candidates, sets)
    loop = wall_microseconds(lambda i: list(map(torch.mm, *lists[i])), sets)
    for form in ("offsets", "lists"):
        report(f"{title}, {form}: GPU time, beside grouped_mm", times[form], times["grouped_mm"])
        report(f"{title}, {form}: whole call, beside a loop", wall_microseconds(candidates[form], sets), loop)


def listed() -> None:
    sides = (8 * np.random.default_rng(0).integers(4, 64, (GROUPS, 2))).tolist()
    a = [random(m, k) for m, (_, k) in zip(group_rows(256), sides, strict=True)]
    b = [random(k, n) for n, k in sides]
    for result, x, y in zip(co.grouped_gemm(a, b), a, b, strict=True):
        if len(x):
            assert_close(result, x.double() @ y.double())
    turns = (a, b), (a[::-1], b[::-1])
    candidates = lambda i: co.grouped_gemm(*turns[i]), lambda i: list(map(torch.mm, *turns[i]))
    for sets, order in enumerate(("the same sizes", "other sizes"), 1):
        title = f"{GROUPS} groups, m, n and k up to 512: whole call, after {order}"
        report(title, *(wall_microseconds(candidate, sets) for candidate in candidates))


def blocks(dtype: Any, step: int) -> None:
    """The blocks start on multiples of `step`, and with a step of their size never meet."""
    across, sets = (MATRIX_SIDE - BLOCK_SIDE) // step + 1, 4
    places = np.random.default_rng(0).choice(MATRICES * across**2, BLOCKS, replace=False)
    which, rows, columns = np.array(np.unravel_index(places, (MATRICES, across, across))) * [[1], [step], [step]]
    corners, indices = (
        np.stack([which, rows, columns], 1).tolist(),
        [torch.tensor(x).cuda() for x in (which, rows, columns)],
    )
    weights = [stack.unbind() for stack in random(sets, MATRICES, MATRIX_SIDE, MATRIX_SIDE, dtype=dtype)]
    added = random(sets, BLOCKS, BLOCK_SIDE, BLOCK_SIDE, dtype=dtype).unbind()

    def ours(i: int, **more: Any) -> None:
        co.block_update(weights[i], added[i], *indices, **more)

    def loop(targets: Any, i: int) -> None:
        for (matrix, row, column), block in zip(corners, added[i], strict=True):
            targets[matrix][row : row + BLOCK_SIDE, column : column + BLOCK_SIDE].add_(block)

    exact = torch.stack(weights[0]).double()
    loop(exact, 0), ours(0)
    assert_close(torch.stack(weights[0]), exact)
    title = f"{BLOCKS} blocks, {dtype}, on multiples of {step}"
    kernel = gpu_microseconds({"ours": functools.partial(ours, check_indices=False)}, sets)["ours"]
    share = 3 * added[0].nbytes / (kernel * 1e-6) / current_device().gpu.bytes_per_second
    print(f"{title}: GPU time {kernel:.1f} us, {share:.0%} of the memory's bandwidth")
    peer = wall_microseconds(lambda i: loop(weights[i], i), sets, calls=1)
    report(f"{title}: whole call, checked", wall_microseconds(ours, sets), peer)


if __name__ == "__main__":
    gathers()
    for sizes in RAGGED_SIZES:
        ragged(*sizes)
    listed()
    for dtype in (torch.float32, torch.float16):
        for step in (BLOCK_SIDE, 1):
            blocks(dtype, step)
