"""Operands that are read through indices, a sparse map or im2col, and are never stored as matrices."""
