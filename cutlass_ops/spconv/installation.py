"""Puts the stand-in into `sys.modules` under spconv's own names."""

import functools
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

from . import conv, modules, tensor, tensorview, voxel_generators

_VERSION = "2.3.8"
"""The release of spconv that the stand-in follows. Projects parse it as a float, so it can have no suffix."""


def _package(name: str, **names: Any) -> ModuleType:
    """A package with no path, so that a submodule which we lack is never found in a real spconv on disk."""
    package = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(package).update(names, __doc__=f"cutlass_ops's stand-in for {name}.")
    return package


@functools.cache
def _packages() -> dict[str, dict[str, ModuleType]]:
    """For spconv and for cumm, each module by its full name."""
    own = sys.modules[__name__.rpartition(".")[0]]
    public = {name: getattr(own, name) for name in own.__all__ if name != "install"}
    spconv = [
        _package("spconv", __version__=_VERSION, ConvAlgo=conv.ConvAlgo),
        _package("spconv.constants", ALL_WEIGHT_IS_KRSC=True, SPCONV_USE_DIRECT_TABLE=True),
        _package("spconv.core", ConvAlgo=conv.ConvAlgo),
        _package("spconv.utils", Point2VoxelCPU3d=voxel_generators.Point2VoxelCPU3d),
        _package("spconv.pytorch", **public),
        _package("spconv.pytorch.core", SparseConvTensor=tensor.SparseConvTensor),
        _package("spconv.pytorch.identity", Identity=modules.Identity),
    ]
    submodules = {f"spconv.pytorch.{name}": value for name, value in public.items() if isinstance(value, ModuleType)}
    return {
        "spconv": {package.__name__: package for package in spconv} | submodules,
        "cumm": {"cumm": _package("cumm"), "cumm.tensorview": tensorview},
    }


def _is_taken(name: str) -> bool:
    return sys.modules.get(name) not in (None, _packages()[name][name])


def install() -> None:
    """Makes `import spconv`, its submodules and `cumm.tensorview` give the stand-in, for the rest of the process.

    A second call changes nothing. A real cumm that is imported already stays, since its tensors work too.

    Raises:
        RuntimeError: another spconv is imported already.
    """
    if _is_taken("spconv"):
        place = getattr(sys.modules["spconv"], "__file__", None) or "an unknown place"
        raise RuntimeError(
            f"spconv is imported already, from {place}, and code that holds its classes cannot work with the "
            "stand-in's tensors; call cutlass_ops.spconv.install() before anything imports spconv"
        )
    for top, members in _packages().items():
        if not _is_taken(top):
            sys.modules.update(members)
            for name, module in members.items():
                if name != top:
                    parent, _, child = name.rpartition(".")
                    setattr(members[parent], child, module)
