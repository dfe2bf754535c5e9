"""The stand-in for spconv, against dense layers whose results are masked to the active sites."""

import collections

import numpy as np
import pytest
import torch
from support.sparse_cases import random_sites
from torch import nn
from torch.nn import functional

import cutlass_ops.spconv as spconv
from cutlass_ops.spconv import tensor as tensor_module

SIDES = (7, 8, 9)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    torch.manual_seed(0)
    sites = torch.as_tensor(random_sites(np.random.default_rng(0), SIDES, 0.15), device=request.param)
    return spconv.SparseConvTensor(torch.randn(len(sites), 5).to(request.param, torch.float64), sites, SIDES, 2)


def occupancy(x):
    return x.replace_feature(torch.ones_like(x.features[:, :1])).dense()


def dense(layer, grid, **steps):
    return functional.conv3d(grid, layer.weight.movedim(-1, 1), layer.bias, **steps)


def test_a_u_net_and_its_gradients(x):
    net = spconv.SparseSequential(
        spconv.SubMConv3d(5, 8, 3, padding=7, indice_key="fine"),
        nn.ReLU(),
        down=spconv.SparseConv3d(8, 16, 3, 2, 1, indice_key="down"),
        middle=spconv.SubMConv3d(16, 16, (1, 3, 3), bias=False, algo=spconv.ConvAlgo.Native),
        up=spconv.SparseInverseConv3d(16, 8, 3, indice_key="down"),
        last=spconv.SubMConv3d(8, 4, 3, indice_key="fine"),
    ).to(x.features)
    result, given = net(x.replace_feature(x.features.requires_grad_())), [x.features, *net.parameters()]
    assert result.indices is x.indices

    fine = occupancy(x)
    coarse = functional.max_pool3d(fine, 3, 2, 1)
    grid = coarse * dense(net.down, (fine * dense(net[0], x.dense(), padding=1)).relu(), stride=2, padding=1)
    grid = coarse * dense(net.middle, grid, padding=(0, 1, 1))
    grid = fine * functional.conv_transpose3d(grid, net.up.weight.movedim(-1, 0), net.up.bias, 2, 1, (0, 1, 0))
    grid = fine * dense(net.last, grid, padding=1)
    torch.testing.assert_close(result.dense(), grid)
    gradients = (torch.autograd.grad(own.square().sum(), given) for own in (result.features, grid))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_transposed_layers_size_ignores_its_dilation(x, dilation):
    layer = spconv.SparseConvTranspose3d(5, 4, 3, 2, 1, dilation, bias=False).to(x.features)
    whole = functional.conv_transpose3d(x.dense(), layer.weight.movedim(-1, 0), None, 2, 1, dilation=dilation)
    torch.testing.assert_close(layer(x).dense(), whole[..., :13, :15, :17])


def test_a_filter_of_one_tap_is_read_as_spconv_reads_it(x):
    for kind in (spconv.SubMConv3d, spconv.SparseConv3d):
        layer = kind(5, 3, 1).to(x.features)
        assert layer.weight.shape == (3, 1, 1, 1, 5)
        torch.testing.assert_close(layer(x).features, x.features @ layer.weight.view(5, 3) + layer.bias)
    strided = spconv.SparseConv3d(5, 3, 1, 2, bias=False).to(x.features)
    torch.testing.assert_close(strided(x).dense(), dense(strided, x.dense(), stride=2))


def test_max_pooling_sees_only_active_sites(x):
    x = x.replace_feature((-x.features.abs()).requires_grad_())
    result = spconv.SparseMaxPool3d(3, 2, 1)(x)
    grid = functional.max_pool3d(x.dense().masked_fill(occupancy(x) == 0, -torch.inf), 3, 2, 1).nan_to_num(neginf=0)
    torch.testing.assert_close(result.dense(), grid)
    torch.testing.assert_close(
        *(torch.autograd.grad(own.square().sum(), x.features) for own in (result.features, grid))
    )


def test_two_axes_from_dense_and_sums(x):
    image = x.dense(channels_first=False)[:, 0]
    flat, layer = spconv.SparseConvTensor.from_dense(image), spconv.SparseConv2d(5, 3, 2, bias=False).to(image)
    expected = functional.conv2d(2 * image.movedim(-1, 1), layer.weight.movedim(-1, 1))
    torch.testing.assert_close(layer(flat + flat).dense(), expected)


def test_autocast_is_the_same_in_training_and_evaluation(x):
    layer, x = spconv.SubMConv3d(5, 16, 3).to(x.indices.device), x.replace_feature(x.features.float())
    with torch.autocast(x.indices.device.type, torch.bfloat16):
        trained = layer.train()(x).features
        with torch.inference_mode():
            evaluated = layer.eval()(x).features
    assert trained.dtype is torch.bfloat16
    assert torch.equal(trained, evaluated)
    torch.testing.assert_close(trained.float(), layer(x).features, atol=0.02, rtol=0.02)
    trained.sum().backward()
    assert layer.weight.grad.dtype is torch.float32


