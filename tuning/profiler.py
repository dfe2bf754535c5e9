"""Finds the fastest choice by timing the cost model's favourites."""

import contextlib
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ..errors import CudaError
from .choice import Choice, ChoiceSpace
from .hints import Hint

FAVOURITES = 24
_FINALISTS, _FINAL_ROUNDS = 4, 6
_FIRST_PASS_SECONDS, _FINAL_SECONDS = 0.2, 0.3
"""The GPU time to spend on each pass. A candidate too slow for its share runs once."""
_MOST_CALLS = 32

Report = Callable[[int, int], None]


class TuningHarness(Protocol):
    """Times the choices for one problem on scratch operands, never on the caller's."""

    def prepare(self, choices: Sequence[Choice], report: Report) -> None:
        """Compile what the choices need, reporting how many of how many kernels are done."""

    def measure(self, choices: Sequence[Choice], calls: int, rounds: int) -> list[list[float]]:
        """For each round, each choice's microseconds per call."""

    def is_right(self, choice: Choice) -> bool: ...


def shortlist(space: ChoiceSpace, hint: Hint | None) -> dict[Choice, float]:
    """The choices that are worth timing, with their predicted microseconds."""
    choices = dict(itertools.islice(space.ranked(), FAVOURITES))
    if hint and hint & Hint.BACKWARD_WEIGHT:
        for split_k in (1, 2, 4, 8, 16, 32, 64, 128, 256):
            choices.update(itertools.islice(space.ranked(split_k=split_k), 1))
    return choices


@contextlib.contextmanager
def _progress(title: str) -> Iterator[Callable[[str, int, int], None]]:
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        print(f"cutlass_ops: {title}", file=sys.stderr)
        yield lambda stage, done, total: None
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda stage, done, total: bar.update(task, description=f"{title}: {stage}", completed=done, total=total)


def _run(harness: TuningHarness, expected: dict[Choice, float], seconds: float, rounds: int) -> dict[Choice, float]:
    """Times some choices, and returns their median microseconds, fastest first."""
    affordable = seconds * 1e6 / sum(expected.values())
    rounds = max(1, min(rounds, int(affordable)))
    calls = max(1, min(_MOST_CALLS, int(affordable / rounds)))
    medians = map(statistics.median, zip(*harness.measure(list(expected), calls, rounds), strict=True))
    return dict(sorted(zip(expected, medians, strict=True), key=lambda timing: timing[1]))


def measure(space: ChoiceSpace, harness: TuningHarness, hint: Hint | None) -> list[tuple[Choice, float]]:
    """Microseconds of each candidate, fastest first. The winner's result has been checked."""
    batch, m, n, k = space.sizes
    candidates = shortlist(space, hint)
    with _progress(f"tuning m={m} n={n} k={k}" + f" batch={batch}" * (batch > 1)) as show:
        harness.prepare(list(candidates), lambda done, total: show("compiling", done, total))
        show("timing", 0, 2)
        first_pass = _run(harness, candidates, _FIRST_PASS_SECONDS, rounds=4)
        show("timing", 1, 2)
        # A short first pass is noisy, so the model's favourite is in the final whatever its time.
        finalists = {
            choice: first_pass[choice] for choice in (*itertools.islice(first_pass, _FINALISTS), next(iter(candidates)))
        }
        variants = {variant: time for choice, time in finalists.items() for variant in space.variants(choice)}
        harness.prepare(list(variants), lambda done, total: None)
        final = _run(harness, finalists | variants, _FINAL_SECONDS, _FINAL_ROUNDS)

    # Clocks drift between the two passes, so the others are placed relative to the finalists.
    drift = statistics.median(final[choice] / time for choice, time in finalists.items())
    slowest_finalist = max(final[choice] for choice in finalists)
    others = {choice: max(slowest_finalist, time * drift) for choice, time in first_pass.items() if choice not in final}
    timings = sorted((final | others).items(), key=lambda timing: timing[1])
    for place, (choice, _) in enumerate(timings):
        if harness.is_right(choice):
            return timings[place:]
        warnings.warn(f"{choice} gave a wrong result for {space.kind}, {space.sizes}", RuntimeWarning, stacklevel=2)
    raise CudaError(f"no kernel gave the right result for {space.kind}, {space.sizes}")
