"""What planning needs to know of an architecture, beyond what the driver reports."""

from dataclasses import dataclass, replace

from ..problems.gpu import H100, Gpu

HOPPER = (9, 0)
SHARED_BYTES_RESERVED_PER_BLOCK = 1 << 10


@dataclass(frozen=True)
class Architecture:
    """The limits of one compute capability. Rates are multiply-adds per SM and cycle, at best."""

    shared_bytes: int
    """Shared memory per SM."""
    tensor_rate: int
    """The tensor cores' rate for 16-bit operands."""
    float32_rate: int
    float64_rate: int
    has_float8: bool
    portable_share: float = 1
    """The share of the tensor cores' rate that mma.sync can reach."""


_ARCHITECTURES = {
    (8, 0): Architecture(164 << 10, 1024, 64, 64, False),
    (8, 6): Architecture(100 << 10, 512, 128, 2, False),
    (8, 7): Architecture(164 << 10, 1024, 128, 2, False),
    (8, 8): Architecture(100 << 10, 512, 128, 2, False),
    (8, 9): Architecture(100 << 10, 512, 128, 2, True),
    (9, 0): Architecture(228 << 10, 2048, 128, 128, True, 0.62),
    (10, 0): Architecture(228 << 10, 4096, 128, 64, True, 0.25),
    (10, 3): Architecture(228 << 10, 4096, 128, 2, True, 0.25),
    (11, 0): Architecture(228 << 10, 4096, 128, 2, True, 0.25),
}
_ANY_LATER = Architecture(100 << 10, 512, 128, 2, True)
"""The limits assumed for an unlisted architecture: sm_120's, which has the least shared memory of any."""

_TYPICAL = (
    Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 108, 40 << 20, 2.039e12, 1.41e9),
    Gpu("NVIDIA A10", (8, 6), 72, 6 << 20, 0.6e12, 1.695e9),
    Gpu("NVIDIA L40S", (8, 9), 142, 96 << 20, 0.864e12, 2.52e9),
    H100,
    Gpu("NVIDIA B200", (10, 0), 148, 126 << 20, 7.7e12, 1.965e9),
    Gpu("NVIDIA GeForce RTX 5090", (12, 0), 170, 96 << 20, 1.792e12, 2.41e9),
)


def architecture_of(gpu: Gpu) -> Architecture:
    return _ARCHITECTURES.get(gpu.capability, _ANY_LATER)


def typical_gpu(capability: tuple[int, int]) -> Gpu:
    """A representative GPU of a compute capability, for planning on a machine that has none."""
    unlisted = replace(H100, name=f"an sm_{capability[0]}{capability[1]} GPU", capability=capability)
    return next((gpu for gpu in _TYPICAL if gpu.capability == capability), unlisted)
