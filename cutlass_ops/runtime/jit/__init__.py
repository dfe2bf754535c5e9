"""Compiles kernels with NVRTC, in this process or in workers, and caches them on disk."""
