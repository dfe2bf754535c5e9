"""Each layer of the stand-in against its dense float64 counterpart, on distinct and on repeated sites."""

import copy
import functools
import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from support.processes import ROOT
from support.sparse_cases import at_sites, densified, random_sites
from support.tensors import DEVICES
from torch import nn
from torch.nn import functional

import cutlass_ops.spconv as spconv
from cutlass_ops.spconv import repeats
from cutlass_ops.spconv import tensor as tensor_module

SIDES = {1: (41,), 2: (9, 11), 3: (5, 7, 9)}
each_number_of_axes = pytest.mark.parametrize("axes", SIDES)
distinct_and_repeated = pytest.mark.parametrize("repeated", [False, True], ids=["distinct", "repeated"])


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(repeats, "_has_warned", True)
    return request.param


def sample(device, axes=3, repeated=False, seed=0):
    random = np.random.default_rng(seed)
    sites = random_sites(random, SIDES[axes], 0.3)
    if repeated:
        sites = random.permutation(np.concatenate([sites, sites[:9], sites[:3]]))
    features = torch.randn(len(sites), 3, dtype=torch.float64).to(device).requires_grad_()
    return spconv.SparseConvTensor(features, torch.tensor(sites, device=device), SIDES[axes], 2)


def grid_of(x, features=None):
    """The dense tensor of each site's lowest row."""
    sites = list(map(tuple, x.indices.tolist()))
    rows = [sites.index(site) for site in set(sites)]
    return densified((x.features if features is None else features)[rows], x.indices[rows], x.spatial_shape)


def occupancy(x):
    return grid_of(x, torch.ones_like(x.features[:, :1]))


def make(name, x, /, *arguments, **keywords):
    return getattr(spconv, f"{name}{len(x.spatial_shape)}d")(*arguments, **keywords).to(x.features)


def dense(name, grid, *arguments, **keywords):
    return getattr(functional, f"{name}{grid.ndim - 2}d")(grid, *arguments, **keywords)


def assert_same(actual, expected, *leaves):
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(own, leaves, weights, retain_graph=True) for own in (actual, expected))
    )


def assert_as_grid(result, grid, reached, *leaves):
    assert result.spatial_shape == list(grid.shape[2:])
    assert sorted(result.indices.tolist()) == reached[:, 0].nonzero().tolist()
    assert_same(result.features, at_sites(grid, result.indices), *leaves)


@each_number_of_axes
@distinct_and_repeated
@pytest.mark.parametrize("taps", [1, 3])
def test_submanifold_layers(device, axes, repeated, taps):
    x = sample(device, axes, repeated)
    result = (layer := make("SubMConv", x, 3, 4, taps))(x)
    assert result.indices is x.indices
    if taps == 1:
        expected = x.features @ layer.weight.view(3, 4) + layer.bias
    else:
        grid = dense("conv", grid_of(x), layer.weight.movedim(-1, 1), layer.bias, padding=1)
        own_share = (x.features - at_sites(grid_of(x), x.indices)) @ layer.weight[:, *[1] * axes].T
        expected = at_sites(grid, x.indices) + own_share
    assert_same(result.features, expected, x.features, *layer.parameters())


@each_number_of_axes
@distinct_and_repeated
@pytest.mark.parametrize(
    ("name", "op", "axis"), [("SparseConv", "conv", 1), ("SparseConvTranspose", "conv_transpose", 0)]
)
def test_strided_layers(device, axes, repeated, name, op, axis):
    x = sample(device, axes, repeated)
    layer = make(name, x, 3, 4, 3, 2, 1)
    grid = dense(op, grid_of(x), layer.weight.movedim(-1, axis), layer.bias, 2, 1)
    reached = dense(op, occupancy(x), x.features.new_ones(1, 1, *[3] * axes), None, 2, 1) > 0.5
    assert_as_grid(layer(x), grid, reached, x.features, *layer.parameters())


@each_number_of_axes
@distinct_and_repeated
def test_an_inverse_layer_returns_to_every_row(device, axes, repeated):
    x = sample(device, axes, repeated)
    coarse = make("SparseConv", x, 3, 4, 3, 2, 1, indice_key="down")(x)
    result = (up := make("SparseInverseConv", x, 4, 2, 3, "down"))(coarse)
    assert result.indices is x.indices
    grid = dense("conv_transpose", grid_of(coarse), up.weight.movedim(-1, 0), up.bias, 2, 1)
    assert_same(result.features, at_sites(grid, x.indices), x.features, *up.parameters())


