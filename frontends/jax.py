"""JAX: DLPack, except for what its capsules do not say."""

from typing import Any

import jax
import numpy as np

from .base import DeviceBuffer, read_only
from .dlpack import DlpackFrontend


def check_dtype(dtype: np.dtype) -> None:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"the result is {dtype}, which JAX would narrow because jax_enable_x64 is off; "
            "turn that flag on, or ask for a narrower dtype"
        )


class JaxFrontend(DlpackFrontend):
    integration = "jax"

    def index_dtype(self) -> str:
        return jax.dtypes.canonicalize_dtype(np.int64).name

    def describe(self, array: Any, name: str, writable: bool) -> np.ndarray | DeviceBuffer:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(f"{name} is a JAX tracer; call this outside jax.jit, jax.grad and jax.vmap")
        if writable:
            raise read_only(name, "JAX arrays are immutable; use the returned array instead")
        if len(array.devices()) > 1:
            raise ValueError(f"{name} is sharded over several devices; gather it with jax.device_put")
        return super().describe(array, name, writable)

    def adopt(self, result: Any, like: Any) -> Any:
        check_dtype(result.dtype)
        adopted, (device,) = super().adopt(result, like), like.devices()
        return adopted if adopted.devices() == {device} else jax.device_put(adopted, device)  # DLPack has one CPU


frontend = JaxFrontend()
