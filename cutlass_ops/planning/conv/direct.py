"""Plans a convolution with thin groups on the direct kernels."""

import itertools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...kernels.common.primitives import ceil_div, is_vectorised
from ...kernels.conv import direct_cost
from ...kernels.conv.direct_kernels import DirectWork, Strip, can_share_rows
from ...kernels.gather.im2col import axes_of
from ...kernels.program import Program
from ...kernels.transform.permute import copy_into, dense_in_scratch
from ...kernels.transform.reduce import Workspace, add_reduction
from ...kernels.transform.tensors import channels_last_copy
from ...problems.arrays import FULL_ALIGNMENT, Operand
from ...problems.convolution import Convolution, Role, as_rows_of_pixels, spatial
from ...problems.gpu import Gpu
from ...problems.jobs import Sizes
from ...tuning.choice import Choice, neighbouring_splits
from ...tuning.fine_buckets import FineBuckets
from .preparation import (
    description,
    epilogue_of_matrices,
    image_and_response,
    images_at_once,
    phases_side_by_side,
    readable,
)

_COUNTS = (1, 2, 4, 8)
_BLOCKS = tuple(itertools.product((4, 7), (2, 4, 7)))
"""The outputs and rows of strips with several rows. Many networks' images have sides of 7 times a power of two."""
_CHANNELS_OF_BLOCKS = 1, 4
"""Such strips of two channels measured slower than those of one row."""
_MOST_REGISTERS, _MOST_WITH_SEVERAL_ROWS = 160, 100
"""The most registers for a strip's pixels, taps and outputs. With several rows, more loads are in flight besides."""
MOST_ELEMENTS = 1 << 30
_WARPS_PER_SM, _WARPS_LOST_TO_WIDE_STRIPS, _FEWEST_STRIPS_PER_LANE = 20, 8, 4
_WITH_SEVERAL_ROWS = 8, 1
"""The warps per SM and the fewest strips per lane, for strips that have more registers, and more work."""


def _has_vectors(tensor: Operand, width: int) -> bool:
    fits = tensor.positions % width == 0 and width * tensor.dtype.size <= FULL_ALIGNMENT
    return width == 1 or (fits and is_vectorised(tensor, width))


