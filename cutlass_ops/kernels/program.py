"""What planning produces."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..problem import Gpu
from ..runtime.compiler import KernelSource
from ..runtime.launch import Launch
from ..tuning.choice import Choice, ChoiceSpace

INCLUDE_FOLDER = Path(__file__).parent
_SCRATCH_ALIGNMENT = 256


def kernel_source(name: str, text: str, gpu: Gpu) -> KernelSource:
    major, minor = gpu.capability
    return KernelSource(name, text, f"sm_{major}{minor}{'a' if major == 9 else ''}", INCLUDE_FOLDER)


@dataclass
class Program:
    """The launches of one call, in order, and the scratch memory that they share."""

    gpu: Gpu
    launches: list[Launch] = field(default_factory=list)
    scratch_bytes: int = 0
    copies: list[str] = field(default_factory=list)
    """Which operands are copied on the GPU, and why."""
    _in_use: int = 0

    def reserve(self, size: int) -> int:
        """Returns the offset of `size` fresh bytes of scratch memory."""
        offset = self._in_use
        self._in_use += size + -size % _SCRATCH_ALIGNMENT
        self.scratch_bytes = max(self.scratch_bytes, self._in_use)
        return offset

    @contextlib.contextmanager
    def scratch_scope(self) -> Iterator[None]:
        """What is reserved inside is free again for the launches that are added afterwards."""
        before = self._in_use
        yield
        self._in_use = before


class Planner(ChoiceSpace, Protocol):
    """The ways to compute one problem."""

    def build(self, choice: Choice) -> Program: ...
