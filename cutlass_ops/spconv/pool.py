"""Max and average pooling over the active sites of each window, or of each sample."""

from typing import Any

import torch

from .. import sparse
from ..ops.conv_geometry import whole_numbers
from ..sparse.maps import geometry_of
from .conv import ConvAlgo
from .layer import MappedLayer
from .modules import SparseModule
from .repeats import per_site
from .sites import LayerMap, untraced
from .tensor import SparseConvTensor, check_sparse


class _WindowPool(MappedLayer):
    """The base of the layers that pool windows. Their output sites are those of a regular convolution."""

    _reduction: str

    def __init__(
        self,
        ndim: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        *,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(ndim, record_voxel_count, name)
        self.kernel_size = list(whole_numbers("kernel_size", kernel_size, ndim, 1))
        self.stride = list(whole_numbers("stride", kernel_size if stride is None else stride, ndim, 1))
        self.padding = list(whole_numbers("padding", padding, ndim, 0))
        self.dilation = list(whole_numbers("dilation", dilation, ndim, 1))
        self.indice_key = indice_key

    @untraced
    def _map_for(self, x: SparseConvTensor) -> LayerMap:
        steps = self.kernel_size, self.stride, self.padding, self.dilation
        return x.map_for(geometry_of(x.spatial_shape, *steps, 0, "regular"), self.indice_key)

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        self._check_input(x)
        x.check_rows()
        kmap = self._map_for(x)
        pooled = sparse.pool(per_site(x.features, kmap.in_sites.repeats), kmap, self._reduction)
        return self._result(x, kmap, pooled, self.indice_key)


class SparseMaxPool(_WindowPool):
    """The maximum of each window's active sites, on `ndim` axes."""

    _reduction = "max"


class SparseAvgPool(_WindowPool):
    """The mean of each window's active sites, on `ndim` axes. Inactive sites do not count as zeros."""

    _reduction = "mean"


class _FixedAxes(_WindowPool):
    """The constructor of the pooling layers whose name gives their axes. Their stride defaults to the window."""

    _axes: int

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        steps = kernel_size, stride, padding, dilation
        super().__init__(self._axes, *steps, indice_key, record_voxel_count=record_voxel_count, name=name)


class _GlobalPool(SparseModule):
    """The base of the layers that pool each sample's rows into a dense [batch_size, C]. An empty sample gives zeros."""

    _reduction: str

    def forward(self, x: SparseConvTensor) -> torch.Tensor:
        check_sparse("the input", x)
        x.check_rows()
        return sparse.global_pool(x.features, x.indices[:, 0], x.batch_size, self._reduction)


class SparseGlobalMaxPool(_GlobalPool):
    _reduction = "max"


class SparseGlobalAvgPool(_GlobalPool):
    _reduction = "mean"


class SparseMaxPool1d(_FixedAxes, SparseMaxPool):
    _axes = 1


class SparseMaxPool2d(_FixedAxes, SparseMaxPool):
    _axes = 2


class SparseMaxPool3d(_FixedAxes, SparseMaxPool):
    _axes = 3


class SparseMaxPool4d(_FixedAxes, SparseMaxPool):
    _axes = 4


class SparseAvgPool1d(_FixedAxes, SparseAvgPool):
    _axes = 1


class SparseAvgPool2d(_FixedAxes, SparseAvgPool):
    _axes = 2


class SparseAvgPool3d(_FixedAxes, SparseAvgPool):
    _axes = 3
