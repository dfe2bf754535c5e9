"""Runs layers on indices in which some sites repeat. The map is built for the distinct sites, and rows are gathered."""

import functools
import warnings

import torch

from .. import gemm, sparse
from ..frontends.torch_modes import hidden
from ..sparse.merging import DistinctSites, distinct_sites

_has_warned = False


def repeats_of(indices: torch.Tensor, spatial_shape: tuple[int, ...]) -> DistinctSites | None:
    """The distinct sites of indices that a map has refused, or None if no site repeats. It warns once in a process."""
    global _has_warned
    with hidden(), torch.inference_mode(False):
        found = distinct_sites(indices, spatial_shape)
    if found.segments.out_count == len(indices):
        return None
    if not _has_warned:  # Python's own filter forgets what it has shown whenever a library changes the filters
        warnings.warn(
            "the indices of a SparseConvTensor hold some sites more than once. Layers read a neighbouring site "
            "from its lowest row, and are slower; merge duplicate voxels to avoid both",
            stacklevel=2,
        )
        _has_warned = True
    return found


def per_site(features: torch.Tensor, repeats: DistinctSites | None) -> torch.Tensor:
    """The features of each site's lowest row."""
    return sparse.pool(features, repeats.segments, "first") if repeats else features


def per_row(features: torch.Tensor, repeats: DistinctSites | None) -> torch.Tensor:
    """Each site's features, copied to all of its rows. That is the transpose of a sum by site."""
    return sparse.pool_grad(features, repeats.segments, "sum") if repeats else features


def submanifold_conv(
    features: torch.Tensor,
    weight: torch.Tensor,
    kmap: sparse.KernelMap,
    bias: torch.Tensor | None,
    repeats: DistinctSites,
) -> torch.Tensor:
    """A submanifold convolution whose centre tap reads each row itself, and whose other taps read lowest rows.

    One map cannot do this: in the input gradient, a tap would lead to several rows.
    """
    taps = weight.flatten(1, -2)
    centre, neighbours = taps.shape[1] // 2, None
    if centre or kmap.kernel_size != weight.shape[1:-1]:  # conv refuses a weight that does not fit the map
        hollow = taps.clone()
        hollow[:, centre] = 0
        wide = functools.reduce(torch.promote_types, (features.dtype, weight.dtype, torch.float32))  # to round once
        sums = sparse.conv(per_site(features, repeats), hollow.view(weight.shape), kmap, out_dtype=wide)
        neighbours = per_row(sums, repeats)
    return gemm(features, taps[:, centre].T, c=neighbours, bias=bias)
