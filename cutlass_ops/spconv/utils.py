"""From points to voxels and back, under the names in `spconv.pytorch.utils`."""

import torch

from .voxel_generators import PointToVoxel

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]


def gather_features_by_pc_voxel_id(
    seg_res_features: torch.Tensor, pc_voxel_id: torch.Tensor, invalid_value: float = 0
) -> torch.Tensor:
    """Gives each point its voxel's features, or `invalid_value` if its voxel is -1."""
    last_row = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, last_row])[pc_voxel_id.to(seg_res_features.device)]
