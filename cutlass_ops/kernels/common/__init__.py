"""Kernels and argument packing that serve every GPU architecture."""
