"""Checks the values of a call's indices: on the host, which names a bad one, or on the GPU, which is quicker."""

from collections.abc import Callable, Sequence

import numpy as np

from ..kernels.standalone.index_check import Found, index_check_program
from ..problems.arrays import Operand
from ..problems.blocks import BlockUpdate
from ..problems.groups import RaggedProblem
from ..problems.jobs import Job, Work
from ..runtime import mailbox, memory, streams
from ..runtime.launch import Launcher
from .device_context import DeviceContext

Reader = Callable[[Operand], np.ndarray]


def refuse_under_capture(stream: int) -> None:
    if streams.would_disturb_capture(stream):
        raise ValueError(
            "checking indices must wait for the GPU, so it cannot be captured in a CUDA graph; pass check_indices=False"
        )


def _first(is_bad: np.ndarray) -> int | None:
    return int(is_bad.argmax()) if is_bad.any() else None


def _check_picks(operand: Operand, read: Reader, allows_repeats: bool) -> None:
    if not operand.picks:
        return
    name, limit, values = operand.picks.indices.name, operand.picks.limit, read(operand.picks.indices)
    if (place := _first((values < -1) | (values >= limit))) is not None:
        raise IndexError(
            f"{name}[{place}] is {values[place]}, but {operand.name} has {limit} rows; "
            "an index counts from 0, and -1 means no row"
        )
    if allows_repeats:
        return
    ordered = np.sort(values[values >= 0])
    if (place := _first(ordered[1:] == ordered[:-1])) is not None:
        first, second = np.flatnonzero(values == ordered[place])[:2]
        raise ValueError(
            f"{name}[{first}] and {name}[{second}] are both {ordered[place]}; pass accumulate=True to add them up"
        )


def check_offsets(ends: np.ndarray, rows: int) -> None:
    starts = np.append(0, ends[:-1])
    if (place := _first((ends < starts) | (ends > rows))) is not None:
        raise IndexError(
            f"offsets[{place}] is {ends[place]}, and must lie between {starts[place]}, where its group starts, "
            f"and the {rows} rows of a"
        )


def _shapes(stacks: tuple[Operand, ...]) -> np.ndarray:
    shapes = np.array([stack.shape for stack in stacks], np.int64).reshape(-1, 3)
    return np.repeat(shapes[:, 1:], shapes[:, 0], axis=0)


def _check_blocks(update: BlockUpdate, read: Reader) -> None:
    (which, *corner), weights, blocks = map(read, update.indices), _shapes(update.weights), _shapes(update.blocks)
    if (place := _first((which < 0) | (which >= len(weights)))) is not None:
        raise IndexError(f"weight_indices[{place}] is {which[place]}, but there are {len(weights)} weights")
    corners = np.stack(corner, axis=1)
    if (place := _first(((corners < 0) | (corners > weights[which] - blocks)).any(axis=1))) is not None:
        raise IndexError(
            f"blocks[{place}] has shape {tuple(blocks[place].tolist())} and starts at row {corners[place, 0]}, column "
            f"{corners[place, 1]}, but weights[{which[place]}] has shape {tuple(weights[which[place]].tolist())}"
        )


def verify(job: Job, read: Reader) -> None:
    """Raises for the first bad one. `read` gives the values of an array of indices."""
    if isinstance(job, BlockUpdate):
        _check_blocks(job, read)
    elif isinstance(job, RaggedProblem):
        check_offsets(read(job.ends), job.a.lines)
    elif isinstance(job, Work):
        for operand in (job.a, job.b, job.out):
            _check_picks(operand, read, allows_repeats=operand is not job.out or job.epilogue.adds)


class DeviceIndexCheck:
    """A kernel that looks for a bad index, and writes its verdict to host memory."""

    def __init__(self, job: Job, context: DeviceContext) -> None:
        program = index_check_program(job, context.device.gpu)
        self._context, self._launcher = context, Launcher(program.launches, context.device)
        self._zeroed_bytes = program.scratch_bytes
        self._allocate_zeroed = context.scratch_allocator(self._zeroed_bytes)

    def start(self, addresses: Sequence[int]) -> Callable[[], bool]:
        """Queues the check. The function that it returns waits for it, and says whether an index is bad."""
        device, stream, zeroed = self._context.device, self._context.current_stream(), 0
        with device.active():
            refuse_under_capture(stream)
            if self._zeroed_bytes:
                _owner, zeroed = self._allocate_zeroed()
                memory.fill(zeroed, 0, self._zeroed_bytes, stream)
            verdict = mailbox.borrow(device)
            self._launcher.launch([*addresses, verdict.address, zeroed], (), stream)
            verdict.seal(stream)

        def is_bad() -> bool:
            with device.active():
                return bool(verdict.read(Found()).is_bad)

        return is_bad
