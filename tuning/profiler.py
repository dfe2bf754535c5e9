"""Finds the fastest choice by timing the cost model's favourites."""

import itertools
import statistics
import warnings
from collections.abc import Sequence
from typing import Protocol

from ..errors import CudaError
from ..runtime.progress import Report, progress_bar
from .choice import Choice, ChoiceSpace
from .hints import Hint

FAVOURITES = 24
_FINALISTS, _FINAL_ROUNDS = 4, 6
_FIRST_PASS_SECONDS, _FINAL_SECONDS = 0.2, 0.3
"""The GPU time to spend on each pass. A candidate too slow for its share runs once."""
_MOST_CALLS = 32


class TuningHarness(Protocol):
    """Times the choices for one problem on scratch operands, never on the caller's."""

    def prepare(self, choices: Sequence[Choice], report: Report | None = None) -> None:
        """Compile what the choices need."""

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
    with progress_bar(f"tuning m={m} n={n} k={k}" + f" batch={batch}" * (batch > 1)) as show:
        harness.prepare(list(candidates), show)
        show("timing", 0, 2)
        first_pass = _run(harness, candidates, _FIRST_PASS_SECONDS, rounds=4)
        show("timing", 1, 2)
        # A short first pass is noisy, so the model's favourite is in the final whatever its time.
        finalists = {
            choice: first_pass[choice] for choice in (*itertools.islice(first_pass, _FINALISTS), next(iter(candidates)))
        }
        variants = {variant: time for choice, time in finalists.items() for variant in space.variants(choice)}
        harness.prepare(list(variants), show)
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
