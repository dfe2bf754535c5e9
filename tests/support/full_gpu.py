"""Calls on a GPU whose memory is nearly all taken. Nothing else may be using it, so scripts/stress runs this."""

import numpy as np
import pytest

import cutlass_ops as co
from cutlass_ops.runtime import device, memory, streams

from .oracle import F32, integers

_LEFT_BYTES = 512 << 20

if __name__ == "__main__":
    random, gpu = np.random.default_rng(0), device.current_device()
    tall, small = np.tile(integers(random, (1001, 256), F32), (1000, 1)), integers(random, (256, 256), F32)
    block = tall[:1001].astype(np.float64)
    co.gemm(small, small)
    with gpu.active(), memory.temporary(gpu, memory.available_bytes(gpu) - _LEFT_BYTES, streams.LEGACY):
        assert tall.nbytes > memory.available_bytes(gpu)
        with pytest.raises(co.OutOfMemoryError, match="MiB are needed"):
            co.to_device(tall)
        assert (co.gemm(tall, small).reshape(1000, 1001, 256) == (block @ small).astype(F32)).all()
        assert (co.gemm(tall.T, tall) == 1000 * block.T @ block).all()
    print(f"{tall.nbytes >> 20} MiB streamed through {_LEFT_BYTES >> 20} MiB, by rows and along the sum")
