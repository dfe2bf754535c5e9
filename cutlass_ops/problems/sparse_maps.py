"""The map of a sparse convolution, and a convolution through one, as plain data.

A map joins each target row to at most one source row for each tap. Its sizes are capacities, which many
numbers of rows share, so that one plan serves them all.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from .arrays import Operand
from .convolution import Role, spatial
from .dtypes import int32
from .jobs import Sizes, Work

MOST_AXES, MOST_ROWS, LONGEST_SIDE = 4, 1 << 29, 1 << 30
MASK_BITS, ROWS_PER_MASK, MASKS_PER_GROUP = 32, 32, 4
_CAPACITY_GRAIN = 256
"""The multiple that row capacities are rounded up to, which is whole tiles of any kernel."""
_LOG2_CAPACITIES_PER_DOUBLING = 3


def capacity_for(rows: int) -> int:
    return rows + -rows % max(_CAPACITY_GRAIN, 1 << max(0, (rows - 1).bit_length() - 1 - _LOG2_CAPACITIES_PER_DOUBLING))


def batch_limit(sides: tuple[int, ...]) -> int:
    """The largest batch for which a site's number fits 63 bits."""
    return min(2**31 - 1, (2**63 - 1) // math.prod(sides))


def _in_a_row(lengths: dict[str, int]) -> dict[str, range]:
    bounds = itertools.pairwise(itertools.accumulate(lengths.values(), initial=0))
    return dict(zip(lengths, itertools.starmap(range, bounds), strict=True))


class Rule(NamedTuple):
    """How sites link: tap t leads from i to i * stride + t * dilation - padding, or if it `divides`, the other way."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    paddings: tuple[int, ...]
    dilations: tuple[int, ...]
    divides: bool = False

    @property
    def reversed(self) -> "Rule":
        return self._replace(divides=not self.divides)

    @property
    def steps(self) -> tuple[int, ...]:
        """Along each axis, how far apart the taps are that can lead anywhere from one site."""
        return tuple(
            s // math.gcd(s, d) if self.divides else 1 for s, d in zip(self.strides, self.dilations, strict=True)
        )

    @property
    def tries(self) -> tuple[int, ...]:
        """Along each axis, the most such taps."""
        return tuple(-(-taps // step) for taps, step in zip(self.taps, self.steps, strict=True))

    @property
    def most_touched(self) -> int:
        """The most sites that one site can touch."""
        return math.prod(self.tries)


class Geometry(NamedTuple):
    kind: str
    rule: Rule
    """The rule that leads from an output to its inputs."""
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]


class LinkLayout(NamedTuple):
    """The parts of the int32 array that holds one direction of a map, in order. What is absent or spare is -1.

    neighbours [tap, place]   the source row of the target at each place
    order [place]             that target's row. Targets are sorted by their masks' ranks in the Gray code
    masks [place / 32]        the taps that any of 32 places has; a bit stands for `taps_per_bit` taps
    target_rows, source_rows  0, 1, 2 and so on, through which a copy of the real rows is made
    groups [place / 128]      the first place and the four masks of each, those with the most taps first
    """

    taps: int
    targets: int
    sources: int

    @property
    def reversed(self) -> "LinkLayout":
        return LinkLayout(self.taps, self.sources, self.targets)

    @property
    def taps_per_bit(self) -> int:
        return 1 << ((self.taps - 1) // MASK_BITS).bit_length()

    @property
    def parts(self) -> dict[str, range]:
        lengths = {
            "neighbours": self.taps * self.targets,
            "order": self.targets,
            "masks": self.targets // ROWS_PER_MASK,
            "target_rows": self.targets,
            "source_rows": self.sources,
            "groups": self.targets // (ROWS_PER_MASK * MASKS_PER_GROUP) * (1 + MASKS_PER_GROUP),
        }
        return _in_a_row(lengths)

    @property
    def length(self) -> int:
        return self.parts["groups"].stop


class SegmentLayout(NamedTuple):
    """The parts of the int32 array that puts each source row in at most one segment. A segment is a target row.

    counts [2]            the numbers of sources and of segments
    starts [segment + 1]  the place of each segment's first row, and then where the last one ends
    rows [place]          the sources, sorted by segment and then by row. Those in no segment come last
    segments [source]     the segment of each, or -1
    """

    targets: int
    sources: int

    @property
    def parts(self) -> dict[str, range]:
        return _in_a_row({"counts": 2, "starts": self.targets + 1, "rows": self.sources, "segments": self.sources})

    @property
    def length(self) -> int:
        return 3 + self.targets + 2 * self.sources


@dataclass(frozen=True, kw_only=True)
class SparseConvProblem(Work):
    """A convolution through a sparse map, of features [row, channel] and filters [1, output, *taps, input].

    For a weight gradient, a has the targets' rows, b the sources', and out is the filter. Otherwise a has
    the sources' rows, b is the filter, and out has the targets' rows: an input gradient comes with the
    reversed map, and with its filter's channels exchanged.
    """

    role: Role
    links: Operand
    """One direction of the map, as [1, length]: see LinkLayout."""
    layout: LinkLayout

    @property
    def weights(self) -> Operand:
        return self.out if self.role is Role.GRAD_WEIGHT else self.b

    @property
    def row_counts(self) -> tuple[int, int]:
        """The number of target rows, and of source rows."""
        return (self.a.lines, self.b.lines) if self.role is Role.GRAD_WEIGHT else (self.out.lines, self.a.lines)

    @property
    def sizes(self) -> Sizes:
        """The sizes of the matrix product, as if every tap were there."""
        taps, (outputs, *_, inputs) = math.prod(spatial(self.weights)), self.weights.shape[1:]
        if self.role is Role.GRAD_WEIGHT:
            return Sizes(taps, outputs, inputs, self.layout.targets * bool(self.layout.sources))
        return Sizes(1, self.layout.targets, outputs, taps * inputs * bool(self.layout.sources))

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return *super().inputs, self.links

    @property
    def serves_any_rows(self) -> bool:
        """Whether the launches suit other numbers of rows. The copy of an array with misaligned elements does not."""
        return all(operand.element_alignment >= operand.dtype.size for operand in self.inputs)

    def part_of_links(self, name: str) -> Operand:
        return replace(self.links, strides=(0, int32.size)).sliced(-1, self.layout.parts[name])

    def picked(self, rows: Operand, name: str) -> Operand:
        """The rows that a part of the links names, as matrices [1, 1, capacity, channel]."""
        picked = rows.part().picked(self.part_of_links(name))
        return replace(picked, picks=picked.picks and picked.picks._replace(is_trusted=True))
