"""The public way to keep an array on the GPU."""

from typing import Any

import numpy as np

from ..dispatch import backend
from ..frontends import transfers
from ..frontends.registry import as_array
from ..frontends.to_device import copy_to_device
from ..runtime import driver


def to_device(x: Any) -> Any:
    """A copy of x on the GPU, as a `DeviceArray`. It is finished when this returns.

    A host array goes to the current GPU, and keeps the order of its axes in memory. A DeviceArray is returned as it is.
    On a machine without a GPU the copy is a numpy array.
    """
    x = as_array(x)
    if not (backend.uses_reference() and driver.why_absent()):
        return copy_to_device(x)
    backend.warn_if_unasked()
    return np.array(transfers.to_host(x, "x"))
