"""Whether a call runs on the GPU or on the NumPy reference."""

import itertools
import sys
import threading
import traceback
import warnings

from .. import settings
from ..runtime import driver

_warned = threading.Lock()  # taken once, by the first thread to warn


def uses_reference() -> bool:
    chosen = settings.backend()
    return chosen == "reference" or (chosen == "auto" and driver.why_absent() is not None)


def _level_of_the_user() -> int:
    """For a warning from this function's caller. The way here is longer for some calls than for others."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return len(list(itertools.takewhile(lambda package: package == "cutlass_ops", packages)))


def warn_if_unasked() -> None:
    if settings.backend() == "auto" and _warned.acquire(blocking=False):
        warnings.warn(
            f"cutlass_ops is computing with NumPy on the CPU, because {driver.why_absent()}. Set "
            f"{settings.BACKEND} to 'reference' to ask for that, or to 'cuda' to make it an error.",
            RuntimeWarning,
            stacklevel=_level_of_the_user(),
        )


def skip_warning() -> None:
    """For a caller that has told the user itself."""
    _warned.acquire(blocking=False)
