"""Lets the GPU choose between a fast kernel that suits most data and one that stands by, so that the host never waits.

Both are launched, and both ask the gate for its `verdict()`. That has `is_open` for the fast kernel, and for the other
`has_fallbacks` and `falls_back(line, position)`, which says whether it computes the tile with that corner.
"""

from typing import NamedTuple

from ..runtime.arguments import Argument


class GateType(NamedTuple):
    """What a gate adds to a kernel's source. The default adds nothing."""

    cpp: str = ""
    stands_by: bool = False

    @property
    def parameter(self) -> str:
        return self.cpp and f",\n    __grid_constant__ {self.cpp} const gate"

    @property
    def check(self) -> str:
        works = "has_fallbacks" if self.stands_by else "is_open"
        return self.cpp and f"\n  auto const verdict = gate.verdict();\n  if (!verdict.{works}) return;"


class Gate(NamedTuple):
    type: GateType
    argument: Argument

    @property
    def for_standby(self) -> "Gate":
        return self._replace(type=self.type._replace(stands_by=True))
