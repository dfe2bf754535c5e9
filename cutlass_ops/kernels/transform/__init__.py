"""Kernels before and after a product: conversions, aligned copies, the BF16x3 split and the split-K reduction."""
