"""Adds features by site, for two sparse tensors whose rows differ."""

import torch


def sum_by_site(
    features: tuple[torch.Tensor, torch.Tensor], indices: tuple[torch.Tensor, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Adds two sparse tensors. Returns features and indices: the first one's rows, then those that only the second has.

    It waits for the GPU. If the second operand adds no site, the indices are the first one's own tensor.
    """
    first, second = indices
    sites, site_of_row = torch.cat(indices).unique(dim=0, return_inverse=True)
    of_first, of_second = site_of_row.split([len(first), len(second)])
    for own in (of_first, of_second):
        repeated = sites[own.bincount(minlength=len(sites)) > 1]
        if len(repeated):
            raise ValueError(
                f"an operand of + has the site {repeated[0].tolist()} twice, so rows cannot be paired by site; "
                "merge duplicate voxels first"
            )

    row_of_site = site_of_row.new_full((len(sites),), -1)
    row_of_site[of_first] = torch.arange(len(first), device=first.device)
    rows = row_of_site[of_second]
    is_new = rows < 0
    added = second[is_new]
    rows = torch.where(is_new, len(first) - 1 + is_new.cumsum(0), rows)

    padded = torch.nn.functional.pad(features[0], (0, 0, 0, len(added)))
    placed = features[1].new_zeros(len(padded), features[1].shape[1]).index_copy(0, rows, features[1])
    return padded + placed, torch.cat([first, added]) if len(added) else first
