"""Max and average pooling over the active sites of each window, or of each sample, in torch's own operations."""

from typing import Any

import torch

from ..ops.conv_geometry import whole_numbers
from ..sparse.maps import geometry_of
from .conv import ConvAlgo
from .layer import MappedLayer
from .modules import SparseModule
from .repeats import per_site
from .sites import LayerMap, untraced
from .tensor import SparseConvTensor, check_sparse


def _pooled(
    features: torch.Tensor, sources: torch.Tensor | None, targets: torch.Tensor, count: int, reduction: str
) -> torch.Tensor:
    """Reduces row `sources[i]`, or else row i, into row `targets[i]` of `count` rows. Ties share a max's gradient."""
    if not features.is_floating_point():
        raise TypeError(f"features has dtype {features.dtype}; cast it to float16, bfloat16, float32 or float64")
    is_mean = reduction == "mean"
    values = features.to(torch.promote_types(features.dtype, torch.float32)) if is_mean else features
    values = values if sources is None else values.index_select(0, sources)
    start = values.new_full((count, values.shape[1]), 0 if is_mean else -torch.inf)
    places = targets.long()[:, None].expand_as(values)
    return start.scatter_reduce(0, places, values, reduction, include_self=not is_mean).to(features.dtype)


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
        taps, places = (kmap.neighbours >= 0).nonzero(as_tuple=True)
        features, sources = per_site(x.features, kmap.in_sites.repeats), kmap.neighbours[taps, places]
        pooled = _pooled(features, sources, kmap.order[places], kmap.out_count, self._reduction)
        return self._result(x, kmap, pooled, self.indice_key)


class SparseMaxPool(_WindowPool):
    """The maximum of each window's active sites, on `ndim` axes."""

    _reduction = "amax"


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
        samples = x.indices[:, 0].long()
        if (is_outside := (samples < 0) | (samples >= x.batch_size)).any():  # the scatter would end the CUDA context
            row = int(is_outside.nonzero()[0])
            raise ValueError(
                f"indices[{row}] has the batch index {int(samples[row])}, but batch_size is {x.batch_size}"
            )
        is_empty = is_outside.new_ones(x.batch_size, 1).index_fill(0, samples, False)
        return _pooled(x.features, None, samples, x.batch_size, self._reduction).masked_fill(is_empty, 0)


class SparseGlobalMaxPool(_GlobalPool):
    _reduction = "amax"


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
