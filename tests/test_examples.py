"""Each example checks its own result, and says so by its exit status."""

import importlib
import re

import pytest
import torch
from support.processes import ROOT, finish, start
from torch import nn


def run(name, folder):
    """With an empty cache, a network takes minutes to compile."""
    output, _ = finish(start(ROOT / "examples" / name, "--small", cwd=folder), seconds=900)
    return output


def test_pca_and_k_means(tmp_path):
    assert re.search(r"cutlass_ops [\d.]+ ms, numpy [\d.]+ ms", run("pca_kmeans.py", tmp_path))


def test_the_sparse_u_net_learns(tmp_path):
    assert re.search(r"points: cutlass_ops [\d.]+ ms", run("sparse_unet.py", tmp_path))


@pytest.mark.gpu
def test_the_filter_bank_saves_a_picture(tmp_path):
    assert re.search(r"cutlass_ops [\d.]+ ms, cupyx.scipy.ndimage [\d.]+ ms", run("filter_bank.py", tmp_path))
    assert (tmp_path / "filter_bank.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_resnet50_is_as_accurate_as_in_torch(tmp_path):
    assert len(re.findall(r"cutlass_ops [\d.]+ ms, torch [\d.]+ ms", run("resnet50.py", tmp_path))) == 3


@pytest.fixture
def resnet50(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    torch.manual_seed(0)
    return importlib.import_module("resnet50")


CONVOLUTIONS = [
    *({"padding": (1, 2), "padding_mode": mode} for mode in ("zeros", "reflect", "replicate", "circular")),
    {"padding": "same", "padding_mode": "reflect"},
    {"padding": 2, "dilation": 2},
    {"groups": 2},
    {"stride": (2, 1), "bias": False},
]


@pytest.mark.parametrize("arguments", CONVOLUTIONS, ids=str)
def test_resnet50_s_layers_follow_every_argument_of_torch_s(resnet50, arguments):
    theirs = nn.Sequential(nn.Conv2d(4, 6, (3, 2), **arguments), nn.Flatten(), nn.LazyLinear(5)).double()
    theirs(x := torch.randn(2, 4, 9, 9, dtype=torch.float64, requires_grad=True))
    ours = resnet50.with_our_layers(theirs)
    assert (type(ours[0]), type(ours[2])) == (resnet50.Conv2d, resnet50.Linear)
    found, expected = (
        (y := model(x), *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])) for model in (ours, theirs)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("arguments", CONVOLUTIONS, ids=str)
@torch.no_grad()
def test_resnet50_s_fused_layer_follows_them_too(resnet50, arguments):
    conv, x = nn.Conv2d(4, 6, (3, 2), **arguments).double(), torch.randn(2, 4, 9, 9, dtype=torch.float64)
    residual = torch.randn_like(conv(x))
    torch.testing.assert_close(resnet50.fused_layer(conv, x, residual), (conv(x) + residual).relu())


@torch.no_grad()
def test_resnet50_s_eager_layer_applies_the_activation_that_it_is_given(resnet50):
    conv, x = nn.Conv2d(4, 6, 3), torch.randn(2, 4, 9, 9)
    torch.testing.assert_close(resnet50.eager_layer(conv, x, activation="silu"), nn.functional.silu(conv(x)))
