"""Kernels that are no part of a product: block updates, checks of indices and offsets, and a delay for timing."""
