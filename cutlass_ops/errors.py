"""Errors of the machine. Bad arguments raise TypeError, ValueError or IndexError instead."""


class CudaError(RuntimeError):
    """The driver or the compiler failed."""


class NoDeviceError(CudaError):
    """There is no GPU that this library can use."""


class OutOfMemoryError(CudaError, MemoryError):
    """The GPU's memory is exhausted. The next call may still succeed."""
