"""Scratch copies of a problem's operands, on which the profiler times its candidates."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..kernels.common.primitives import round_up
from ..kernels.program import Planner
from ..problems.arrays import FULL_ALIGNMENT, Operand
from ..problems.dtypes import DType, int8
from ..problems.groups import RaggedProblem
from ..problems.jobs import Job, Work
from ..problems.sparse_maps import SparseConvProblem
from ..reference import spot_check
from ..reference.sparse import typical_links
from ..runtime import memory, streams, timing
from ..runtime.device import Device
from ..runtime.jit import compile_queue
from ..runtime.launch import Launcher
from ..runtime.progress import Report
from ..tuning.choice import Choice

_NOISE_LENGTH = 262147  # prime, so that no two lines of an operand hold the same values
_MOST_SETS = 1024
_SCALARS = (1.0, 1.0)
_NAN_BYTE = 0xFF


@functools.cache
def _noise_bytes(dtype: DType, is_aligned: bool) -> np.ndarray:
    random = np.random.default_rng(0)
    if is_aligned and dtype.is_integer:  # small, so that no type of result overflows
        return random.integers(-7 * (dtype is int8), 8, _NOISE_LENGTH).astype(dtype.numpy).view(np.uint8)
    if is_aligned:
        return random.standard_normal(_NOISE_LENGTH * (1 + dtype.is_complex)).astype(dtype.real.numpy).view(np.uint8)
    # Elements may start on any byte, so every byte is one that can lead a float near 1 or -1.
    return random.choice(np.array([0x3C, 0x3D, 0x3E, 0x3F, 0xBC, 0xBD, 0xBE, 0xBF], np.uint8), _NOISE_LENGTH)


def _noise(operand: Operand) -> np.ndarray:
    """The bytes that repeat all through its ring."""
    return _noise_bytes(operand.dtype, operand.element_alignment >= operand.dtype.size)


def typical_indices(job: Job) -> dict[int, np.ndarray]:
    """By slot: scattered rows, of which no output's repeat; groups of uneven sizes; and a sparse map."""
    random, indices = np.random.default_rng(0), {}
    if isinstance(job, SparseConvProblem):
        indices[job.links.slot] = typical_links(job)
    if isinstance(job, RaggedProblem):
        shares = np.cumsum(random.uniform(0.4, 1.6, job.ends.positions))
        indices[job.ends.slot] = np.round(shares / shares[-1] * job.a.lines).astype(np.int64)
        if not job.ends.strides[-1]:
            indices[job.ends.slot][:] = job.a.lines
    for operand in (job.a, job.b, job.out) if isinstance(job, Work) else ():
        if picks := operand.picks:
            count, is_out = picks.indices.positions, operand.name == "out"
            rows = random.choice(max(count, picks.limit), count, replace=False)
            if count > 1 and not picks.indices.strides[-1]:  # a broadcast holds one index
                rows[:] = picks.limit if is_out else 0
            indices[picks.indices.slot] = rows if is_out else rows % max(1, picks.limit)
    return indices


