"""Pooling over windows and over samples, against torch's dense float64 layers and loops over the rows."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.guarded import Guarded
from support.oracle import BF16, F16, F32, F64, integers, wide
from support.sparse_cases import Case, at_sites, densified, random_geometry
from support.tensors import DEVICES, assert_same_gradients, leaves
from torch.fx.experimental.proxy_tensor import make_fx

import cutlass_ops as co

HALVING = Case((9, 11), taps=3, stride=2, padding=1, kind="regular", density=0.3)


def members_of(case, out_coords):
    """[output, input]: whether the input lies in the output's window, by a dense convolution of one-hot rows."""
    sites = case.sites
    one_hot = densified(torch.eye(len(sites)), sites, case.sides).flatten(0, 1)[:, None]
    reached = case.dense(one_hot, torch.ones(1, *np.broadcast_to(case.taps, len(case.sides)), 1))
    return at_sites(reached[:, 0].unflatten(0, (2, -1)), out_coords) > 0


def by_torch(x, members, reduce):
    rows = (x[own] if own.any() else 0 * x[:1] for own in members)
    reduced = {"max": torch.amax, "mean": torch.mean, "sum": torch.sum, "first": lambda own, _: own[0]}[reduce]
    return torch.stack([reduced(own, 0) for own in rows])


def assert_rounded_once(actual, exact):
    """A float32 quotient or a sum of them comes before the rounding, which may then go either way."""
    last_place = {F16: 2**-10, BF16: 2**-7, F32: 1e-6, F64: 1e-14}[actual.dtype]
    np.testing.assert_allclose(wide(actual), exact.detach(), rtol=last_place, atol=4 * min(last_place, 1e-6))


@pytest.mark.parametrize("seed", range(24))
def test_windows_of_any_geometry_dtype_and_strides(library, seed):
    case, random = random_geometry(seed), np.random.default_rng(seed)
    case = replace(case, density=min(case.density, 250 / math.prod(case.sides)))  # the oracle is quadratic in the sites
    reduce, dtype, channels = (
        ("max", "mean", "sum")[seed % 3],
        (F16, BF16, F32, F64)[seed % 4],
        random.choice([1, 5, 16]),
    )
    kmap = case.build_map(library.put(case.sites))
    members = members_of(case, library.get(kmap.out_coords))
    kmap, members = (kmap.inverse(), members.T) if case.inverse else (kmap, members)
    values = [integers(random, (count, channels), dtype) for count in (kmap.in_count, kmap.out_count)]
    layouts = [{}, {}, {"order": "column"}, {"shift": 1}, {"step": 2}]
    x, grad = (Guarded(library, own, **random.choice(layouts)) for own in values)
    leaf = torch.tensor(wide(values[0]), requires_grad=True)
    expected = by_torch(leaf, members, reduce)
    (expected_grad,) = torch.autograd.grad(expected, leaf, torch.tensor(wide(values[1])))
    for _ in range(2):
        assert_rounded_once(library.get(co.sparse.pool(x.array, kmap, reduce)), expected)
        assert_rounded_once(library.get(co.sparse.pool_grad(grad.array, kmap, reduce, features=x.array)), expected_grad)
    x.assert_unchanged(), grad.assert_unchanged()


def samples(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "first"])
@pytest.mark.parametrize(
    ("sizes", "channels", "dtype"),
    [
        ([0, 3, 0, 64, 61, 64, 129, 0], 8, F16),
        ([5, 9000, 1, 4096, 70], 4, F32),
        ([4096], 3, F64),
        ([1, 2] * 300, 2, F64),
    ],
)
def test_samples_of_any_size(library, reduce, sizes, channels, dtype):
    batch = samples(sizes)
    x = np.random.default_rng(1).integers(-200, 200, (len(batch), channels)).astype(dtype)
    expected = by_torch(torch.tensor(wide(x)), torch.tensor(np.arange(len(sizes))[:, None] == batch), reduce)
    for given in (library.put(batch), library.put(batch.astype(np.int32).repeat(2))[::2]):
        result = co.sparse.global_pool(library.put(x), given, len(sizes), reduce)
        assert library.owns(result)
        assert_rounded_once(library.get(result), expected)


def test_a_long_float16_mean_neither_overflows_nor_stalls(library):
    x, batch = np.full((300_000, 1), 1001, F16), np.zeros(300_000, np.int32)
    assert library.get(co.sparse.global_pool(library.put(x), library.put(batch), 1)).tolist() == [[1001]]


