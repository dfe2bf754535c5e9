"""Features at the active sites of a grid, and the maps that have been built for them."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..problems.sparse_maps import Geometry
from ..sparse import KernelMap, pool
from ..sparse.map_building import BadSitesError
from ..sparse.maps import explained, map_of
from ..sparse.merging import distinct_sites
from .repeats import per_site, repeats_of
from .sites import LayerMap, Sites, untraced

_FACTS = "kind", "kernel_size", "stride", "padding", "dilation", "in_shape", "out_shape"
_facts_of = operator.attrgetter(*_FACTS)


class _SiteMaps:
    """The submanifold maps of one set of sites, which layers share even without a key. Pickles name this class."""

    sites: Sites | None = None
    """The sites that the maps are for, as the first layer noted them."""

    def __init__(self, sites: Sites | None = None, checked_in: tuple[int, ...] | None = None) -> None:
        self.sites, self.checked_in = sites, checked_in
        self.maps: dict[Geometry, LayerMap] = {}


def _distinct_map(sites: Sites, geometry: Geometry, are_checked: bool) -> KernelMap:
    """The map of the distinct sites. The check that a first map makes anyway finds repeats, at no cost otherwise."""
    try:
        return map_of(sites.repeats.coords if sites.repeats else sites.indices, geometry, are_checked)
    except BadSitesError:
        if sites.repeats or not (repeats := repeats_of(sites.indices, geometry.in_shape)):
            raise explained(sites.indices, geometry) from None
    sites.repeats = repeats
    return _distinct_map(sites, geometry, False)


class SparseConvTensor:
    """`features` [N, C] at `indices` [N, 1 + axes], with the batch first.

    `grid`, `voxel_num`, `benchmark_record` and the attributes below have no effect. Models copy them, so they are kept.
    """

    benchmark: bool = False
    force_algo: Any = None
    int8_scale: Any = None
    thrust_allocator: Any = None
    _timer: Any = None

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, KernelMap] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        if enable_timer:
            raise ValueError("enable_timer is set, but the stand-in has no timer; use cutlass_ops.profile")
        self.spatial_shape, self.batch_size = list(map(int, spatial_shape)), int(batch_size)
        if features.ndim != 2 or indices.shape != (features.shape[0], 1 + len(self.spatial_shape)):
            raise ValueError(
                f"features has shape {tuple(features.shape)} and indices {tuple(indices.shape)}; with spatial_shape "
                f"{self.spatial_shape} they must be [N, C] and [N, {1 + len(self.spatial_shape)}]"
            )
        self.features, self.indices, self.grid, self.voxel_num = features, indices, grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark, self.force_algo, self._sites = benchmark, force_algo, _SiteMaps()
        self.benchmark_record: dict[str, Any] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"benchmark_record": {}, **state})
        for key in self.indice_dict:  # before the loaded indices can be changed
            self._keyed_map(key)

    def __repr__(self) -> str:
        return f"SparseConvTensor(features={tuple(self.features.shape)}, spatial_shape={self.spatial_shape})"

    @property
    def _features(self) -> torch.Tensor:
        """spconv's private name for `features`, which models assign to."""
        return self.features

    @_features.setter
    def _features(self, features: torch.Tensor) -> None:
        self.features = features

    @property
    def spatial_size(self) -> int:
        """The number of sites in one sample's grid."""
        return math.prod(self.spatial_shape)

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> "SparseConvTensor":
        """Converts a dense [batch, *spatial, channels]. A site is active if any of its channels is not zero."""
        is_active = x.ne(0).any(dim=-1)
        return cls(x[is_active], is_active.nonzero().int(), x.shape[1:-1], len(x))

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        self.check_rows()
        grid = self.features.new_zeros(self.batch_size, *self.spatial_shape, self.features.shape[1])
        sites = self._sites.sites
        repeats = sites.repeats if sites and sites.repeats and sites.are_in(self.indices) else None
        grid[(repeats.coords if repeats else self.indices).long().unbind(1)] = per_site(self.features, repeats)
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def replace_feature(self, feature: torch.Tensor) -> "SparseConvTensor":
        """A tensor with other features that shares the indices and maps. With other rows, assign `indices` next."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), features=feature)
        return other

    def shadow_copy(self) -> "SparseConvTensor":
        """Another tensor that shares the features, the indices and the maps."""
        return self.replace_feature(self.features)

    def __add__(self, other: "SparseConvTensor | torch.Tensor") -> "SparseConvTensor":
        """Adds another sparse tensor by site, or anything else to the features."""
        if not isinstance(other, SparseConvTensor):
            return self.replace_feature(self.features + other)
        if self.has_the_sites_of(other):
            return self.replace_feature(self.features + other.features)
        return sum_by_site(sparse_operands("+", [self, other]))

    __radd__ = __add__

    def find_indice_pair(self, key: Any) -> KernelMap | None:
        return self.indice_dict.get(key)

    def check_rows(self) -> None:
        """Raises unless each site has one row of features.

        `replace_feature` cannot check this, since models assign the indices after it.
        """
        if self.features.ndim != 2 or self.features.shape[0] != self.indices.shape[0]:
            raise ValueError(
                f"features has shape {tuple(self.features.shape)}, but indices has {self.indices.shape[0]} rows; "
                "each site needs one row of features"
            )

    def _own_sites(self) -> Sites:
        """The present rows, with `_sites` made to fit. Models assign to `indices`, and change them in place."""
        shared = self._sites
        if shared.sites is None:
            shared.sites, shared.checked_in, shared.maps = Sites(self.indices), None, {}
        elif not shared.sites.are_in(self.indices):
            self._sites = _SiteMaps(sites := Sites(self.indices))
            return sites
        return shared.sites

    def has_the_sites_of(self, other: "SparseConvTensor") -> bool:
        """Whether two tensors have the same sites in the same order."""
        return self.indices is other.indices or self._sites_match(other)

    @untraced
    def _sites_match(self, other: "SparseConvTensor") -> bool:
        return self._own_sites().match(other._own_sites())

    def _keyed_map(self, key: Any) -> LayerMap | None:
        kmap = self.indice_dict.get(key)
        if kmap is not None and not isinstance(kmap, LayerMap):  # from build_map, or from a pickle
            ends = (Sites(torch.as_tensor(coords)) for coords in (kmap.in_coords, kmap.out_coords))
            kmap = self.indice_dict[key] = LayerMap.of(kmap, *ends)
        return kmap

    def map_for(self, geometry: Geometry, key: Any) -> LayerMap:
        """The map under `key` if it is for these rows, and otherwise one that is."""
        sites, keeps_sites = self._own_sites(), geometry.kind == "submanifold"
        if keyed := self._keyed_map(key):
            given = geometry.kind, *geometry.rule[:4], geometry.in_shape, geometry.out_shape
            if (first := _facts_of(keyed)) != given:
                name, before, now = next(row for row in zip(_FACTS, first, given, strict=True) if row[1] != row[2])
                raise ValueError(
                    f"indice_key {key!r} was first used with {name} {before}, and now with {now}; "
                    "give this layer another key"
                )
            if keeps_sites and keyed.in_sites is sites:
                return keyed
        shared = self._sites
        if kmap := shared.maps.get(geometry):
            return kmap
        if keyed and keyed.in_sites.match(sites) and (keeps_sites or keyed.out_sites.are_unchanged()):
            return keyed
        built = _distinct_map(sites, geometry, shared.checked_in == geometry.in_shape)
        shared.checked_in = geometry.in_shape
        if not keeps_sites:
            return LayerMap.of(built, sites, Sites(built.out_coords, (*sites.origin, geometry)))
        kmap = shared.maps[geometry] = LayerMap.of(built, sites, sites)
        return kmap

    def inverse_map_for(self, key: Any) -> LayerMap:
        """The map that leads back through the layer that has `key`, whose output rows these must be."""
        if not (keyed := self._keyed_map(key)):
            raise ValueError(f"indice_key is {key!r}, but no earlier layer has that key, so none can be inverted")
        if not keyed.out_sites.match(self._own_sites()):
            raise ValueError(
                f"the input's {self.indices.shape[0]} rows are not the {len(keyed.out_sites.indices)} that the "
                f"layer with indice_key {key!r} gave; an inverse layer needs those sites, unchanged and in their order"
            )
        if keyed.kind != "submanifold" and not keyed.in_sites.are_unchanged():
            raise ValueError(
                f"the indices that went into the layer with indice_key {key!r} have since been changed in place, "
                "so an inverse layer cannot return to them; change a clone"
            )
        return keyed.inverse()

    def through(self, kmap: LayerMap, features: torch.Tensor, key: Any = None) -> "SparseConvTensor":
        """The result of a layer, which keeps that layer's map under its key."""
        result = self.replace_feature(features)
        result.indice_dict = {**self.indice_dict} if key is None else {**self.indice_dict, key: kmap}
        if not kmap.kind.endswith("submanifold"):
            result.indices, result.spatial_shape = kmap.out_sites.indices, list(kmap.out_shape)
            result._sites = _SiteMaps(kmap.out_sites, kmap.out_shape)
        elif sites := self._sites.sites:
            result.indices = sites.indices  # a copy, if changes to the input's could not be watched
        return result


