"""Tools for finding memory faults."""

from .dispatch.memory_map import MemoryMap

__all__ = ["MemoryMap"]
