"""The facts about a GPU that planning depends on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """What planning needs to know about a GPU, which need not be present."""

    name: str
    capability: tuple[int, int]
    sm_count: int
    l2_bytes: int
    bytes_per_second: float
    clock_hz: float


H100 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 50 << 20, 3.352e12, 1.98e9)
"""The GPU that is planned for on a machine without one."""
