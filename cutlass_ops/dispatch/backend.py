"""Whether a call runs on the GPU or on the NumPy reference."""

import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from types import FrameType

from .. import settings
from ..runtime import driver

_warned = threading.Lock()  # taken once, by the first thread to warn


def uses_reference() -> bool:
    chosen = settings.backend()
    return chosen == "reference" or (chosen == "auto" and driver.why_absent() is not None)


def frames_of_the_user() -> Iterator[tuple[int, FrameType]]:
    """The stack from the user's own code outwards. Each frame has its level for a warning from the caller."""

    def is_ours(entry: tuple[int, FrameType]) -> bool:
        return entry[1].f_globals.get("__name__", "").partition(".")[0] in ("cutlass_ops", "numpy")

    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    return itertools.dropwhile(is_ours, enumerate(frames, 1))


def warn_the_user(message: str) -> None:
    """Warns at the user's own line. The way here is longer for some calls than for others."""
    warnings.warn(message, RuntimeWarning, stacklevel=next(frames_of_the_user(), (1, None))[0])


def warn_if_unasked() -> None:
    if settings.backend() == "auto" and _warned.acquire(blocking=False):
        warn_the_user(
            f"cutlass_ops is computing with NumPy on the CPU, because {driver.why_absent()}. Set "
            f"{settings.BACKEND} to 'reference' to ask for that, or to 'cuda' to make it an error."
        )


def skip_warning() -> None:
    """For a caller that has told the user itself."""
    _warned.acquire(blocking=False)
