"""For tests that pin a tile, and should run on whichever family is in use."""

from cutlass_ops import settings
from cutlass_ops.diagnostics.explanation import gpu_for
from cutlass_ops.kernels.architectures import HOPPER


def own_tile(hopper_tile):
    is_portable = settings.forces_portable_family() or gpu_for(None).capability != HOPPER
    return "64x64_portable" if hopper_tile and is_portable else hopper_tile
