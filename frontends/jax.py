"""JAX: DLPack, except for what its capsules do not say."""

from typing import Any

import jax
import numpy as np

from .base import DeviceBuffer, read_only
from .dlpack import DlpackFrontend


class JaxFrontend(DlpackFrontend):
    def describe(self, array: Any, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{name} is a JAX tracer; call this outside jax.jit, jax.grad and jax.vmap")
        if writable:
            raise read_only(name, "JAX arrays are immutable; use the returned array instead")
        if len(array.devices()) > 1:
            raise ValueError(f"{name} is sharded over several devices; gather it with jax.device_put")
        return super().describe(array, name, writable)


frontend = JaxFrontend()
