"""GPU matrix products and convolutions for numpy, CuPy and torch arrays, on kernels emitted from CUTLASS templates."""

import importlib
from typing import TYPE_CHECKING, Any

from . import frontends, integrations, old_pickles
from .errors import CudaError, NoDeviceError, OutOfMemoryError
from .frontends import DeviceArray
from .ops.block_update import block_update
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
from .ops.einsum import dot, einsum, matmul, tensordot, transpose, vecdot
from .ops.epilogues.reductions import TopK
from .ops.gather_gemm import gather_gemm
from .ops.gemm import gemm
from .ops.grouped_gemm import grouped_gemm
from .ops.to_device import to_device
from .tuning.hints import Hint
from .tuning.selector import autotune

if TYPE_CHECKING:
    from . import debug, ndimage, signal, sparse
    from .diagnostics.benchmark import bench
    from .diagnostics.explanation import explain
    from .diagnostics.profiling import profile
    from .dispatch.checked_mode import checked
    from .integrations.accelerate.blocks import accelerate
    from .runtime.jit.compile_queue import wait_for_kernels

__version__ = "0.1.0"

integrations.register()
old_pickles.register()

__all__ = [
    "CudaError",
    "DeviceArray",
    "Hint",
    "NoDeviceError",
    "OutOfMemoryError",
    "TopK",
    "accelerate",
    "autotune",
    "bench",
    "block_update",
    "checked",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "debug",
    "dot",
    "einsum",
    "explain",
    "frontends",
    "gather_gemm",
    "gemm",
    "grouped_gemm",
    "matmul",
    "ndimage",
    "profile",
    "signal",
    "sparse",
    "tensordot",
    "to_device",
    "transpose",
    "vecdot",
    "wait_for_kernels",
]

# These bring the planner and the launcher with them, so they are imported on first use.
_LAZY = {
    "accelerate": "integrations.accelerate.blocks",
    "bench": "diagnostics.benchmark",
    "checked": "dispatch.checked_mode",
    "debug": "debug",
    "explain": "diagnostics.explanation",
    "ndimage": "ndimage",
    "profile": "diagnostics.profiling",
    "signal": "signal",
    "sparse": "sparse",
    "spconv": "spconv",
    "wait_for_kernels": "runtime.jit.compile_queue",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f".{_LAZY[name]}", __name__)
    return module if _LAZY[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
