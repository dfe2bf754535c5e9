"""Lets the GPU choose between a fast kernel that suits most data and one that stands by, so that the host never waits.

Both are launched, and both ask the gate for its `verdict()`. That has `is_open` for the fast kernel, and for the other
`has_fallbacks` and `falls_back(line, position)`, which says whether it computes the tile with that corner.
Two kernels may share that work, one if the verdict `has_some_fallbacks()` and one if it `is_closed()`.
"""

import enum
from typing import NamedTuple

from ..runtime.arguments import Argument


class Condition(enum.StrEnum):
    """What a verdict must say for a kernel to work, in C++."""

    OPEN = "is_open"
    FALLBACKS = "has_fallbacks"
    SOME_FALLBACKS = "has_some_fallbacks()"
    CLOSED = "is_closed()"


class GateType(NamedTuple):
    """What a gate adds to a kernel's source. The default adds nothing."""

    cpp: str = ""
    condition: Condition = Condition.OPEN

    @property
    def stands_by(self) -> bool:
        return self.condition is not Condition.OPEN

    @property
    def parameter(self) -> str:
        return self.cpp and f",\n    __grid_constant__ {self.cpp} const gate"

    @property
    def check(self) -> str:
        return self.cpp and f"\n  auto const verdict = gate.verdict();\n  if (!verdict.{self.condition}) return;"


class Gate(NamedTuple):
    type: GateType
    argument: Argument

    def for_standby(self, condition: Condition = Condition.FALLBACKS) -> "Gate":
        return self._replace(type=self.type._replace(condition=condition))
