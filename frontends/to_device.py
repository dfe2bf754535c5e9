"""Copies of any library's arrays that stay on the GPU."""

from typing import Any

import numpy as np

from ..problems import dtypes
from ..runtime import device as devices
from ..runtime import streams
from ..runtime.compaction import Compaction
from .device_array import DeviceArray
from .registry import frontend_of
from .staging import Staged


def copy_to_device(x: Any) -> DeviceArray:
    """`to_device` for callers that need a GPU."""
    if isinstance(x, DeviceArray):
        return x
    described = frontend_of(x, "x").describe(x, "x", writable=False)
    place = Staged(described) if isinstance(described, np.ndarray) else described
    if (spec := place.spec).dtype not in dtypes.BY_NAME:
        raise TypeError(f"x has dtype {spec.dtype}, which no op reads; cast it with x.astype('float64')")
    device = devices.current_device() if isinstance(place, Staged) else devices.device(place.device)
    compaction = Compaction(spec)
    source = streams.LEGACY if isinstance(place, Staged) else place.stream
    with device.active(), streams.waiting_for("to_device", source, streams.LEGACY):
        copy = DeviceArray(spec.shape, dtypes.BY_NAME[spec.dtype], device.ordinal, compaction.spec.strides)
        if isinstance(place, Staged):
            place.upload(copy._address, streams.LEGACY)
        else:
            streams.order(source, streams.LEGACY)
            compaction.copy(copy._address, place.address, streams.LEGACY)
        streams.synchronise(streams.LEGACY)
    return copy
