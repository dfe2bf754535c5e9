"""What the convolution and pooling layers share: their number of axes, and the record of their largest result."""

from typing import Any

import torch

from ..problems.sparse_maps import MOST_AXES
from .modules import SparseModule
from .sites import LayerMap
from .tensor import SparseConvTensor, check_sparse

_MOST_VOXELS = "max_num_voxels_during_training"
"""The name of the buffer in spconv's checkpoints."""


def _keep_count_if_absent(layer: "MappedLayer", state: dict[str, Any], prefix: str, *_: Any) -> None:
    state.setdefault(prefix + _MOST_VOXELS, layer.get_max_num_voxels())


class MappedLayer(SparseModule):
    """The base of the layers that work through a kernel map."""

    kernel_size: list[int]

    def __init__(self, ndim: int, record_voxel_count: bool, name: str | None) -> None:
        super().__init__(name)
        if not 1 <= ndim <= MOST_AXES:
            raise ValueError(
                f"{type(self).__name__} has {ndim} spatial axes, and the kernels that build maps handle 1 to 4; "
                "if the filter does not span an axis, fold that axis into the batch index"
            )
        self.ndim = ndim
        if record_voxel_count:
            self.register_buffer(_MOST_VOXELS, torch.zeros(1, dtype=torch.int32))
            self.register_load_state_dict_pre_hook(_keep_count_if_absent)

    def get_max_num_voxels(self) -> torch.Tensor | None:
        """The most rows that a result of this layer has had, if it records them."""
        return self._buffers.get(_MOST_VOXELS)

    def _check_input(self, x: SparseConvTensor) -> None:
        check_sparse("the input", x)
        if len(x.spatial_shape) != (axes := len(self.kernel_size)):  # a pooling layer saved by 0.1 has no ndim
            raise ValueError(f"the input has spatial_shape {x.spatial_shape}, but the layer has {axes} axes")

    def _result(self, x: SparseConvTensor, kmap: LayerMap, features: torch.Tensor, key: Any) -> SparseConvTensor:
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=kmap.out_count)
        return x.through(kmap, features, key)
