"""Reductions along the lines of a product: inside its kernel, or of values that are stored."""
