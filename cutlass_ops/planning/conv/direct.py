"""Plans a convolution with thin groups on the direct kernels."""

import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...kernels.architectures import architecture_of
from ...kernels.common.overlap import slowest
from ...kernels.common.primitives import ceil_div, is_vectorised
from ...kernels.conv.direct_kernels import DirectWork, Strip, can_share_rows
from ...kernels.gather.im2col import axes_of
from ...kernels.program import Program
from ...kernels.transform.reduce import Workspace, add_reduction
from ...kernels.transform.tensors import channels_last_copy
from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.convolution import Convolution, Role, as_rows_of_pixels, spatial
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice, neighbouring_splits
from ...tuning.fine_buckets import FineBuckets
from .preparation import description, epilogue_of_matrices, images_at_once, phases_side_by_side, readable

_COUNTS = (1, 2, 4, 8)
_BLOCKS = tuple(itertools.product((4, 7, 8), (2, 4, 7)))
"""The outputs and rows of strips with several rows. Many networks' images have sides of 7 times a power of two."""
_MOST_REGISTERS = 160
"""The most registers for a strip's pixels, taps and outputs."""
MOST_ELEMENTS = 1 << 30
_WARPS_PER_SM, _FEWEST_STRIPS_PER_LANE = 20, 4

_LAUNCH_MICROSECONDS, _LATENCY_CYCLES = 2.0, 500
_PER_STRIP, _PER_RUN, _PER_ACCESS, _PER_STORE = 80, 30, 4, 12
"""The cost model's instruction counts, besides conversions and multiply-adds."""


def _image_and_outputs(part: Convolution) -> tuple[Operand, Operand]:
    return (part.b, part.a) if part.role is Role.GRAD_WEIGHT else (part.a, part.out)


def _has_vectors(tensor: Operand, width: int) -> bool:
    fits = tensor.positions % width == 0 and width * tensor.dtype.size <= FULL_ALIGNMENT
    return width == 1 or (fits and is_vectorised(tensor, width))


