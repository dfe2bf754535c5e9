"""What the examples share: their one option, and a stopwatch."""

import argparse
import statistics
import time
from collections.abc import Callable

import cutlass_ops as co


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="sizes that finish quickly without a GPU")
    return parser


def compare(
    title: str,
    candidates: dict[str, Callable[[], object]],
    rounds: int,
    calls: int = 1,
    wait: Callable[[], object] = lambda: None,
) -> None:
    """Prints each candidate's median time, and that over the first's. An untimed call compiles the kernels."""
    seconds: dict[str, list[float]] = {name: [] for name in candidates}
    for run in candidates.values():
        run()
    co.wait_for_kernels()
    for _ in range(rounds):
        for name, run in candidates.items():
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            wait()
            seconds[name].append((time.perf_counter() - start) / calls)
    (ours, own_time), *others = ((name, 1e3 * statistics.median(times)) for name, times in seconds.items())
    beside = (f", {name} {its_time:.2f} ms ({its_time / own_time:.2f}x)" for name, its_time in others)
    print(f"{title}: {ours} {own_time:.2f} ms", *beside, sep="")
