"""The same few operations in every array library, done without the code under test."""

import contextlib

import numpy as np
import pytest


def _opaque(dtype):
    """A type of the same size that every library can move."""
    return np.dtype(dtype if np.dtype(dtype).kind == "c" else f"i{np.dtype(dtype).itemsize}")


class Numpy:
    name, on_device, has_negative_strides = "numpy", False, True

    def loaded(self):
        return self

    def put(self, values):
        return np.array(values, order="C")

    def get(self, array):
        return np.asarray(array)

    def view(self, flat, offset, shape, strides):
        """The offset and strides count elements."""
        opaque = flat[offset:].view(_opaque(flat.dtype))
        return np.lib.stride_tricks.as_strided(opaque, shape, [s * flat.itemsize for s in strides]).view(flat.dtype)

    def owns(self, array):
        return isinstance(array, np.ndarray | np.generic)


class Torch:
    has_negative_strides = False

    def __init__(self, name, device):
        self.name, self.device, self.on_device = name, device, device == "cuda"

    def loaded(self):
        self.module = pytest.importorskip("torch")
        if self.on_device and not self.module.cuda.is_available():
            pytest.skip("this build of torch has no CUDA")
        return self

    def put(self, values):
        integers = self.module.from_numpy(np.array(values, order="C").view(_opaque(values.dtype)))
        return integers.view(getattr(self.module, values.dtype.name)).to(self.device)

    def get(self, array):
        name = str(array.dtype).removeprefix("torch.")
        return array.detach().cpu().view(getattr(self.module, _opaque(name).name)).numpy().view(name)

    def view(self, flat, offset, shape, strides):
        return flat.as_strided(shape, strides, offset)

    def owns(self, array):
        return isinstance(array, self.module.Tensor) and array.device.type == self.device

    def new_stream(self):
        return self.module.cuda.Stream()

    def on(self, stream):
        return self.module.cuda.stream(stream)

    def is_busy(self, stream):
        return not stream.query()

    def stall(self):
        """About 50 ms of work on the current stream."""
        self.module.cuda._sleep(100_000_000)

    def synchronise(self):
        self.module.cuda.synchronize()

    def allocated_bytes(self):
        return self.module.cuda.memory_allocated()

    @contextlib.contextmanager
    def capture(self):
        """Yields a function that replays what the block did."""
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph, capture_error_mode="thread_local"):  # JAX's threads break a global one
            yield lambda: (graph.replay(), self.synchronise())


class Cupy:
    name, on_device, has_negative_strides = "cupy", True, True

    def loaded(self):
        self.module = pytest.importorskip("cupy")
        return self

    def put(self, values):
        array = self.module.asarray(np.array(values, order="C").view(_opaque(values.dtype)), blocking=True)
        return self.module.ndarray(values.shape, values.dtype, array.data)

    def get(self, array):
        return self.module.ndarray(array.shape, _opaque(array.dtype), array.data, array.strides).get().view(array.dtype)

    def view(self, flat, offset, shape, strides):
        size = flat.itemsize
        return self.module.ndarray(shape, flat.dtype, flat.data + offset * size, tuple(s * size for s in strides))

    def owns(self, array):
        return isinstance(array, self.module.ndarray)

    def new_stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def on(self, stream):
        return stream

    def is_busy(self, stream):
        return not stream.done

    def stall(self):
        spin = "for (long long start = clock64(); clock64() - start < 100000000;) {} x = 0;"
        self.module.ElementwiseKernel("", "int32 x", spin)(size=1)

    def synchronise(self):
        self.module.cuda.Device().synchronize()

    def allocated_bytes(self):
        return self.module.get_default_memory_pool().used_bytes()

    @contextlib.contextmanager
    def capture(self):
        self.synchronise()
        with self.new_stream() as stream:
            stream.begin_capture()
            try:
                yield lambda: (self.synchronise(), graph.launch(stream), self.synchronise())
            finally:
                graph = stream.end_capture()


LIBRARIES = {library.name: library for library in (Numpy(), Torch("torch-cpu", "cpu"), Torch("torch", "cuda"), Cupy())}
