"""Random inputs for the benchmark suites, and the check of their results."""

import importlib
from typing import Any

import torch


def random(*shape: int, dtype: Any = torch.float16) -> Any:
    """A tensor of standard normal values on the GPU."""
    return torch.randn(shape, dtype=dtype, device="cuda")


def is_close(result: Any, exact: Any) -> bool:
    """Whether a tensor matches a float64 one, to a few roundings of the largest element. NaN never matches."""
    if result.shape != exact.shape or not exact.numel():
        return bool(result.shape == exact.shape)
    return bool((result.double() - exact).abs().max() <= 4 * torch.finfo(result.dtype).eps * exact.abs().max())


def installed_cupy() -> Any:
    """The CuPy module, or None if it is not installed."""
    try:
        return importlib.import_module("cupy")
    except ImportError:
        return None
