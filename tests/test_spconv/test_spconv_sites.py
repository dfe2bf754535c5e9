"""The stand-in for spconv never uses a map, or adds rows, on other sites than they are for."""

import contextlib
import copy
import io
import pickle

import numpy as np
import pytest
import torch
from support.processes import ROOT, run_script
from support.sparse_cases import densified, random_sites
from torch.nn import functional
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

import cutlass_ops as co
import cutlass_ops.spconv as spconv
from cutlass_ops.spconv import tensor as tensor_module

SIDES = (5, 6, 7)
MODES = [contextlib.nullcontext, torch.inference_mode]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    return request.param


def sample(device, seed=0, density=0.2, count=None):
    sites = torch.tensor(random_sites(np.random.default_rng(seed), SIDES, density)[:count], device=device)
    return spconv.SparseConvTensor(torch.randn(len(sites), 3).to(device, torch.float64), sites, SIDES, 2)


def rebuilt(x, rows=None):
    """As models build a tensor by hand."""
    features, indices = (x.features, x.indices) if rows is None else (x.features[rows], x.indices[rows])
    return spconv.SparseConvTensor(features, indices, x.spatial_shape, x.batch_size, indice_dict=x.indice_dict)


def backwards(x):
    return rebuilt(x, torch.arange(len(x.indices) - 1, -1, -1))


def mirror(indices):
    indices[:, 1] = SIDES[0] - 1 - indices[:, 1]


def grid_of(x, features=None):
    return densified(x.features if features is None else features, x.indices, x.spatial_shape)


def occupancy(x):
    return grid_of(x, torch.ones_like(x.features[:, :1]))


def layer_of(kind, device, key="k"):
    if kind == "pool":
        return spconv.SparseMaxPool3d(2, indice_key=key)
    make = {
        "submanifold": lambda: spconv.SubMConv3d(3, 3, 3, bias=False, indice_key=key),
        "regular": lambda: spconv.SparseConv3d(3, 3, 3, 1, 1, bias=False, indice_key=key),
        "strided": lambda: spconv.SparseConv3d(3, 3, 3, 2, 1, bias=False, indice_key=key),
        "inverse": lambda: spconv.SparseInverseConv3d(3, 3, 3, key, bias=False),
    }
    return make[kind]().to(device, torch.float64)


def assert_as_dense(layer, x):
    if isinstance(layer, spconv.SparseMaxPool3d):
        expected = functional.max_pool3d(grid_of(x).masked_fill(occupancy(x) == 0, -torch.inf), 2).nan_to_num(neginf=0)
    else:
        expected = functional.conv3d(grid_of(x), layer.weight.movedim(-1, 1), None, layer.stride, 1)
        expected = expected * occupancy(x) if layer.subm else expected
    torch.testing.assert_close(grid_of(result := layer(x)), expected)
    return result


def assert_inverse_as_dense(up, coarse, fine):
    expected = functional.conv_transpose3d(grid_of(coarse), up.weight.movedim(-1, 0), None, 2, 1, (0, 1, 0))
    torch.testing.assert_close(grid_of(up(coarse)), expected * occupancy(fine))


def test_two_regular_layers_with_one_key_on_a_full_grid(device):
    x = sample(device, density=10)
    for _ in range(3):
        x = assert_as_dense(layer_of("regular", device), x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["submanifold", "strided", "pool"])
@pytest.mark.parametrize("change", ["reordered", "fewer", "assigned", "in place", "in place, then by hand"])
def test_a_key_that_was_used_on_other_rows(device, mode, kind, change):
    layer = layer_of(kind, device)
    with mode():
        x = sample(device)
        x.indice_dict = layer(x).indice_dict
        if change == "assigned":
            x.indices = x.indices.flip(0)
        elif change.startswith("in place"):
            mirror(x.indices)
            x = rebuilt(x) if change.endswith("by hand") else x
        else:
            x = backwards(x) if change == "reordered" else rebuilt(x, slice(9))
        assert_as_dense(layer, x)


@pytest.mark.parametrize("mode", MODES)
def test_a_keyed_layer_whose_earlier_result_was_changed(device, mode):
    with mode():
        layer, x = layer_of("strided", device), sample(device)
        earlier = layer(x)
        earlier.indices[:, 0] = 1 - earlier.indices[:, 0]
        x.indice_dict = earlier.indice_dict
        assert_as_dense(layer, x)


