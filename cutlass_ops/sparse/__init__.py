"""Sparse convolution: maps, the convolution and its gradients, and a hash table."""

from .convolution import conv, conv_grad_input, conv_grad_weight
from .hash_table import HashTable
from .kernel_map import KernelMap
from .maps import build_map

__all__ = ["HashTable", "KernelMap", "build_map", "conv", "conv_grad_input", "conv_grad_weight"]
