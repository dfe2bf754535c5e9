"""The choice of tile and split that tuning makes, and the interface that it chooses through."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..problems.jobs import Sizes
from .fine_buckets import FineBuckets


class Choice(NamedTuple):
    tile: str
    split_k: int


class GeneralChoice(Choice):
    """A choice's arithmetic and split, and so its bits, on the kernels that serve every size and epilogue of a kind."""


class ChoiceSpace(Protocol):
    """The choices for computing one problem, with their predicted times."""

    kind: str
    """A key for everything, besides the sizes, that decides which choices are legal and which are fast."""
    sizes: Sizes
    buckets: FineBuckets | None
    """Those for which it ranks its choices, or None if it ranks them for its very sizes."""

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        """Legal choices that keep to the pins, with their predicted microseconds, fastest first."""

    def checked(self, choice: Choice) -> Choice:
        """The choice as it would run on this problem. Raises ValueError if it cannot."""

    def variants(self, choice: Choice) -> list[Choice]:
        """The choices near this one that need no further kernel, and that the cost model cannot tell from it."""

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        """Predicted microseconds of checked choices, on a problem of this kind with the given sizes."""


def neighbouring_splits(space: ChoiceSpace, choice: Choice) -> list[Choice]:
    """The same tile with half and with twice the split of K, where the problem allows another split."""
    others = (space.checked(choice._replace(split_k=max(1, int(choice.split_k * by)))) for by in (0.5, 2))
    return [other for other in others if other != choice]
