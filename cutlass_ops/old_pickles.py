"""Lets the sparse maps in pickles of version 0.1 find their classes, which lay in other modules then."""

import functools
import importlib
import sys
from types import ModuleType

_MOVED = {
    "ops.kernel_map": ("sparse.kernel_map", ("KernelMap", "Direction")),
    "sparse_maps": ("problems.sparse_maps", ("Geometry", "LinkLayout", "Rule")),
}
"""For each module that such a pickle names, its present name and the classes that a pickle can hold."""


def _moved_class(module: str, names: tuple[str, ...], name: str) -> type:
    if name not in names:
        raise AttributeError(name)
    return getattr(importlib.import_module(f".{module}", __package__), name)


def register() -> None:
    for old, new in _MOVED.items():
        module = ModuleType(f"{__package__}.{old}")
        vars(module)["__getattr__"] = functools.partial(_moved_class, *new)
        sys.modules[module.__name__] = module
