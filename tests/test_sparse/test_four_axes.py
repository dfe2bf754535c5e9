"""Maps and layers with four spatial axes, against a comparison of every pair of sites. torch has no dense layer."""

import numpy as np
import pytest
import torch
from support.oracle import F16, assert_exact, integers, wide
from support.sparse_cases import random_sites
from support.tensors import DEVICES

import cutlass_ops as co
from cutlass_ops import spconv
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.kernels.sm90.convolution_loaders import Taps, suits_tap_loader

SIDES = 4, 5, 3, 6
SITES = random_sites(np.random.default_rng(0), SIDES, 0.15)
GEOMETRIES = {
    "submanifold": ((3, 1, 3, 3), 1, (1, 0, 1, 1)),
    "regular": ((2, 3, 2, 3), (2, 1, 1, 2), (0, 1, 0, 1)),
    "transposed": ((2, 2, 1, 2), (2, 1, 1, 2), 0),
}


def links_by_comparing(inputs, outputs, kind):
    """[output, input, tap]: 1 where the tap joins them."""
    taps, stride, padding = GEOMETRIES[kind]
    inputs, outputs = inputs[None, :, None], outputs[:, None, None]
    coarse, fine = (inputs, outputs) if kind == "transposed" else (outputs, inputs)
    reached = coarse[..., 1:] * stride - padding + np.array(list(np.ndindex(taps)))
    return 1.0 * ((reached == fine[..., 1:]).all(-1) & (coarse[..., 0] == fine[..., 0]))


@pytest.mark.parametrize("kind", GEOMETRIES)
def test_every_pass(library, kind):
    (taps, stride, padding), random = GEOMETRIES[kind], np.random.default_rng(1)
    kmap = co.sparse.build_map(library.put(SITES), SIDES, taps, stride=stride, padding=padding, kind=kind)
    outputs, grid = library.get(kmap.out_coords), np.array(list(np.ndindex(2, *kmap.out_shape)))
    expected = SITES if kind == "submanifold" else grid[links_by_comparing(SITES, grid, kind).any((1, 2))]
    assert sorted(outputs.tolist()) == sorted(expected.tolist())

    shapes = (len(SITES), 64), (64, *taps, 64), (len(outputs), 64)
    values = [integers(random, shape, F16) for shape in shapes]
    (x, w, g), (wide_x, wide_w, wide_g) = map(library.put, values), map(wide, values)
    links, wide_w = links_by_comparing(SITES, outputs, kind), wide_w.reshape(64, -1, 64)
    for actual, exact in (
        (co.sparse.conv(x, w, kmap), np.einsum("oit,ic,ktc->ok", links, wide_x, wide_w, optimize=True)),
        (co.sparse.conv_grad_input(w, g, kmap), np.einsum("oit,ok,ktc->ic", links, wide_g, wide_w, optimize=True)),
        (co.sparse.conv_grad_weight(x, g, kmap), np.einsum("oit,ic,ok->ktc", links, wide_x, wide_g, optimize=True)),
    ):
        assert_exact(library.get(actual).reshape(exact.shape), exact)


def test_a_filter_with_a_gap_after_every_axis(library):
    """It has more folds than the loader of taps follows, and as a result more than an epilogue does."""
    kmap = co.sparse.build_map(library.put(SITES), SIDES, 2, kind="regular")
    random, part = np.random.default_rng(2), np.s_[:, :2, :2, :2, :2, :64]
    x, g, whole = (integers(random, own, F16) for own in ((len(SITES), 64), (kmap.out_count, 64), (64, 3, 3, 3, 3, 72)))
    (x, g, dense), gapped = map(library.put, (x, g, whole[part])), library.put(whole)[part]
    np.testing.assert_array_equal(*(library.get(co.sparse.conv(x, own, kmap)) for own in (gapped, dense)))
    if library.on_device:
        with pytest.raises(ValueError, match="a gap after each of four spatial axes"):
            co.sparse.conv_grad_weight(x, g, kmap, out=gapped)


def test_the_loader_of_taps_takes_at_most_two_folds():
    kmap = co.sparse.build_map(SITES, SIDES, 3)
    weights = intercept(co.sparse.conv, np.ones((len(SITES), 64), F16), np.ones((64, 3, 3, 3, 3, 64), F16), kmap)
    weights = weights.lower().problem.b
    for axis, suits in zip((3, 4, 5), (True, True, False), strict=True):
        weights = weights.cut(axis, 0, 2)
        assert suits_tap_loader(Taps.of(weights, 64)) == suits


@pytest.mark.parametrize("device", DEVICES)
def test_the_modules(device):
    features = torch.randn(len(SITES), 3, dtype=torch.float64, device=device)
    x = spconv.SparseConvTensor(features, torch.tensor(SITES, device=device), SIDES, 2)
    layers = {
        "submanifold": spconv.SubMConv4d,
        "regular": spconv.SparseConv4d,
        "transposed": spconv.SparseConvTranspose4d,
    }
    for kind, layer_type in layers.items():
        y = (layer := layer_type(3, 5, *GEOMETRIES[kind], bias=False).to(features))(x)
        links = torch.tensor(links_by_comparing(SITES, y.indices.cpu().numpy(), kind), device=device)
        torch.testing.assert_close(
            y.features, torch.einsum("oit,ic,ktc->ok", links, features, layer.weight.flatten(1, 4))
        )

    y = spconv.SparseMaxPool4d(*GEOMETRIES["regular"], indice_key="down")(x)
    links = torch.tensor(links_by_comparing(SITES, y.indices.cpu().numpy(), "regular"), device=device)
    torch.testing.assert_close(y.features, torch.stack([features[own > 0].amax(0) for own in links.sum(2)]))
    up = spconv.SparseInverseConv4d(3, 5, GEOMETRIES["regular"][0], "down", bias=False).to(features)
    torch.testing.assert_close(
        up(y).features, torch.einsum("oit,oc,ktc->ik", links, y.features, up.weight.flatten(1, 4))
    )
