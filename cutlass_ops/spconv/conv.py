"""The sparse convolution layers, under spconv's names."""

import enum
import functools
import math
from typing import Any

import torch
from torch import nn

from .. import sparse
from ..ops.conv_geometry import whole_numbers
from ..problems.sparse_maps import Geometry
from ..sparse.maps import geometry_of
from . import repeats
from .functional import sparse_add
from .layer import MappedLayer
from .sites import LayerMap, untraced
from .tensor import SparseConvTensor, check_sparse


class ConvAlgo(enum.Enum):
    """spconv's choice of algorithm, which is accepted and ignored."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvolution(MappedLayer):
    """The base of the convolution layers.

    Its weight is [out_channels, *kernel_size, in_channels]. Its accumulators are always float32 or wider.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(ndim, record_voxel_count and not (subm or inverse), name)
        if groups != 1:
            raise ValueError(f"groups is {groups}, and a sparse convolution has only one")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = list(whole_numbers("kernel_size", kernel_size, ndim, 1))
        self.stride = list(whole_numbers("stride", stride, ndim, 1))
        self.dilation = list(whole_numbers("dilation", dilation, ndim, 1))
        self.padding = list(whole_numbers("padding", padding, ndim, 0))
        self.output_padding = list(whole_numbers("output_padding", output_padding, ndim, 0))
        self.subm, self.transposed, self.inverse, self.indice_key, self.algo = (
            subm,
            transposed,
            inverse,
            indice_key,
            algo,
        )
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1) and not inverse

        shape, place = (out_channels, *self.kernel_size, in_channels), {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(torch.empty(shape, **place))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels, **place)) if bias else None)
        self.to(device=device).reset_parameters()  # moves the record of voxels too

    def reset_parameters(self) -> None:
        """Initialises the weight and bias as torch's dense convolutions do."""
        bound = 1 / math.sqrt(max(1, math.prod(self.weight.shape[1:])))
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return f"{self.in_channels}, {self.out_channels}, " + ", ".join(f"{n}={getattr(self, n)!r}" for n in names)

    def _geometry(self, sides: list[int]) -> Geometry:
        steps = map(tuple, (sides, self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding))
        return _geometry(self.subm, self.conv1x1, self.transposed, *steps)

    @untraced
    def _map_for(self, x: SparseConvTensor, key: Any) -> LayerMap:
        return x.inverse_map_for(self.indice_key) if self.inverse else x.map_for(self._geometry(x.spatial_shape), key)

    def forward(self, x: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        """The convolution of `x`, to which `add_input` is then added by site."""
        self._check_input(x)
        if add_input is not None:
            check_sparse("add_input", add_input)
        key = None if self.conv1x1 or self.inverse else self.indice_key
        kmap = self._map_for(x, key)
        weight = self.weight
        if self.conv1x1:  # spconv reads this buffer as [in, out], and its checkpoints were trained so
            weight = weight.reshape(self.in_channels, *self.kernel_size, self.out_channels).transpose(0, -1)
        if kmap.in_sites.repeats or kmap.out_sites.repeats:
            x.check_rows()
            features = _conv_with_repeats(x.features, weight, kmap, self.bias)
        else:
            features = sparse.conv(x.features, weight, kmap, self.bias)
        result = self._result(x, kmap, features, key)
        return result if add_input is None else sparse_add(result, add_input)


def _conv_with_repeats(features: torch.Tensor, weight: torch.Tensor, kmap: LayerMap, bias: Any) -> torch.Tensor:
    inputs, outputs = kmap.in_sites.repeats, kmap.out_sites.repeats
    if inputs and kmap.kind.endswith("submanifold"):
        return repeats.submanifold_conv(features, weight, kmap, bias, inputs)
    return repeats.per_row(sparse.conv(repeats.per_site(features, inputs), weight, kmap, bias), outputs)


@functools.lru_cache(1024)
def _geometry(subm: bool, conv1x1: bool, transposed: bool, *steps: tuple[int, ...]) -> Geometry:
    sides, taps, stride, padding, dilation, output_padding = steps
    if conv1x1 and not subm and any(padding + output_padding):  # spconv refuses it, so the weight has no known layout
        name, given = ("padding", padding) if any(padding) else ("output_padding", output_padding)
        raise ValueError(f"{name} is {given}, and must be 0 in a layer with one tap and no stride, as in spconv")
    if subm or conv1x1:
        return geometry_of(sides, taps, 1, 0, dilation, 0, "submanifold")
    if not transposed:
        return geometry_of(sides, taps, stride, padding, dilation, 0, "regular")
    undilated = geometry_of(sides, taps, stride, padding, 1, output_padding, "transposed")  # spconv's output size
    return undilated._replace(rule=undilated.rule._replace(dilations=dilation))


class _Layer(SparseConvolution):
    _axes: int
    _kind = ""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **more: Any,
    ) -> None:
        more.update(subm=self._kind == "subm", transposed=self._kind == "transposed", indice_key=indice_key, algo=algo)
        super().__init__(
            self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, **more
        )


class _InverseLayer(SparseConvolution):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: Any,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **more: Any,
    ) -> None:
        more.update(bias=bias, inverse=True, indice_key=indice_key, algo=algo)
        super().__init__(self._axes, in_channels, out_channels, kernel_size, **more)


class SubMConv1d(_Layer):
    _axes, _kind = 1, "subm"


class SubMConv2d(_Layer):
    _axes, _kind = 2, "subm"


class SubMConv3d(_Layer):
    _axes, _kind = 3, "subm"


class SubMConv4d(_Layer):
    _axes, _kind = 4, "subm"


class SparseConv1d(_Layer):
    _axes = 1


class SparseConv2d(_Layer):
    _axes = 2


class SparseConv3d(_Layer):
    _axes = 3


class SparseConv4d(_Layer):
    _axes = 4


class SparseConvTranspose1d(_Layer):
    _axes, _kind = 1, "transposed"


class SparseConvTranspose2d(_Layer):
    _axes, _kind = 2, "transposed"


class SparseConvTranspose3d(_Layer):
    _axes, _kind = 3, "transposed"


class SparseConvTranspose4d(_Layer):
    _axes, _kind = 4, "transposed"


class SparseInverseConv1d(_InverseLayer):
    _axes = 1


class SparseInverseConv2d(_InverseLayer):
    _axes = 2


class SparseInverseConv3d(_InverseLayer):
    _axes = 3


class SparseInverseConv4d(_InverseLayer):
    _axes = 4
