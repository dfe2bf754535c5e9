"""Sparse tensors: voxels, maps, convolution and pooling with their gradients, and a hash table."""

from .convolution import conv, conv_grad_input, conv_grad_weight
from .hash_table import HashTable
from .kernel_map import KernelMap
from .maps import build_map
from .pooling import global_pool, pool, pool_grad
from .voxels import Voxels, voxelize

__all__ = [
    "HashTable",
    "KernelMap",
    "Voxels",
    "build_map",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "global_pool",
    "pool",
    "pool_grad",
    "voxelize",
]
