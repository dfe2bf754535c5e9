"""Features at the active sites of a grid, and the maps that have been built for them."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..ops.build_map import map_of
from ..sparse import KernelMap
from ..sparse_maps import Geometry

_FACTS = "kind", "kernel_size", "stride", "padding", "dilation", "in_shape", "out_shape", "in_count"
_facts_of = operator.attrgetter(*_FACTS)


class _SiteMaps:
    """The submanifold maps of one set of sites, which layers share even without a key."""

    def __init__(self, indices: torch.Tensor, checked_in: tuple[int, ...] | None = None) -> None:
        self._indices, self._version = indices, self._version_of(indices)
        self.checked_in = checked_in
        self.maps: dict[Geometry, KernelMap] = {}

    @staticmethod
    def _version_of(indices: torch.Tensor) -> int | None:
        return None if indices.is_inference() else indices._version

    def are_for(self, indices: torch.Tensor) -> bool:
        return indices is self._indices and self._version_of(indices) == self._version


class SparseConvTensor:
    """`features` [N, C] at `indices` [N, 1 + axes], with the batch first. `grid` and `voxel_num` are only kept."""

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, KernelMap] | None = None,
    ) -> None:
        self.spatial_shape, self.batch_size = list(map(int, spatial_shape)), int(batch_size)
        if features.ndim != 2 or indices.shape != (features.shape[0], 1 + len(self.spatial_shape)):
            raise ValueError(
                f"features has shape {tuple(features.shape)} and indices {tuple(indices.shape)}; with spatial_shape "
                f"{self.spatial_shape} they must be [N, C] and [N, {1 + len(self.spatial_shape)}]"
            )
        self.features, self.indices, self.grid, self.voxel_num = features, indices, grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._sites = _SiteMaps(indices)

    def __repr__(self) -> str:
        return f"SparseConvTensor(features={tuple(self.features.shape)}, spatial_shape={self.spatial_shape})"

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> "SparseConvTensor":
        """Of [batch, *spatial, channels]. A site is active if any of its channels is not zero."""
        is_active = x.ne(0).any(dim=-1)
        return cls(x[is_active], is_active.nonzero().int(), x.shape[1:-1], len(x))

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        grid = self.features.new_zeros(self.batch_size, *self.spatial_shape, self.features.shape[1])
        grid[self.indices.long().unbind(1)] = self.features
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def replace_feature(self, feature: torch.Tensor) -> "SparseConvTensor":
        """It shares the indices and the maps."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), features=feature)
        return other

    def __add__(self, other: "SparseConvTensor | torch.Tensor") -> "SparseConvTensor":
        return self.replace_feature(self.features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__

    def find_indice_pair(self, key: Any) -> KernelMap | None:
        return self.indice_dict.get(key)

    def _own_sites(self) -> _SiteMaps:
        """Models assign to `indices`, and change them in place."""
        if not self._sites.are_for(self.indices):
            self._sites = _SiteMaps(self.indices)
        return self._sites

    def map_for(self, geometry: Geometry, key: Any) -> KernelMap:
        if (kmap := self.indice_dict.get(key)) is not None:
            given = geometry.kind, *geometry.rule[:4], geometry.in_shape, geometry.out_shape, self.indices.shape[0]
            if (first := _facts_of(kmap)) != given:
                name, before, now = next(row for row in zip(_FACTS, first, given, strict=True) if row[1] != row[2])
                raise ValueError(
                    f"indice_key {key!r} was first used with {name} {before}, and now with {now}; "
                    "give this layer another key"
                )
            return kmap
        sites = self._own_sites()
        kmap = sites.maps.get(geometry) or map_of(self.indices, geometry, sites.checked_in == geometry.in_shape)
        sites.checked_in = geometry.in_shape
        if geometry.kind == "submanifold":
            sites.maps[geometry] = kmap
        return kmap

    def through(self, kmap: KernelMap, features: torch.Tensor, key: Any = None) -> "SparseConvTensor":
        """The result of a layer, which keeps that layer's map under its key."""
        result = self.replace_feature(features)
        result.indice_dict = {**self.indice_dict} if key is None else {**self.indice_dict, key: kmap}
        if not kmap.kind.endswith("submanifold"):
            result.indices, result.spatial_shape = kmap.out_coords, list(kmap.out_shape)
            result._sites = _SiteMaps(kmap.out_coords, kmap.out_shape)
        return result