@pytest.mark.parametrize("through", ["the tensor", "the caller's name", "an earlier view", "a strided layer's result"])
def test_indices_changed_in_place_under_inference_mode(device, through):
    layer = layer_of("submanifold", device, None)
    with torch.inference_mode():
        x = layer_of("regular", device)(sample(device)) if through.endswith("result") else sample(device)
        name = x.indices[:] if through == "an earlier view" else x.indices
        earlier = layer(x)
        mirror(x.indices if through == "the tensor" else name)
        assert torch.equal(x.indices, name)
        assert_as_dense(layer, x)
        assert_as_dense(layer, earlier)


@pytest.mark.parametrize("mode", MODES)
def test_an_inverse_layer_takes_only_the_rows_that_its_key_gave(device, mode):
    down, up = layer_of("strided", device), layer_of("inverse", device)
    with mode():
        coarse = down(x := sample(device))
        assert_inverse_as_dense(up, rebuilt(coarse), x)
        assert_inverse_as_dense(up, backwards(backwards(coarse)), x)
        for other in (backwards(coarse), rebuilt(coarse, slice(5))):
            with pytest.raises(ValueError, match="that the layer with indice_key 'k' gave"):
                up(other)
        mirror(x.indices)
        with pytest.raises(ValueError, match="have since been changed in place"):
            up(coarse)
        coarse = down(x)
        coarse.indices[:, 0] = 1 - coarse.indices[:, 0]
        with pytest.raises(ValueError, match="needs those sites, unchanged and in their order"):
            up(coarse)


@pytest.mark.parametrize("other", ["reordered", "as many", "more", "one", "a part", "none"])
def test_sums_go_by_site(device, other):
    a = layer_of("submanifold", device)(sample(device, count=40))
    counts = {"as many": 40, "more": None, "one": 1, "none": 0}
    b = sample(device, 1, count=counts[other]) if other in counts else backwards(a)
    b = rebuilt(b, slice(7)) if other == "a part" else b
    a, b = (own.replace_feature(torch.randn_like(own.features).requires_grad_()) for own in (a, b))
    for first, second in ((a, b), (b, a)):
        total, expected = first + second, grid_of(a) + grid_of(b)
        torch.testing.assert_close(grid_of(total), expected)
        assert len(total.indices) == (occupancy(a) + occupancy(b)).count_nonzero()
        assert torch.equal(total.indices[: len(first.indices)], first.indices)
        leaves = a.features, b.features
        torch.testing.assert_close(
            *(torch.autograd.grad(own.square().sum(), leaves) for own in (total.features, expected))
        )
        assert_as_dense(layer_of("submanifold", device), total)


def test_sums_that_have_no_meaning(device):
    a, b = sample(device, count=9), sample(device, 1, count=9)
    with pytest.raises(ValueError, match=r"share batch_size and spatial_shape.*\(2, \(5, 6, 7\)\), \(2, \(9, 9, 9\)\)"):
        a + spconv.SparseConvTensor(b.features, b.indices, (9, 9, 9), 2)
    b.indices[1, 1] = 5
    with pytest.raises(ValueError, match=r"is \[., 5, ., .\], which lies outside spatial_shape"):
        a + b


def test_a_sum_by_site_adds_every_row_and_rounds_once(device):
    def tensor(values, sites):
        features = torch.tensor(values, dtype=torch.float16, device=device)[:, None]
        return spconv.SparseConvTensor(features, torch.tensor([[0, at] for at in sites], device=device), [9], 1)

    total = spconv.functional.sparse_add(tensor([2048, 5], [7, 7]), tensor([3, 1], [2, 7]), tensor([2], [7]))
    assert (total.indices.tolist(), total.features.tolist()) == ([[0, 7], [0, 2]], [[2056], [3]])
    total = spconv.functional.sparse_add(tensor([2048], [7]), tensor([3, 1], [2, 7]), tensor([1], [7]))
    assert total.features.tolist() == [[2050], [3]]


@pytest.mark.parametrize("rows", [1, 30])
def test_features_with_another_number_of_rows(device, rows):
    x, more = sample(device, count=20), sample(device, 1, count=rows)
    layer, pool = layer_of("submanifold", device), layer_of("pool", device, None)
    x = layer(x).replace_feature(more.features)
    for use in (x.dense, lambda: pool(x), lambda: layer(x), lambda: x + more):
        with pytest.raises(ValueError, match=rf"features has shape \({rows}, 3\), but .* 20 "):
            use()
    x.indices = more.indices
    assert_as_dense(layer, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: spconv.SparseConv3d(3, 3, 1, padding=1),
        lambda: spconv.SparseConvTranspose3d(3, 3, 1, padding=(0, 1, 0)),
        lambda: spconv.SparseConvTranspose3d(3, 3, 1, output_padding=1),
    ],
)
def test_one_tap_with_padding_is_refused(device, make):
    with pytest.raises(ValueError, match="must be 0 in a layer with one tap and no stride"):
        make().to(device, torch.float64)(sample(device))


