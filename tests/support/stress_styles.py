"""The ways in which the stress script makes a burst of calls. Each returns their results on the host."""

import contextlib
import random
import threading

import numpy as np
import torch

import cutlass_ops as co

from .stress_cases import copy_of

_one_torch_capture = threading.Lock()  # its random generator allows only one at a time


class Caller:
    """One thread's streams. In each library, it has a current one and another for `stream=`."""

    def __init__(self, seed, libraries):
        self._seed, self._random, self._libraries = seed, random.Random(f"caller {seed}"), libraries
        self._streams = {own: [own.new_stream() for _ in range(2)] for own in libraries if own.on_device}
        self._last_graph = None

    @contextlib.contextmanager
    def on_some_streams(self):
        with contextlib.ExitStack() as stack:
            for library, streams in self._streams.items():
                self._random.shuffle(streams)
                stack.enter_context(library.on(streams[0]))
            yield

    def styles_for(self, case, library):
        styles = [self.plain, self.on_dropped_copies, self.mixed]
        styles += [self.gradient] * (case.gradient is not None and library.name.startswith("torch"))
        return styles + [self.on_another_stream, *[self.captured] * (not case.waits)] * library.on_device

    def plain(self, case, library, placed, alphas):
        return [library.get(result) for result in [case.call(**placed[library], alpha=alpha) for alpha in alphas]]

    def on_dropped_copies(self, case, library, placed, alphas):
        """The first array is dropped as soon as the call returns. On the GPU it may be memory of ours, exported."""
        (name, first), results = next(iter(placed[library].items())), []
        for alpha in alphas:
            is_ours = library.on_device and first.itemsize > 1 and self._random.random() < 0.5
            copy = library.module.from_dlpack(co.to_device(first)) if is_ours else _copied(first)
            results.append(case.call(**{**placed[library], name: copy}, alpha=alpha))
            del copy
        return list(map(library.get, results))

    def on_another_stream(self, case, library, placed, alphas):
        """Each result is read on one of the two streams and dropped, so that the next call may get its memory."""
        copies, streams = [], self._streams[library]
        for alpha in alphas:
            result = case.call(**placed[library], alpha=alpha, stream=streams[1])
            with library.on(reader := self._random.choice(streams)):
                copies.append((copy_of(result), reader))
            if reader is streams[1] and "zeros" in case.arrays:  # that result is the current stream's own
                reader.synchronize()
            del result
        for stream in streams:
            stream.synchronize()
        return [library.get(copy) for copy, _ in copies]

    def mixed(self, case, library, placed, alphas):
        """Each thread has its own mixes, and repeats them, so that the first round fills every cache."""
        mix = random.Random(f"{self._seed} {case.title} {library.name}")
        given = {name: placed[mix.choice(self._libraries)][name] for name in case.arrays}
        results = [case.call(**given, alpha=alpha) for alpha in alphas]
        return [next(own.get(result) for own in self._libraries if own.owns(result)) for result in results]

    def gradient(self, case, library, placed, alphas):
        name, found = case.gradient[0], []
        for alpha in alphas:
            leaf = placed[library][name].detach().requires_grad_()
            result = case.call(**{**placed[library], name: leaf}, alpha=alpha)
            found += torch.autograd.grad(result, leaf, torch.ones_like(result))
        return [np.ascontiguousarray(library.get(own.contiguous())) for own in found]

    def captured(self, case, library, placed, alphas):
        current, side = self._streams[library]
        with self._torch_graph() if library.name == "torch" else _cupy_graph(current):
            results = [
                case.call(**placed[library], alpha=own, stream=self._random.choice([None, side])) for own in alphas
            ]
        return list(map(library.get, results))

    @contextlib.contextmanager
    def _torch_graph(self):
        """Not by torch.cuda.graph, whose wait for the whole GPU would break the captures of other threads."""
        with _one_torch_capture:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._last_graph and self._last_graph.pool(), capture_error_mode="thread_local")
            try:
                yield
            finally:
                graph.capture_end()
            graph.replay()
            self._last_graph = graph


def _copied(array):
    """CuPy cannot copy float8."""
    return array if array.itemsize == 1 and not isinstance(array, torch.Tensor | np.ndarray) else copy_of(array)


@contextlib.contextmanager
def _cupy_graph(stream):
    stream.begin_capture()
    try:
        yield
    finally:
        graph = stream.end_capture()
    graph.launch(stream)
    stream.synchronize()
