"""Sparse convolution: maps, the convolution and its gradients, and a hash table."""

from .ops.build_map import build_map
from .ops.hash_table import HashTable
from .ops.kernel_map import KernelMap
from .ops.sparse_conv import conv, conv_grad_input, conv_grad_weight

__all__ = ["HashTable", "KernelMap", "build_map", "conv", "conv_grad_input", "conv_grad_weight"]
