"""Sparse convolution, its maps, and the hash table."""