def test_no_voxels(x):
    layers = {"conv": spconv.SparseConv3d(5, 4, 2, 2), "norm": nn.BatchNorm1d(4), "pool": spconv.SparseMaxPool3d(2)}
    net = spconv.SparseSequential(collections.OrderedDict(layers)).to(x.features)
    result = net(spconv.SparseConvTensor(x.features[:0], x.indices[:0], SIDES, 2))
    assert (result.features.shape, result.spatial_shape) == ((0, 4), [1, 2, 2])
    result.features.sum().backward()
    assert not net.conv.weight.grad.any()
    assert list(net.state_dict())[:3] == ["conv.weight", "conv.bias", "norm.weight"]


@pytest.mark.parametrize(
    "norm", [nn.BatchNorm1d, nn.LayerNorm, nn.PReLU, lambda width: nn.GroupNorm(2, width), nn.RMSNorm]
)
def test_with_no_voxels_every_parameter_gets_a_zero_gradient(x, norm):
    net = spconv.SparseSequential(
        spconv.SubMConv3d(5, 4, 3),
        norm(4),
        spconv.SparseConv3d(4, 6, 3, 2, 1, indice_key="down"),
        spconv.SparseInverseConv3d(6, 6, 3, "down"),
        spconv.SparseConvTranspose3d(6, 4, 2, 2),
        spconv.SparseMaxPool3d(2),
        spconv.SubMConv3d(4, 4, 1),
        nn.ReLU(),
        nn.Linear(4, 7),
    ).to(x.features)
    statistics = {name: buffer.clone() for name, buffer in net.named_buffers() if "running" in name}
    empty = spconv.SparseConvTensor.from_dense(0 * x.dense(channels_first=False))
    result = net(empty.replace_feature(empty.features.requires_grad_()))
    assert result.features.shape == (0, 7)
    torch.testing.assert_close(grid := (result + result).dense(), x.features.new_zeros(2, 7, *SIDES))
    grid.sum().backward()
    for tensor in (empty.features, *net.parameters()):
        torch.testing.assert_close(tensor.grad, torch.zeros_like(tensor))
    torch.testing.assert_close({name: net.get_buffer(name) for name in statistics}, statistics)


@pytest.mark.parametrize("number", [torch.tensor, np.array])
def test_arrays_without_axes_count_as_numbers(x, number):
    layer = spconv.SparseConv3d(*map(number, (5, 4, 3, 2, 1, 1, 1)), bias=False).to(x.features)
    torch.testing.assert_close(layer(x).dense(), dense(layer, x.dense(), stride=2, padding=1))
    x = x.replace_feature(x.features.abs())
    pool = spconv.SparseMaxPool3d(number([3, 3, 3]), [number(2)] * 3, number(1))
    torch.testing.assert_close(pool(x).dense(), functional.max_pool3d(x.dense(), 3, 2, 1))


def test_maps_are_shared_until_the_indices_change(x, monkeypatch):
    built, map_of = [], tensor_module.map_of
    monkeypatch.setattr(tensor_module, "map_of", lambda *arguments: built.append(1) or map_of(*arguments))
    layer = spconv.SubMConv3d(5, 5, 3).to(x.features)
    layer(layer(x))
    assert len(built) == 1
    x.indices[0, 1] = SIDES[0]
    with pytest.raises(ValueError, match=r"coords\[0\].*lies outside"):
        layer(x)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (
            spconv.SubMConv3d(5, 5, 5, indice_key="k"),
            r"first used with kernel_size \(3, 3, 3\), and now with \(5, 5, 5\)",
        ),
        (spconv.SparseConv3d(5, 5, 3, indice_key="k"), "first used with kind submanifold"),
        (spconv.SparseInverseConv3d(5, 5, 3, "other"), "no earlier layer has that key"),
        (spconv.SubMConv2d(5, 5, 3), "the layer has 2 axes"),
    ],
)
def test_refusals(x, layer, message):
    with pytest.raises(ValueError, match=message):
        layer.to(x.features)(spconv.SubMConv3d(5, 5, 3, indice_key="k").to(x.features)(x))


def test_what_models_ask_of_the_module_types():
    layer = spconv.SubMConv3d(4, 4, 3)
    assert isinstance(layer, spconv.conv.SparseConvolution)
    modules = layer, spconv.Identity(), spconv.SparseSequential(), nn.ReLU()
    assert list(map(spconv.modules.is_spconv_module, modules)) == [True, True, True, False]