class ScratchHarness:
    """Each call gets the next of a ring of operand sets that is larger than L2, so it finds L2 cold."""

    def __init__(self, problem: Job, planner: Planner, device: Device, resources: contextlib.ExitStack) -> None:
        self._problem, self._device, self._resources = problem, device, resources
        self._build = functools.cache(planner.build)
        self._stream = resources.enter_context(streams.private_stream())
        input_bytes = max(1, sum(len(operand.span) for operand in problem.inputs))
        # Even of a set larger than L2, a call could find the part that the call before it read last.
        fewest_sets = 2 if input_bytes < 32 * device.gpu.l2_bytes else 1
        sets = min(_MOST_SETS, max(3 * device.gpu.l2_bytes // input_bytes + 1, fewest_sets))
        self._indices = typical_indices(problem)
        self._rings = {x.slot: self._ring_of_noise(x, sets) for x in problem.inputs if x.slot not in self._indices}
        self._leads = {operand.slot: self._lead(operand) for operand in problem.inputs}
        for operand in problem.inputs:
            if operand.slot in self._indices:
                self._rings[operand.slot] = [self._uploaded(operand, self._indices[operand.slot])] * sets
        # Successive calls mostly get the same block for their result from a caching allocator.
        self._written = {out.slot for out in problem.outputs}
        self._rings.update({out.slot: self._ring_of_noise(out, 1) * sets for out in problem.outputs})
        self._turns = itertools.cycle(range(sets))
        self._scratch = self._scratch_bytes = 0
        self._launchers: dict[Choice, Launcher] = {}

    def _allocate(self, size: int) -> int:
        return self._resources.enter_context(memory.temporary(self._device, size, self._stream))

    @staticmethod
    def _lead(operand: Operand) -> int:
        """Bytes before the first element: room for negative strides, and the caller's misalignment."""
        return round_up(-operand.span.start, 256) + operand.alignment % FULL_ALIGNMENT

    def _ring_of_noise(self, operand: Operand, sets: int) -> list[int]:
        pitch = round_up(self._lead(operand) + operand.span.stop + 1, 512)
        size, noise = pitch * sets, _noise(operand)
        base, filled = self._allocate(size), min(size, noise.nbytes)
        memory.upload(base, noise.ctypes.data, filled, self._stream)
        while filled < size:
            memory.copy(base + filled, base, min(filled, size - filled), self._stream)
            filled *= 2
        return [base + self._lead(operand) + i * pitch for i in range(sets)]

    def _uploaded(self, indices: Operand, values: np.ndarray) -> int:
        lead = self._lead(indices)
        data = np.zeros(lead + indices.span.stop + 1, np.uint8)
        np.ndarray(indices.shape, indices.dtype.numpy, data, lead, indices.strides)[0] = values
        base = self._allocate(data.nbytes)
        memory.upload(base, data.ctypes.data, data.nbytes, self._stream)
        streams.synchronise(self._stream)
        return base + lead

    def _addresses(self, turn: int) -> list[int]:
        slots = range(max(self._rings) + 1)
        return [*(self._rings[slot][turn] if slot in self._rings else 0 for slot in slots), self._scratch]

    def prepare(self, choices: Sequence[Choice], report: Report | None = None) -> None:
        programs = {choice: self._build(choice) for choice in choices}
        launches = itertools.chain.from_iterable(program.launches for program in programs.values())
        compile_queue.cubins((launch.kernel.source for launch in launches), report)
        if (needed := max((program.scratch_bytes for program in programs.values()), default=0)) > self._scratch_bytes:
            self._scratch, self._scratch_bytes = self._allocate(needed), needed
        for choice, program in programs.items():
            self._launchers[choice] = Launcher(program.launches, self._device)

    def measure(self, choices: Sequence[Choice], calls: int, rounds: int) -> list[list[float]]:
        def work(choice: Choice) -> None:
            for turn in itertools.islice(self._turns, calls):
                self._launchers[choice].launch(self._addresses(turn), _SCALARS, self._stream)

        with contextlib.ExitStack() as stack:
            graphs = [stack.enter_context(timing.captured(functools.partial(work, c), self._stream)) for c in choices]
            # Every other round runs backwards, so that a clock that sinks under load favours no place.
            order = np.array([np.arange(len(graphs))[:: (-1) ** turn] for turn in range(rounds)])
            seconds = timing.replay_in_turn([graphs[i] for i in order.flat], self._stream)
        return (np.take_along_axis(np.reshape(seconds, order.shape), order, axis=1) * 1e6 / calls).tolist()

    def is_right(self, choice: Choice) -> bool:
        job, addresses = self._problem, self._addresses(0)
        for out in filter(lambda out: out.span, job.outputs):
            start = addresses[out.slot] + out.span.start
            memory.fill(start, 0 if job.updates else _NAN_BYTE, len(out.span), self._stream)
        self._launchers[choice].launch(addresses, _SCALARS, self._stream)
        return spot_check.agrees(job, self._read, _SCALARS, self._indices)

    def _read(self, operand: Operand, offsets: np.ndarray) -> np.ndarray:
        size = operand.dtype.size
        if operand.slot not in self._written:
            places = (self._leads[operand.slot] + offsets)[..., None] + np.arange(size)
            noise = _noise(operand)
            return noise[places % len(noise)].view(operand.dtype.numpy)[..., 0]
        values, address = np.empty(offsets.shape, operand.dtype.numpy), self._rings[operand.slot][0]
        for i, offset in enumerate(offsets.ravel().tolist()):
            memory.download(values.ctypes.data + i * size, address + offset, size, self._stream)
        streams.synchronise(self._stream)
        return values


@contextlib.contextmanager
def scratch_harness(problem: Job, planner: Planner, device: Device) -> Iterator[ScratchHarness]:
    with device.active(), streams.outside_any_capture(), contextlib.ExitStack() as resources:
        yield ScratchHarness(problem, planner, device, resources)
