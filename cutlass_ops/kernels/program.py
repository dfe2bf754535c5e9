"""What a kernel family must offer, and what it produces."""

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

    def reserve(self, size: int) -> int:
        """Returns the offset of `size` fresh bytes of scratch memory."""
        offset = self.scratch_bytes
        self.scratch_bytes += size + -size % _SCRATCH_ALIGNMENT
        return offset


class Planner(ChoiceSpace, Protocol):
    """One family's ways to compute one problem."""

    def build(self, choice: Choice) -> Program: ...