def test_a_maximum_keeps_nan_and_infinities_in_their_own_window(library):
    coords = np.int32([[0, i] for i in range(8)])
    kmap = co.sparse.build_map(library.put(coords), [8], 2, stride=2, kind="regular")
    x = library.put(np.float32([1, np.nan, np.nan, np.inf, -np.inf, -np.inf, -3, -2])[:, None])
    np.testing.assert_array_equal(library.get(co.sparse.pool(x, kmap))[:, 0], [np.nan, np.nan, -np.inf, -2])
    grad = co.sparse.pool_grad(library.put(np.float32([[1], [2], [4], [np.inf]])), kmap, features=x)
    assert library.get(grad)[:, 0].tolist() == [0, 1, 2, 0, 2, 2, 0, np.inf]


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_no_rows_and_no_channels(library, reduce):
    none, x = library.put(np.zeros((0, 3), np.int32)), library.put(np.zeros((0, 4), F32))
    kmap = HALVING.build_map(none)
    assert co.sparse.pool(x, kmap, reduce).shape == co.sparse.pool_grad(x, kmap, reduce, features=x).shape == (0, 4)
    assert library.get(co.sparse.global_pool(x, [], 2, reduce)).tolist() == [[0] * 4] * 2
    assert co.sparse.global_pool(library.put(np.zeros((1, 0), F32)), [0], 2, reduce).shape == (2, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_gradients_of_two_orders(device, reduce):
    kmap = HALVING.build_map(torch.tensor(HALVING.sites, device=device))
    members, batch = members_of(HALVING, kmap.out_coords.cpu()), torch.tensor(samples([200, 0, 30]))
    for ours, own_members in (
        (lambda x: co.sparse.pool(x, kmap, reduce), members),
        (lambda x: co.sparse.global_pool(x, batch.to(device), 3, reduce), torch.arange(3)[:, None] == batch),
    ):
        given = [leaves(device, (own_members.shape[1], 6))[0].detach().round().requires_grad_()]  # with ties
        for order in (3, 1, 1, 1, 1):
            assert_same_gradients(ours, lambda x, own=own_members: by_torch(x, own, reduce), given, order)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_leaves_it_alone_and_tracers_record_it(device):
    kmap = HALVING.build_map(torch.tensor(HALVING.sites, device=device))
    (x,), members = leaves(device, (kmap.in_count, 4), dtype=torch.float32), members_of(HALVING, kmap.out_coords.cpu())

    def pooled(x):
        return co.sparse.pool(x, kmap)

    def with_samples(x):
        return co.sparse.global_pool(pooled(x), kmap.out_coords[:, 0], 2)

    traced = make_fx(pooled)(torch.ones_like(x))
    assert "sparse_pool" in traced.code
    for function in (torch.autocast(device, torch.bfloat16)(pooled), traced):
        assert_same_gradients(function, lambda x: by_torch(x, members, "max"), [x])
    torch.testing.assert_close(torch.compile(with_samples, backend="aot_eager")(x), with_samples(x))


def test_it_can_be_explained_and_checked(library):
    kmap = HALVING.build_map(library.put(HALVING.sites))
    x = library.put(np.ones((kmap.in_count, 8), F16))
    assert co.explain(co.sparse.pool, x, kmap).launches == ("pool_windows_float16_by8",)
    with co.checked():
        pooled = co.sparse.global_pool(co.sparse.pool(x, kmap, "mean"), kmap.out_coords[:, 0], 2)
    assert (library.get(pooled) == 1).all()


def test_refusals(library):
    kmap, x = co.sparse.build_map(library.put(np.int32([[0, 0], [0, 1]])), [4], 3), library.put(np.ones((2, 3), F32))
    pool, pool_grad, global_pool = co.sparse.pool, co.sparse.pool_grad, co.sparse.global_pool
    for call, error, message in (
        (lambda: pool(x[:1], kmap), ValueError, "the map has 2 input rows"),
        (lambda: pool(x, None), TypeError, "kmap is of type NoneType"),
        (lambda: pool(x, kmap, "first"), ValueError, "reduce is 'first', and must be one of 'max', 'mean', 'sum'$"),
        (lambda: pool(library.put(np.ones((2, 3), np.int8)), kmap), TypeError, "features has dtype int8"),
        (lambda: pool_grad(x, kmap), TypeError, "features is None"),
        (lambda: pool_grad(x[:, :2], kmap, features=x), ValueError, "features has 3 channels, but grad_out has 2"),
        (lambda: global_pool(x, [0, 2], 2), ValueError, "row 1 has the batch index 2, but batch_size is 2"),
        (lambda: global_pool(x, [-1, 2**32], 2), ValueError, "row 0 has the batch index -1"),
        (lambda: global_pool(x, [0, 2**32], 2), ValueError, "row 1 has the batch index 4294967296"),
        (lambda: global_pool(x, [0.0, 1], 2), TypeError, "batch has dtype float64"),
        (lambda: global_pool(x, [0], 2), ValueError, "the map has 1 input rows"),
        (lambda: global_pool(x, [0, 0], -1), ValueError, "batch_size is -1"),
    ):
        with pytest.raises(error, match=message):
            call()
