"""Tells whether a tensor of indices still holds the rows that a map was built for, usually without reading it."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch

from ..frontends.torch_modes import hidden
from ..sparse import KernelMap
from ..sparse.merging import DistinctSites

_SOLE_OWNER = 2
"""The use count of a storage that one tensor has: that tensor, and the Python object that asks."""


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Has torch.compile call a function as it is. Keeping maps goes by the identity and the version of tensors."""
    disabled = torch._disable_dynamo(function)  # its first call imports the compiler, which takes a second

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (disabled if torch.compiler.is_compiling() else function)(*arguments)

    return call


def _with_version_counter(indices: torch.Tensor) -> torch.Tensor:
    """An inference tensor as a normal one, which counts its changes in place.

    It is converted where it lies, so that the caller's own name for it is watched too. If it has views, which would
    go on writing uncounted, the result is a copy.
    """
    with hidden(), torch.inference_mode(False):
        storage = indices.untyped_storage()
        if type(indices) is torch.Tensor and torch._C._storage_Use_Count(storage._cdata) == _SOLE_OWNER:
            normal = indices.new_empty(0).set_(storage, indices.storage_offset(), indices.shape, indices.stride())
            vars(normal).update(vars(indices))
            try:
                torch.utils.swap_tensors(indices, normal)
            except RuntimeError:  # something else refers to it
                return indices.clone()
            return indices
        return indices.clone()


def _have_equal_rows(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two index tensors are equal. Waits for the GPU, unless shapes differ or they view the same elements."""
    if a.shape != b.shape or a.device != b.device:
        return False
    if (a.data_ptr(), a.stride(), a.dtype) == (b.data_ptr(), b.stride(), b.dtype):
        return True
    with hidden():
        return bool((a == b).all())


class Sites:
    """The rows that a tensor of indices held at one moment.

    Equal origins prove equal rows. An origin is a token, followed by the geometries of the layers passed since.
    """

    repeats: DistinctSites | None = None
    """Set once a map has found that sites repeat. Every map of these rows is then a map of the distinct sites."""

    def __init__(self, indices: torch.Tensor, origin: tuple[Any, ...] | None = None) -> None:
        self.indices = _with_version_counter(indices) if indices.is_inference() else indices
        self._version, self.origin = self.indices._version, origin or (object(),)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.indices, self.origin, self.are_unchanged(), self.repeats  # a loaded tensor counts versions anew

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        indices, origin, are_unchanged, self.repeats = state
        Sites.__init__(self, indices, origin)
        if not are_unchanged:
            self._version = -1

    def are_unchanged(self) -> bool:
        return self.indices._version == self._version

    def are_in(self, indices: torch.Tensor) -> bool:
        """Whether `indices` is the tensor that was noted, and still has those rows."""
        if indices is self.indices:
            return indices._version == self._version
        return indices.is_inference() and self.are_unchanged() and _have_equal_rows(indices, self.indices)

    def match(self, current: "Sites") -> bool:
        """Whether `current`, which is unchanged, has the same sites as these, in the same order."""
        if self.origin != current.origin:
            is_same = self.indices is current.indices
            if not (self.are_unchanged() and (is_same or _have_equal_rows(self.indices, current.indices))):
                return False
            current.origin = self.origin
        current.repeats = current.repeats or self.repeats
        return True


_fields_of = operator.attrgetter(*(field.name for field in fields(KernelMap)))


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class LayerMap(KernelMap):
    """A map that knows its rows. It travels in `indice_dict`, which is all that a tensor built by hand is given."""

    in_sites: Sites
    out_sites: Sites

    @classmethod
    def of(cls, kmap: KernelMap, in_sites: Sites, out_sites: Sites) -> "LayerMap":
        return cls(*_fields_of(kmap), in_sites=in_sites, out_sites=out_sites)

    def inverse(self) -> "LayerMap":
        return self.of(KernelMap.inverse(self), self.out_sites, self.in_sites)
