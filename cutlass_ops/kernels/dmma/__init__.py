"""Hopper's kernel for float64 and complex128: TMA loads for DMMA, which is mma.sync on float64."""
