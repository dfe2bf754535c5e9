"""Stands in for `spconv.pytorch`: a model changes that one import, and loads its checkpoints."""

from . import conv, modules, pool
from .conv import (
    ConvAlgo,
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from .modules import Identity, SparseModule, SparseSequential
from .pool import SparseMaxPool2d, SparseMaxPool3d
from .tensor import SparseConvTensor

__all__ = [
    "ConvAlgo",
    "Identity",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "conv",
    "modules",
    "pool",
]
