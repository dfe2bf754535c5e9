"""Runs an older architecture's plans and device code on the GPU at hand, whose driver compiles their PTX."""

from dataclasses import replace

from cutlass_ops.kernels import program
from cutlass_ops.runtime import device

ARCHITECTURES = {"sm_80": (8, 0), "sm_89": (8, 9)}


def as_ptx(source):
    return replace(source, arch=source.arch.replace("sm_", "compute_"))


def install(arch):
    """For the rest of this process, before a device is opened. Processes that tests start use the real architecture."""
    describe, source = device.describe, program.KernelSource

    def posing(ordinal):
        return replace(real := describe(ordinal), name=f"{real.name} as {arch}", capability=ARCHITECTURES[arch])

    device.describe, program.KernelSource = posing, lambda *facts: as_ptx(source(*facts))
