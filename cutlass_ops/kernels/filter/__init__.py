"""Kernels for filters of one channel: tiles in shared memory, resampling, and the taps of a Gaussian."""
