"""For tests that pin a tile, and should run on whichever family is in use."""

from cutlass_ops import settings
from cutlass_ops.diagnostics.explanation import gpu_for
from cutlass_ops.kernels.architectures import HOPPER
from cutlass_ops.kernels.sm80.tile import SUFFIXES
from cutlass_ops.planning.reduction.planner import SUFFIX


def own_tile(tile):
    is_portable = settings.forces_portable_family() or gpu_for(None).capability != HOPPER
    if tile and tile.endswith(SUFFIX):
        return own_tile(tile.removesuffix(SUFFIX)) + SUFFIX
    return "64x64_portable" if is_portable and tile and not tile.endswith(SUFFIXES) else tile
