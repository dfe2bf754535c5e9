"""Max pooling over the active sites of each window."""

from typing import Any

import torch

from ..ops.conv_geometry import whole_numbers
from ..sparse.maps import geometry_of
from .conv import ConvAlgo
from .modules import SparseModule
from .sites import LayerMap, untraced
from .tensor import SparseConvTensor


class _MaxPool(SparseModule):
    """The base of the max pooling layers. Inputs that tie for a maximum share its gradient."""

    _axes: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.kernel_size = list(whole_numbers("kernel_size", kernel_size, self._axes, 1))
        self.stride = list(whole_numbers("stride", kernel_size if stride is None else stride, self._axes, 1))
        self.padding = list(whole_numbers("padding", padding, self._axes, 0))
        self.dilation = list(whole_numbers("dilation", dilation, self._axes, 1))
        self.indice_key = indice_key

    @untraced
    def _map_for(self, x: SparseConvTensor) -> LayerMap:
        steps = self.kernel_size, self.stride, self.padding, self.dilation
        return x.map_for(geometry_of(x.spatial_shape, *steps, 0, "regular"), self.indice_key)

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.check_rows()
        kmap = self._map_for(x)
        taps, places = (kmap.neighbours >= 0).nonzero(as_tuple=True)
        values = x.features.index_select(0, kmap.neighbours[taps, places])
        targets = kmap.order[places].long()[:, None].expand_as(values)
        lowest = torch.full((kmap.out_count, values.shape[1]), -torch.inf, dtype=values.dtype, device=values.device)
        return x.through(kmap, lowest.scatter_reduce(0, targets, values, "amax"), self.indice_key)


class SparseMaxPool2d(_MaxPool):
    _axes = 2


class SparseMaxPool3d(_MaxPool):
    _axes = 3
