"""Lets the benchmarks run without a GPU: tensors stay on the host, and the reference back end computes."""

import contextlib
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from cutlass_ops.benchmarks import host_suite, indexed_suite, random_tile_suite, tile_suite, timing
from cutlass_ops.cli import bench
from cutlass_ops.dispatch import backend
from cutlass_ops.problems.gpu import H100


class CudaOnHost(TorchFunctionMode):
    """Makes on the host each tensor that is asked for on the GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0]
        args = ["cpu" if isinstance(value, str) and value == "cuda" else value for value in args]
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "device" or value != "cuda"}
        return function(*args, **kwargs)


@pytest.fixture
def gpu_or_stand_in(monkeypatch):
    """The GPU if there is one. Otherwise doubles of what the benchmarks ask of it, whose times mean nothing."""
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setattr(timing, "_HOST_ROUNDS", 1)
    monkeypatch.setattr(timing, "_FEWEST_GRAPH_CALLS", 1)
    monkeypatch.setattr(timing, "_MOST_SETS", 2)
    if not backend.uses_reference():
        yield
        return
    doubles = {
        "synchronize": lambda: None,
        "stream": contextlib.nullcontext,
        "CUDAGraph": Mock,
        "Event": lambda enable_timing: Mock(elapsed_time=lambda end: 1.0),
        "get_device_properties": lambda: SimpleNamespace(L2_cache_size=H100.l2_bytes),
        "reset_peak_memory_stats": lambda: None,
        "memory_allocated": lambda: 0,
        "max_memory_allocated": lambda: 2**20,
    }
    for name, double in doubles.items():
        monkeypatch.setattr(torch.cuda, name, double)
    monkeypatch.setattr(torch.backends.cuda, "preferred_blas_library", lambda library=None: None)
    monkeypatch.setattr(timing, "_side_stream", lambda: None)
    monkeypatch.setattr(bench, "_prepare", lambda options, dtype: ("title", {"dtype": dtype}))
    for suite in (indexed_suite, random_tile_suite, tile_suite):
        monkeypatch.setattr(suite, "current_device", lambda: SimpleNamespace(gpu=H100))
    monkeypatch.setattr(host_suite, "to_device", np.array)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(asarray=np.array, asnumpy=np.asarray, ndarray=Mock))
    with CudaOnHost():
        yield