@each_number_of_axes
@distinct_and_repeated
def test_window_pooling(device, axes, repeated):
    x = sample(device, axes, repeated)
    ones = x.features.new_ones(3, 1, *[3] * axes)
    counts = dense("conv", occupancy(x), ones[:1], None, 2, 1).round()
    means = dense("conv", grid_of(x), ones, None, 2, 1, groups=3) / counts.clamp(min=1)
    assert_as_grid(make("SparseAvgPool", x, 3, 2, 1)(x), means, counts, x.features)
    assert_as_grid(spconv.pool.SparseAvgPool(axes, 3, 2, 1)(x), means, counts, x.features)
    maxima = dense("max_pool", grid_of(x).masked_fill(occupancy(x) == 0, -torch.inf), 3, 2, 1)
    assert_as_grid(make("SparseMaxPool", x, 3, 2, 1)(x), maxima, counts, x.features)


@distinct_and_repeated
@pytest.mark.parametrize(
    ("pool", "reduce"), [(spconv.SparseGlobalAvgPool(), torch.mean), (spconv.SparseGlobalMaxPool(), torch.amax)]
)
def test_global_pooling_with_an_empty_sample(device, repeated, pool, reduce):
    x = sample(device, 2, repeated)
    x = x.replace_feature(x.features - 9)
    first, last = (reduce(x.features[x.indices[:, 0] == batch], 0) for batch in (0, 1))
    x.indices[:, 0] *= 2
    with pytest.raises(ValueError, match="has the batch index 2, but batch_size is 2"):
        pool(x)
    x.batch_size = 3
    assert_same(pool(x), torch.stack([first, 0 * first, last]), x.features)
    assert pool(spconv.SparseConvTensor(x.features[:0], x.indices[:0], SIDES[2], 2)).tolist() == [[0] * 3] * 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_mean_is_summed_in_float32(device, dtype):
    x = spconv.SparseConvTensor.from_dense(torch.full((1, 1000, 1), 96, dtype=dtype, device=device))
    for result in (spconv.SparseGlobalAvgPool()(x), spconv.SparseAvgPool1d(1000)(x).features):
        assert (result.dtype, result.item()) == (dtype, 96)
    with pytest.raises(TypeError, match=r"features has dtype int32"):
        spconv.SparseGlobalAvgPool()(x.replace_feature(x.features.int()))


def u_net(x):
    return spconv.SparseSequential(
        make("SubMConv", x, 3, 3, 3, indice_key="fine"),
        make("SparseConv", x, 3, 3, 2, 2, indice_key="down"),
        make("SubMConv", x, 3, 3, 3),
        make("SparseInverseConv", x, 3, 3, 2, "down"),
        make("SubMConv", x, 3, 3, 5),
        make("SubMConv", x, 3, 3, 3, indice_key="fine"),
    )


