"""Runs layers on indices in which some sites repeat. The map is built for the distinct sites, and rows are gathered."""

import warnings
from typing import NamedTuple

import numpy as np
import torch

from .. import gemm, sparse
from ..frontends.torch_modes import hidden
from ..reference.sparse import RepeatedSitesError

_has_warned = False


class Repeats(NamedTuple):
    """How the rows of some indices relate to their distinct sites, which are in the order of their lowest rows."""

    distinct: torch.Tensor
    lowest_rows: torch.Tensor
    site_of_row: torch.Tensor

    @classmethod
    def of(cls, indices: torch.Tensor, found: RepeatedSitesError) -> "Repeats":
        """Takes the repeats that the check of a map has found, and warns once in a process."""
        global _has_warned
        if not _has_warned:  # Python's own filter forgets what it has shown whenever a library changes the filters
            warnings.warn(
                "the indices of a SparseConvTensor hold some sites more than once. Layers read a neighbouring site "
                "from its lowest row, and are slower; merge duplicate voxels to avoid both",
                stacklevel=2,
            )
            _has_warned = True
        is_lowest = found.lowest_of_row == np.arange(len(indices))
        with hidden(), torch.inference_mode(False):
            lowest_rows, site_of_row = (
                torch.as_tensor(rows, device=indices.device)
                for rows in (np.flatnonzero(is_lowest), (is_lowest.cumsum() - 1)[found.lowest_of_row])
            )
            return cls(indices[lowest_rows], lowest_rows, site_of_row)


def per_site(features: torch.Tensor, repeats: Repeats | None) -> torch.Tensor:
    """The features of each site's lowest row."""
    return features.index_select(0, repeats.lowest_rows) if repeats else features


def per_row(features: torch.Tensor, repeats: Repeats | None) -> torch.Tensor:
    """Each site's features, copied to all of its rows."""
    return features[repeats.site_of_row] if repeats else features  # index_select's gradient adds in no fixed order


def submanifold_conv(
    features: torch.Tensor, weight: torch.Tensor, kmap: sparse.KernelMap, bias: torch.Tensor | None, repeats: Repeats
) -> torch.Tensor:
    """A submanifold convolution whose centre tap reads each row itself, and whose other taps read lowest rows.

    One map cannot do this: in the input gradient, a tap would lead to several rows.
    """
    taps = weight.flatten(1, -2)
    centre, neighbours = taps.shape[1] // 2, None
    if centre or kmap.kernel_size != weight.shape[1:-1]:  # conv refuses a weight that does not fit the map
        hollow = taps.clone()
        hollow[:, centre] = 0
        neighbours = per_row(sparse.conv(per_site(features, repeats), hollow.view(weight.shape), kmap), repeats)
    return gemm(features, taps[:, centre].T, c=neighbours, bias=bias)