def check_sparse(name: str, x: Any) -> None:
    if not isinstance(x, SparseConvTensor):
        raise TypeError(f"{name} is of type {type(x).__name__}; pass a SparseConvTensor")


def sparse_operands(user: str, tensors: Any) -> Sequence[SparseConvTensor]:
    """Checks that `user` was given a list of sparse tensors in one grid, and returns it."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"the input of {user} is of type {type(tensors).__name__}; pass a list of SparseConvTensors")
    if not tensors:
        raise ValueError(f"{user} was given no tensors, and needs at least one")
    for place, x in enumerate(tensors):
        check_sparse(f"tensor {place} of {user}", x)
        x.check_rows()
    if len(grids := {(x.batch_size, tuple(x.spatial_shape)) for x in tensors}) > 1:
        raise ValueError(f"the tensors of {user} must share batch_size and spatial_shape, and have {sorted(grids)}")
    return tensors


def check_widths(tensors: Sequence[SparseConvTensor]) -> None:
    if len(widths := {own.features.shape[1] for own in tensors}) > 1:
        raise ValueError(f"the tensors to add have {sorted(widths)} channels, and must all have the same number")


def sum_by_site(tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
    """Adds tensors in one grid. The result has each site once, in the order of the rows. It waits for the GPU."""
    check_widths(tensors)
    first = tensors[0]
    coords, _, segments = distinct_sites(torch.cat([own.indices for own in tensors]), first.spatial_shape)
    result = first.replace_feature(pool(torch.cat([own.features for own in tensors]), segments, "sum"))
    if not torch.equal(coords := coords.to(first.indices.dtype), first.indices):  # or else its maps still serve
        result.indices = coords
    return result