@distinct_and_repeated
def test_repeats_warn_once_and_cost_distinct_sites_nothing(device, repeated, monkeypatch):
    checks, map_of = [], tensor_module.map_of

    def spy(indices, geometry, are_checked):
        assert not are_checked or len(indices.unique(dim=0)) == len(indices)  # a GPU takes this on trust
        checks.append(not are_checked)
        return map_of(indices, geometry, are_checked)

    monkeypatch.setattr(tensor_module, "map_of", spy)
    monkeypatch.setattr(repeats, "_has_warned", False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(2):
            x = sample(device, 2, repeated, seed)
            result = u_net(x)(x)
    assert sum("more than once" in str(own.message) for own in caught) == repeated
    assert checks == 2 * ([True] * (1 + repeated) + [False] * 3)
    torch.testing.assert_close(result.dense(), grid_of(result))


def test_repeats_follow_a_tensor_that_is_rebuilt_copied_or_changed(device):
    x = sample(device, 2, repeated=True)
    net = u_net(x)
    with torch.inference_mode():
        expected = net(fine := net[0](x)).features
    by_hand = spconv.SparseConvTensor(fine.features, fine.indices.clone(), SIDES[2], 2, indice_dict=fine.indice_dict)
    for own in (by_hand, copy.deepcopy(fine), pickle.loads(pickle.dumps(fine))):
        torch.testing.assert_close(net(own.replace_feature(own.features.clone())).features, expected)
    net(x).features.sum().backward()
    distinct = sample(device, 2)
    fine.features, fine.indices = distinct.features, distinct.indices
    torch.testing.assert_close(net(fine).features, net(distinct).features)


@pytest.mark.parametrize("casts", [False, True])
def test_a_submanifold_layer_on_repeats_rounds_once(device, casts):
    dtype = torch.float32 if casts else torch.float16
    features = torch.tensor([[60000.0], [-60000], [60000], [1]], dtype=dtype, device=device)
    x = spconv.SparseConvTensor(features, torch.tensor([[0, 0], [0, 1], [0, 2], [0, 2]], device=device), [3], 1)
    layer = make("SubMConv", x, 1, 1, 3, bias=False)
    nn.init.ones_(layer.weight)
    with torch.autocast(device, torch.float16, enabled=casts):
        result = layer(x).features
    assert (result.dtype, result[:3, 0].tolist()) == (torch.float16, [0, 60000, 0])


def test_repeats_under_autocast_and_outside_the_grid(device):
    x = sample(device, 2, repeated=True)
    x = x.replace_feature(x.features.float())
    layer = make("SubMConv", x, 3, 8, 3)
    with torch.autocast(device, torch.bfloat16):
        result = layer(x).features
    assert result.dtype is torch.bfloat16
    torch.testing.assert_close(result.float(), layer(x).features, atol=0.03, rtol=0.03)
    result.sum().backward()
    with pytest.raises(ValueError, match="each site needs one row"):
        layer(x.replace_feature(x.features[1:]))
    x.indices[5, 1] = 99
    with pytest.raises(ValueError, match=r"coords\[5\].*lies outside"):
        layer(x)


def test_tables_and_sums(device):
    x, other = sample(device), sample(device, seed=1)
    layer, leaves = make("SubMConv", x, 3, 3, 3), (x.features, other.features)
    branches = spconv.ConcatTable().add(layer).add(spconv.SparseReLU()).add(layer)
    parts = [grid_of(layer(x)), grid_of(x).relu(), grid_of(layer(x))]
    for merge, expected in ((spconv.AddTable(), sum(parts)), (spconv.JoinTable(), torch.cat(parts, 1))):
        assert_same(spconv.SparseSequential(branches, merge, spconv.ToDense())(x), expected, x.features)
    assert_same(spconv.functional.sparse_add(x, other, x).dense(), 2 * grid_of(x) + grid_of(other), *leaves)
    assert_same(layer(x, x).dense(), parts[0] + grid_of(x), x.features)
    assert_same(layer(x, add_input=other).dense(), parts[0] + grid_of(other), *leaves)


def test_what_tables_and_sums_refuse(device):
    x = sample(device)
    backwards = spconv.SparseConvTensor(x.features, x.indices.flip(0), SIDES[3], 2)
    larger = spconv.SparseConvTensor(x.features, x.indices, SIDES[3], 3)
    for call, given, error, message in (
        (spconv.JoinTable(), [x, backwards], ValueError, "same sites, in the same order"),
        (spconv.JoinTable(), [x, larger], ValueError, "must share batch_size and spatial_shape"),
        (spconv.JoinTable(), x, TypeError, "pass a list"),
        (spconv.AddTable(), [], ValueError, "no tensors"),
        (spconv.AddTable(), [x, x.features], TypeError, "tensor 1 of AddTable is of type Tensor"),
        (spconv.AddTable(), [x, x.replace_feature(x.features[:, :1])], ValueError, r"\[1, 3\] channels"),
        (functools.partial(make("SubMConv", x, 3, 3, 3), x), x.features, TypeError, "add_input is of type Tensor"),
    ):
        with pytest.raises(error, match=message):
            call(given)


def test_batch_norm_takes_sparse_and_dense_tensors(device):
    x = sample(device)
    ours, theirs = (kind(3, momentum=0.5).to(x.features) for kind in (spconv.SparseBatchNorm, nn.BatchNorm1d))
    assert_same(spconv.SparseSequential(ours)(x).features, theirs(x.features), x.features)
    assert_same(ours(x.features), theirs(x.features), x.features)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(("name", "arguments"), [("SparseConv", (3, 3, 2, 2)), ("SparseAvgPool", (2,))])
def test_the_largest_result_is_recorded(device, name, arguments):
    x = sample(device)
    layer, plain = make(name, x, *arguments, record_voxel_count=True, name="down"), make(name, x, *arguments)
    count = len(layer(x).indices)
    layer(spconv.SparseConvTensor(x.features[:1], x.indices[:1], SIDES[3], 2))
    assert layer.state_dict()["max_num_voxels_during_training"].tolist() == [count]
    (layer := pickle.loads(pickle.dumps(layer))).load_state_dict(plain.state_dict())
    assert (layer.name, layer.get_max_num_voxels().item(), plain.get_max_num_voxels()) == ("down", count, None)
    assert make("SubMConv", x, 3, 3, 3, record_voxel_count=True).get_max_num_voxels() is None


def test_what_models_keep_on_a_tensor(device):
    x = sample(device)
    names = "benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale"
    old = torch.load(ROOT / "tests" / "data" / "spconv-0.1.pt", weights_only=False)[1]
    for own in (x, old):
        assert [getattr(own, name) for name in names] == [False, {}, None, None, None, None]
        assert own._features is own.features
    for name in names:
        setattr(x, name, name)
    twin = x.shadow_copy()
    twin._features = 2 * x.features
    assert torch.equal(twin.dense(), 2 * x.dense())
    result = make("SparseConv", x, 3, 3, 2, large_kernel_fast_algo=True)(twin)
    assert tuple(getattr(result, name) for name in names) == names
    assert x.spatial_size == math.prod(SIDES[3])
    with pytest.raises(ValueError, match="enable_timer"):
        spconv.SparseConvTensor(x.features, x.indices, SIDES[3], 2, enable_timer=True)


def test_five_axes_are_refused():
    with pytest.raises(ValueError, match="SparseConvolution has 5 spatial axes"):
        spconv.conv.SparseConvolution(5, 3, 3)