@pytest.mark.parametrize("mode", MODES)
def test_the_same_sites_are_neither_read_nor_mapped_again(device, mode, monkeypatch):
    same, down, shortcut, up = (
        layer_of(kind, device, key)
        for kind, key in (("submanifold", "fine"), ("strided", "down"), ("strided", None), ("inverse", "down"))
    )
    with mode():
        x = sample(device)
        fine = same(x)
        coarse, beside = down(fine), shortcut(fine)
        monkeypatch.setattr(tensor_module, "map_of", lambda *_: pytest.fail("a map was built"))
        for name in ("__bool__", "item", "tolist", "equal", "unique"):
            monkeypatch.setattr(torch.Tensor, name, lambda *_, **__: pytest.fail("a tensor was read"))
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            result = same(rebuilt(up(rebuilt(coarse + beside))) + same(rebuilt(fine + x + same(x))))
            same(rebuilt(fine, slice(None)))
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    assert result.indices is x.indices


def saved_and_loaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded])
def test_copies_know_which_maps_still_fit(device, mode, duplicate):
    same, down, up = layer_of("submanifold", device, "fine"), layer_of("strided", device), layer_of("inverse", device)
    with mode(), torch.no_grad():
        fine = same(sample(device))
        assert_inverse_as_dense(up, duplicate(down(fine)), fine)
        mirror((other := duplicate(fine)).indices)
        assert_as_dense(same, other)
        assert_as_dense(same, fine)
        mirror(fine.indices)
        assert_as_dense(same, duplicate(fine))


def test_a_pickle_of_version_0_1():
    """It holds a model of three layers, and the results of the first two."""
    path = ROOT / "tests" / "data" / "spconv-0.1.pt"
    (same, down, up), fine, coarse = torch.load(path, weights_only=False)
    assert_inverse_as_dense(up, coarse, fine)
    assert_inverse_as_dense(up, assert_as_dense(down, assert_as_dense(same, fine)), fine)
    _, fine, _ = torch.load(path, weights_only=False)
    mirror(fine.indices)
    assert_as_dense(same, fine)


def test_such_a_pickle_opens_in_a_process_that_has_imported_nothing_of_ours():
    script = r"""
        import pickle
        for module, name in ((b"sparse_maps", b"Rule"), (b"ops.kernel_map", b"KernelMap")):
            print(pickle.loads(b"ccutlass_ops.%s\n%s\n." % (module, name)).__module__)
    """
    assert run_script(script)[0].split() == ["cutlass_ops.problems.sparse_maps", "cutlass_ops.sparse.kernel_map"]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.seen.append(function)
        return function(*arguments, **keywords or {})


def test_comparing_indices_is_hidden_from_checkpointing(device):
    a = sample(device)
    b = spconv.SparseConvTensor(a.features.requires_grad_(), a.indices.clone(), SIDES, 2)
    for _ in range(2):
        with Calls() as calls:
            a + b
        assert calls.seen == [torch.ops.aten.add.Tensor]
    result = checkpoint.checkpoint(lambda: (a + backwards(b)).features.square().sum(), use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(result, a.features)[0], 8 * a.features)


def test_a_compiled_layer_follows_its_indices(device):
    layer, x = layer_of("submanifold", device), sample(device)
    compiled = torch.compile(lambda x: x + layer(x), backend="eager")
    for _ in range(2):
        expected = grid_of(x) + occupancy(x) * functional.conv3d(grid_of(x), layer.weight.movedim(-1, 1), padding=1)
        torch.testing.assert_close(grid_of(result := compiled(x)), expected)
        x.indice_dict = layer(x).indice_dict
        mirror(result.indices)


@pytest.mark.parametrize("kind", ["submanifold", "regular"])
def test_a_map_keeps_its_coordinates_when_the_callers_change(library, kind):
    sites = random_sites(np.random.default_rng(0), SIDES, 0.2)
    kmap = co.sparse.build_map(coords := library.put(sites), SIDES, 3, kind=kind)
    coords[:] = 0
    for kept in (kmap.in_coords, kmap.inverse().out_coords, *[kmap.out_coords] * (kind == "submanifold")):
        assert library.owns(kept)
        np.testing.assert_array_equal(library.get(kept), sites)
