"""Programs, which are the launches and scratch memory of one call, and the planners that build them."""

import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ..problems.arrays import SCRATCH_SLOT
from ..problems.gpu import Gpu
from ..runtime.arguments import Address
from ..runtime.jit.compiler import KernelSource
from ..runtime.launch import Launch
from ..tuning.choice import Choice, ChoiceSpace

INCLUDE_FOLDER = Path(__file__).parent
_SCRATCH_ALIGNMENT = 256


def kernel_source(name: str, text: str, gpu: Gpu, includes_cutlass: bool = False) -> KernelSource:
    major, minor = gpu.capability
    return KernelSource(name, text, f"sm_{major}{minor}{'a' if major == 9 else ''}", INCLUDE_FOLDER, includes_cutlass)


@dataclass
class Program:
    """The launches of one call, in order, and the scratch memory that they share."""

    gpu: Gpu
    launches: list[Launch] = field(default_factory=list)
    scratch_bytes: int = 0
    copies: list[str] = field(default_factory=list)
    """Which operands are copied on the GPU, and why."""
    made: dict[Hashable, Any] = field(default_factory=dict)
    """Copies that are still in scratch memory, for products that share an operand."""
    _in_use: int = 0
    _independent: int | None = None

    @property
    def bytes_in_use(self) -> int:
        return self._in_use

    def reserve(self, size: int) -> int:
        """Returns the offset of `size` fresh bytes of scratch memory."""
        offset = self._in_use
        self._in_use += size + -size % _SCRATCH_ALIGNMENT
        self.scratch_bytes = max(self.scratch_bytes, self._in_use)
        return offset

    def reserve_address(self, size: int) -> Address:
        """Returns a kernel's pointer to `size` fresh bytes of scratch memory."""
        return Address(SCRATCH_SLOT, self.reserve(size), (0, size))

    @contextlib.contextmanager
    def scratch_scope(self) -> Iterator[None]:
        """A scope whose scratch memory is free again for the launches that are added after it."""
        before = self._in_use, dict(self.made)
        yield
        self._in_use, self.made = before

    @contextlib.contextmanager
    def independent(self, is_so: bool = True) -> Iterator[None]:
        """A scope whose first launch may run beside the one before it: see Pdl in primitives.cuh."""
        if is_so:
            self._independent = len(self.launches)
        yield
        if is_so:
            self._independent = None

    @property
    def next_is_independent(self) -> bool:
        return self._independent == len(self.launches)


class Planner(ChoiceSpace, Protocol):
    """The choices for computing one problem, and the program that each builds."""

    def build(self, choice: Choice) -> Program: ...
