"""Builds maps of segments, from each row's number, on the GPU or on the reference back end."""

from typing import Any

import numpy as np

from ..dispatch import dispatcher
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..frontends.registry import is_traced
from ..kernels.sparse.segments import segmenting
from ..ops import checks
from ..problems.dtypes import int32
from ..problems.sparse_maps import MOST_ROWS, SegmentLayout, capacity_for
from ..reference import segments as reference
from ..runtime import mailbox
from .program_runner import Held, ProgramRunner, with_runner
from .segment_map import SegmentMap


def segment_layout(rows: int, segments: int) -> SegmentLayout:
    return SegmentLayout(capacity_for(segments), capacity_for(rows))


def segments_on_host(numbers: np.ndarray, count: int, most: int, model: Any) -> SegmentMap:
    """A map of `count` segments, with room for `most`."""
    layout = segment_layout(len(numbers), most)
    return SegmentMap(len(numbers), count, transfers.like(reference.links_of(numbers, count, layout), model), layout)


def check_batch(batch: np.ndarray, limit: int, reason: str) -> None:
    if (is_outside := (batch < 0) | (batch >= limit)).any():
        row = int(is_outside.argmax())
        raise ValueError(f"row {row} has the batch index {batch[row]}, but {reason}")


def batch_rows(operands: Operands, slot: int) -> int:
    """Checks an array of batch indices, and returns its length."""
    checks.indices("batch", slot, spec := operands.specs()[slot])
    assert spec
    checks.aligned_elements("batch", spec)
    if spec.shape[0] > MOST_ROWS:
        raise ValueError(f"batch has {spec.shape[0]} rows, and the limit is 2^29")
    return spec.shape[0]


def samples_of(batch: Any, batch_size: int) -> SegmentMap:
    """The map from rows to the samples of a batch. It waits for the GPU."""
    if is_traced():
        return dispatcher.trace(samples_of, {"batch": batch}, {"batch_size": batch_size})

    def checked_on_host() -> np.ndarray:
        check_batch(numbers := transfers.to_host(batch, "batch"), batch_size, f"batch_size is {batch_size}")
        return numbers

    def on_host(model: Any) -> SegmentMap:
        return segments_on_host(checked_on_host(), batch_size, batch_size, model)

    def on_gpu(runner: ProgramRunner, numbers: Held) -> SegmentMap:
        runner.refuse_capture("global pooling")
        layout, box = segment_layout(rows := numbers.spec.shape[0], batch_size), mailbox.borrow(runner.device)
        links = runner.new((layout.length,), int32)
        runner.run(segmenting, (numbers.rows, layout), (numbers.address, links.address, box.address), rows, batch_size)
        if runner.status_in(box).is_bad:
            checked_on_host()
        return SegmentMap(rows, batch_size, runner.result(links), layout)

    return with_runner(_SAMPLES, [batch], None, lambda operands: batch_rows(operands, 0), on_host, on_gpu)


_SAMPLES = Op.of_inputs(samples_of, "batch")