class DirectPlanner:
    """Plans a convolution on the direct kernels.

    A tile such as `4x8_direct` is a thread's strip of 4 channels and 8 outputs, and `4x4x2_direct` has 2 rows of 4.
    Only a weight gradient has those, and only it splits.
    """

    buckets: FineBuckets | None = None

    def __init__(self, convolution: Convolution, gpu: Gpu) -> None:
        self._convolution, self._gpu, self.sizes = convolution, gpu, convolution.sizes
        self._is_depthwise = convolution.weights.shape[1] == convolution.weights.positions == 1
        phases = readable(Program(gpu), convolution).phases()
        self._first, self._depths = phases[0], [depth for own in phases if (depth := own.sizes.k)]
        self._strips = dict(self._legal_strips())
        order = "channels" if self._work(self._first, 1, 1, 1, 1).has_channels_inside else "pixels"
        widest, _, _, most_inputs = map(max, zip(*self._strips.values(), strict=True))
        arrays = f"{convolution.a.dtype} {order}/{most_inputs}/{widest} out={convolution.out.dtype}"
        self.kind = f"{description(convolution)} direct {arrays}"

    def _grouped(self, tensor: Operand, channel_axis: int = -1) -> Operand:
        return tensor.swapped(0, channel_axis) if self._is_depthwise else tensor

    def _work(self, part: Convolution, channels: int, outputs: int, rows: int, inputs: int) -> DirectWork:
        image, response = map(self._grouped, image_and_response(part))
        axes = axes_of(image, spatial(response), spatial(part.weights), part.windows)
        strip = Strip.along(axes, channels, outputs, rows, inputs, self._is_depthwise)
        return DirectWork(image, response, axes, strip, part.accumulator_type, part.conjugates_b)

    def _legal_strips(self) -> Iterator[tuple[str, tuple[int, int, int, int]]]:
        """The strips that can be built, each with as many input channels at a time as fit."""
        first = self._first
        image, response = map(self._grouped, image_and_response(first))
        read_by_channel = [image] * self._is_depthwise + [response] * (first.role is Role.GRAD_WEIGHT)
        shapes, axes = [(count, 1) for count in _COUNTS], self._work(first, 1, 1, 1, 1).axes
        if first.role is Role.GRAD_WEIGHT and can_share_rows(axes):
            shapes += [
                (across, down) for across, down in _BLOCKS if axes[0].outputs % across == axes[1].outputs % down == 0
            ]
        for channels, (outputs, rows) in itertools.product(_COUNTS, shapes):
            if rows > 1 and channels not in _CHANNELS_OF_BLOCKS:
                continue
            if response.positions % channels or not all(_has_vectors(part, channels) for part in read_by_channel):
                continue
            for inputs in (
                [1] if self._is_depthwise else (count for count in _COUNTS[::-1] if _has_vectors(image, count))
            ):
                counts = channels, outputs, rows, inputs
                registers = self._work(first, *counts).strip.values * first.accumulator_type.size // 4
                if registers <= (_MOST_REGISTERS if rows == 1 else _MOST_WITH_SEVERAL_ROWS):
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
        job, work = self._convolution, self._work(self._first, *self._strips[choice.tile])
        growth = math.prod(sizes) / math.prod(self.sizes)
        moved = sum(own.distinct_bytes for own in (job.a, job.b, job.out))
        return direct_cost.microseconds(work, job.role is Role.GRAD_WEIGHT, self._depths, growth, moved, self._gpu)

    def estimate(self, choices: Sequence[Choice], sizes: Sizes) -> np.ndarray:
        return np.array([self._microseconds(choice, sizes) for choice in choices])

    def ranked(self, tile: str | None = None, split_k: int | None = None) -> Iterator[tuple[Choice, float]]:
        timings = []
        for name in self._strips.keys() & [tile] if tile else self._strips:
            work = self._work(self._first, *self._strips[name])
            warps, fewest = (_WARPS_PER_SM, _FEWEST_STRIPS_PER_LANE) if work.strip.rows == 1 else _WITH_SEVERAL_ROWS
            warps -= _WARPS_LOST_TO_WIDE_STRIPS * (work.strip.channels == _COUNTS[-1])
            filling = max(1, warps * self._gpu.sm_count // work.warps_per_split)  # no more than run at once
            splits = split_k or min(filling, ceil_div(self._most_splits(work), fewest))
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
        if convolution.groups > 1 and not self._is_depthwise and self._work(self._first, *counts).has_channels_inside:
            # Neighbouring lanes take neighbouring groups.
            target = dense_in_scratch(program, weights, [*range(1, last := len(weights.shape) - 1), 0, last])
            copy = copy_into(program, weights, target, "its groups must lie side by side")
            convolution = replace(convolution, b=copy.swapped(axis, -1))
        elif width > 1 and not is_vectorised(weights, width):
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
        # Neighbouring lanes hold neighbouring output channels, so their partial sums are stored side by side.
        by_channel = self._work(self._first, *self._strips[choice.tile]).log2_lanes > 0
        epilogue = epilogue.transposed if by_channel else epilogue
        workspace = Workspace.reserve(program, epilogue.out, convolution.accumulator_type, splits * len(batches))
        for index, batch in enumerate(batches):
            first = workspace.partial(index * splits).out
            partials = replace(
                first, shape=(splits, *first.shape[1:]), strides=(workspace.split_stride, *first.strides[1:])
            )
            work = self._work(batch, *self._strips[choice.tile])
            work.add_weight_gradient(program, self._grouped(batch.a), partials.transposed if by_channel else partials)
        add_reduction(program, epilogue, convolution.accumulator_type, workspace)
