"""GPU matrix products for numpy, CuPy and torch arrays, on kernels emitted from CUTLASS templates."""

from . import frontends
from .diagnostics.benchmark import bench
from .diagnostics.explanation import explain
from .diagnostics.profiling import profile
from .errors import CudaError, NoDeviceError, OutOfMemoryError
from .frontends import DeviceArray
from .ops.gemm import gemm
from .tuning.hints import Hint
from .tuning.selector import autotune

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
    "explain",
    "frontends",
    "gemm",
    "matmul",
    "profile",
]
