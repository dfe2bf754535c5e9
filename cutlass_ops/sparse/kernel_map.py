"""What build_map returns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..problems.sparse_maps import ROWS_PER_MASK, LinkLayout


class Direction(NamedTuple):
    links: Any
    layout: LinkLayout
    flips: bool = False
    """Whether its taps count backwards, by which a submanifold map is its own reverse."""


@dataclass(eq=False, repr=False, slots=True)  # a frozen one takes longer to make than a launch
class KernelMap:
    """Which input row each tap of each output row reads. It serves any layer with its geometry and coordinates."""

    kind: str
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    in_coords: Any
    in_shape: tuple[int, ...]
    in_count: int
    out_coords: Any
    out_shape: tuple[int, ...]
    out_count: int
    _forward: Direction
    _backward: Direction

    def __repr__(self) -> str:
        sides = f"{self.in_count} sites of {self.in_shape} to {self.out_count} of {self.out_shape}"
        return f"KernelMap({self.kind}, kernel_size={self.kernel_size}, stride={self.stride}, {sides})"

    def inverse(self) -> "KernelMap":
        """The same pairs and tap numbers, from the outputs back to the inputs. It costs nothing."""
        ends = ("coords", "shape", "count")
        exchanged = {f"{own}_{end}": getattr(self, f"{other}_{end}") for own, other in _SIDES for end in ends}
        kind = self.kind.removeprefix(_INVERSE) if self.kind.startswith(_INVERSE) else _INVERSE + self.kind
        return replace(self, kind=kind, _forward=self._backward, _backward=self._forward, **exchanged)

    @property
    def layouts(self) -> Hashable:
        """All that the choice of a convolution's kernels depends on."""
        return self.kernel_size, self._forward[1:], self._backward[1:]

    @property
    def links(self) -> tuple[Any, Any]:
        """The arrays that the kernels read, forwards and backwards."""
        return self._forward.links, self._backward.links

    def _part(self, name: str) -> Any:
        part = self._forward.layout.parts[name]
        return self._forward.links[part.start : part.stop]

    @property
    def order(self) -> Any:
        """The output rows, sorted so that those with like taps are near. Like the next two, it is only to be read."""
        return self._part("order")[: self.out_count]

    @property
    def neighbours(self) -> Any:
        """[tap, i]: the input row that output row `order[i]` reads, or -1."""
        _, (taps, places, _), flips = self._forward
        table = self._part("neighbours").reshape(taps, places)[:, : self.out_count]
        return table[list(range(taps))[::-1], :] if flips else table

    @property
    def masks(self) -> Any:
        """For each 32 rows in `order`, a bit for each tap that one has. Beyond 32 taps, a bit stands for several.

        The bits of an inverse submanifold map count the taps backwards.
        """
        return self._part("masks")[: -(-self.out_count // ROWS_PER_MASK)]


_INVERSE, _SIDES = "inverse of ", (("in", "out"), ("out", "in"))
