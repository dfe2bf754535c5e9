"""GPU matrix products and convolutions for numpy, CuPy and torch arrays, on kernels emitted from CUTLASS templates."""

import importlib
from typing import TYPE_CHECKING, Any

from . import frontends
from .errors import CudaError, NoDeviceError, OutOfMemoryError
from .frontends import DeviceArray
from .ops.conv import (
    conv1d,
    conv2d,
    conv3d,
    conv_grad_input,
    conv_grad_weight,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from .ops.gemm import gemm
from .tuning.hints import Hint
from .tuning.selector import autotune

if TYPE_CHECKING:
    from .diagnostics.benchmark import bench
    from .diagnostics.explanation import explain
    from .diagnostics.profiling import profile

__version__ = "0.1.0"

matmul = gemm

__all__ = [
    "CudaError",
    "DeviceArray",
    "Hint",
    "NoDeviceError",
    "OutOfMemoryError",
    "autotune",
    "bench",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "explain",
    "frontends",
    "gemm",
    "matmul",
    "profile",
]

# These bring the planner and the launcher with them, so they are imported on first use.
_DIAGNOSTICS = {"bench": "benchmark", "explain": "explanation", "profile": "profiling"}


def __getattr__(name: str) -> Any:
    if name not in _DIAGNOSTICS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".diagnostics.{_DIAGNOSTICS[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_DIAGNOSTICS})