class DirectPlanner:
    """Plans a convolution on the direct kernels.

    A tile such as `4x8_direct` is a thread's strip of 4 channels and 8 outputs, and `4x8x2_direct` has two such rows.
    Only a weight gradient has those, and only it splits.
    """

    buckets: FineBuckets | None = None

    def __init__(self, convolution: Convolution, gpu: Gpu) -> None:
        self._convolution, self._gpu, self.sizes = convolution, gpu, convolution.sizes
        self._is_depthwise = convolution.weights.shape[1] == convolution.weights.positions == 1
        self._first = readable(Program(gpu), convolution).phases()[0]
        self._strips = dict(self._legal_strips())
        order = "channels" if self._work(self._first, 1, 1, 1, 1).has_channels_inside else "pixels"
        widest, _, _, most_inputs = map(max, zip(*self._strips.values(), strict=True))
        arrays = f"{convolution.a.dtype} {order}/{most_inputs}/{widest} out={convolution.out.dtype}"
        self.kind = f"{description(convolution)} direct {arrays}"

    def _grouped(self, tensor: Operand, channel_axis: int = -1) -> Operand:
        return tensor.swapped(0, channel_axis) if self._is_depthwise else tensor

    def _work(self, part: Convolution, channels: int, outputs: int, rows: int, inputs: int) -> DirectWork:
        image, response = map(self._grouped, _image_and_outputs(part))
        axes = axes_of(image, spatial(response), spatial(part.weights), part.windows)
        strip = Strip.along(axes, channels, outputs, rows, inputs, self._is_depthwise)
        return DirectWork(image, response, axes, strip, part.accumulator_type, part.conjugates_b)

    def _legal_strips(self) -> Iterator[tuple[str, tuple[int, int, int, int]]]:
        """The strips that can be built, each with as many input channels at a time as fit."""
        first = self._first
        image, response = map(self._grouped, _image_and_outputs(first))
        read_by_channel = [image] * self._is_depthwise + [response] * (first.role is Role.GRAD_WEIGHT)
        has_rows = first.role is Role.GRAD_WEIGHT and can_share_rows(self._work(first, 1, 1, 1, 1).axes)
        shapes = [(count, 1) for count in _COUNTS] + list(_BLOCKS) * has_rows
        for channels, (outputs, rows) in itertools.product(_COUNTS, shapes):
            if response.positions % channels or not all(_has_vectors(part, channels) for part in read_by_channel):
                continue
            for inputs in (
                [1] if self._is_depthwise else (count for count in _COUNTS[::-1] if _has_vectors(image, count))
            ):
                counts = channels, outputs, rows, inputs
                if self._work(first, *counts).strip.values * first.accumulator_type.size <= 4 * _MOST_REGISTERS:
                    yield "x".join(map(str, counts[: 2 + (rows > 1)])) + "_direct", counts
                    break

    def _most_splits(self, work: DirectWork) -> int:
        """The largest split of a weight gradient that leaves every warp some strips."""
        if self._first.role is not Role.GRAD_WEIGHT:
            return 1
        return ceil_div(work.image.shape[1] * work.strips_per_image, 32 >> work.log2_lanes)

    def checked(self, choice: Choice) -> Choice:
        if choice.tile not in self._strips:
            why = "cannot compute this problem" if re.fullmatch(r"\d+x\d+\w*", choice.tile) else "is not a tile name"
            raise ValueError(f"tile {choice.tile!r} {why}; its thin groups take one of {', '.join(self._strips)}")
        most = self._most_splits(self._work(self._first, *self._strips[choice.tile]))
        return choice._replace(split_k=min(choice.split_k, most))

    def variants(self, choice: Choice) -> list[Choice]:
        return neighbouring_splits(self, choice)

    def _microseconds(self, choice: Choice, sizes: Sizes) -> float:
        """A strip's predicted time: issue slots, or with few warps their latency. Memory is the same for all strips."""
        work, gpu = self._work(self._first, *self._strips[choice.tile]), self._gpu
        strip, growth = work.strip, math.prod(sizes) / math.prod(self.sizes)
        threads = growth * work.image.shape[1] * work.strips_per_image * work.channels / strip.channels
        is_gradient = self._first.role is Role.GRAD_WEIGHT
        team, per_tap = (1, 0) if is_gradient else (work.team, 1 if strip.reads_filter_along_inputs else strip.inputs)
        reads, outputs = strip.rows + strip.tap_rows - 1, strip.rows * strip.outputs
        accesses = reads * strip.span + outputs * is_gradient + strip.taps * per_tap
        conversions = strip.values + (reads - 1) * strip.span * (strip.channels if strip.is_depthwise else strip.inputs)
        run = _PER_RUN * reads + _PER_STRIP * is_gradient + _PER_ACCESS * accesses + conversions
        run += strip.tap_rows * strip.taps * strip.inputs * outputs * strip.channels
        stores = 0 if is_gradient else _PER_STORE * strip.outputs * (1 if work.has_channels_inside else strip.channels)
        issue = (
            threads * (_PER_STRIP * team + stores + work.runs * run) / architecture_of(gpu).float32_rate / gpu.sm_count
        )
        memory = growth * 2 * work.image.distinct_bytes / gpu.bytes_per_second
        cycles = slowest(2, issue, (1 if is_gradient else work.runs / team) * (_LATENCY_CYCLES + 4 * run))
        return _LAUNCH_MICROSECONDS + 1e6 * slowest(2, cycles / gpu.clock_hz, memory)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.array([self._microseconds(choice, sizes) for choice in choices])

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        timings = []
        for name in self._strips.keys() & [tile] if tile else self._strips:
            work = self._work(self._first, *self._strips[name])
            filling = ceil_div(_WARPS_PER_SM * self._gpu.sm_count, work.warps_per_split)
            splits = split_k or min(filling, ceil_div(self._most_splits(work), _FEWEST_STRIPS_PER_LANE))
            choice = self.checked(Choice(name, splits))
            timings.append((choice, self._microseconds(choice, self.sizes)))
        return iter(sorted(timings, key=operator.itemgetter(1)))

    def build(self, choice: Choice) -> Program:
        self.add(program := Program(self._gpu), choice)
        return program

    def add(self, program: Program, choice: Choice) -> None:
        convolution = readable(program, self._convolution)
        channels = convolution.groups * max(convolution.weights.shape[1], convolution.weights.positions)
        count = images_at_once(convolution, MOST_ELEMENTS // channels)
        add = self._add_weight_gradient if convolution.role is Role.GRAD_WEIGHT else self._add_phases
        add(program, convolution, count, choice)

    def _add_phases(self, program: Program, convolution: Convolution, count: int, choice: Choice) -> None:
        counts = self._strips[choice.tile]
        outputs_axis = 0 if self._is_depthwise else 1 if convolution.role is Role.FORWARD else -1
        axis, width = outputs_axis, counts[0]
        if self._work(self._first, *counts).strip.reads_filter_along_inputs:
            axis, width = -outputs_axis, counts[-1]
        weights = convolution.b.swapped(axis, -1)
        if width > 1 and not is_vectorised(weights, width):
            reason = "the channels that a thread reads together are not contiguous"
            copy = channels_last_copy(program, weights, weights.dtype, weights.positions, reason)
            convolution = replace(convolution, b=copy.swapped(axis, -1))
        for batch in convolution.batches(count):
            for phase in phases_side_by_side(program, batch):
                epilogue = phase.epilogue.map(lambda image: as_rows_of_pixels(self._grouped(image)))
                self._work(phase, *counts).add_forward(program, self._grouped(phase.b, 1), epilogue)

    def _add_weight_gradient(self, program: Program, convolution: Convolution, count: int, choice: Choice) -> None:
        batches, splits = list(convolution.batches(count)), choice.split_k
        epilogue = epilogue_of_matrices(
            replace(convolution, epilogue=convolution.epilogue.map(lambda t: self._grouped(t, 1)))
        )
        workspace = Workspace.reserve(program, epilogue.out, convolution.accumulator_type, splits * len(batches))
        for index, batch in enumerate(batches):
            first = workspace.partial(index * splits).out
            partials = replace(
                first, shape=(splits, *first.shape[1:]), strides=(workspace.split_stride, *first.strides[1:])
            )
            work = self._work(batch, *self._strips[choice.tile])
            work.add_weight_gradient(program, self._grouped(batch.a), partials)
        add_reduction(program, epilogue, convolution.accumulator_type, workspace)
