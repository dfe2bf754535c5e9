"""The clocks that all benchmarks share. docs/performance.md gives the method."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping

import torch
from torch.autograd import DeviceType

_ROUNDS, _HOST_ROUNDS = 7, 31
_FEWEST_GRAPH_CALLS, _PROFILED_CALLS, _MOST_SETS = 8, 10, 32

Candidate = Callable[[int], object]
"""One call of the work to be timed, on the set of inputs with the given index."""


def set_count(set_bytes: int) -> int:
    """How many sets of inputs to cycle through: enough to overflow L2, unless they are small."""
    return max(2, min(_MOST_SETS, 3 * torch.cuda.get_device_properties().L2_cache_size // set_bytes + 1))


def interleaved_medians(names: list[str], sample: Callable[[str], float], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:  # a cool GPU favours the first
            samples[name].append(sample(name))
    return {name: statistics.median(values) for name, values in samples.items()}


@functools.cache
def _side_stream() -> "torch.cuda.Stream":
    return torch.cuda.Stream()


def gpu_microseconds(candidates: Mapping[str, Candidate], sets: int) -> dict[str, float]:
    """The median GPU time of a call of each candidate, from CUDA graphs that cycle through the sets of inputs."""
    graphs: dict[str, torch.cuda.CUDAGraph] = {}
    calls = max(sets, _FEWEST_GRAPH_CALLS)

    def sample(name: str) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graphs[name].replay()
        start.record()
        graphs[name].replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / calls

    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream()):
        for name, candidate in candidates.items():
            candidate(0)
            graphs[name] = torch.cuda.CUDAGraph()
            graphs[name].capture_begin(capture_error_mode="thread_local")  # other threads may be using CUDA
            for call in range(calls):
                candidate(call % sets)
            graphs[name].capture_end()
        return interleaved_medians(list(candidates), sample, _ROUNDS)


def _clock_microseconds(
    candidates: Mapping[str, Candidate], sets: int, calls: int, rounds: int, waits_for_gpu: bool
) -> dict[str, float]:
    indices = [call % sets for call in range(calls)]

    def sample(name: str) -> float:
        candidate = candidates[name]
        candidate(sets - 1)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for index in indices:
            candidate(index)
        if waits_for_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    return interleaved_medians(list(candidates), sample, rounds)


def host_microseconds(candidates: Mapping[str, Candidate], sets: int) -> dict[str, float]:
    """The median time that the host takes to issue a call of each candidate, without waiting for the GPU.

    A burst has one call for each set, and starts on an idle GPU. Keep it to a few hundred launches: the driver's queue
    holds about a thousand, and once that is full the GPU sets the pace.
    """
    return _clock_microseconds(candidates, sets, sets, _HOST_ROUNDS, waits_for_gpu=False)


def wall_microseconds(candidates: Mapping[str, Candidate], sets: int = 1, calls: int = 10) -> dict[str, float]:
    """The median time of a call of each candidate, over several calls in a row until the GPU has finished."""
    return _clock_microseconds(candidates, sets, calls, _ROUNDS, waits_for_gpu=True)


def profiled_microseconds(candidate: Candidate) -> float:
    """The time of a call's kernels by torch's profiler, for work that cannot be captured in a graph."""
    candidate(0)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(_PROFILED_CALLS):
            torch.cuda.synchronize()
            candidate(0)
        torch.cuda.synchronize()
    kernels = (event for event in profiler.events() if event.device_type == DeviceType.CUDA)
    return sum(event.device_time for event in kernels) / _PROFILED_CALLS


def peak_mebibytes(candidate: Candidate) -> float:
    """The most GPU memory that one call holds from torch's allocator, beyond what was held before it."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    candidate(0)
    return (torch.cuda.max_memory_allocated() - before) / 2**20
