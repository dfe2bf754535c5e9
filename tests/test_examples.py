"""Each example checks its own result, and says so by its exit status."""

import re

import pytest
from support.processes import ROOT, finish, start


def run(name, folder, **environment):
    """With an empty cache, a network takes minutes to compile."""
    output, _ = finish(start(ROOT / "examples" / name, "--small", cwd=folder, **environment), seconds=900)
    return output


def test_pca_and_k_means(tmp_path):
    assert re.search(r"cutlass_ops [\d.]+ ms, numpy [\d.]+ ms", run("pca_kmeans.py", tmp_path))


def test_distances(tmp_path):
    assert len(re.findall(r"right: cutlass_ops [\d.]+ ms", run("distances.py", tmp_path))) == 3


def test_the_sparse_u_net_learns(tmp_path):
    assert re.search(r"points: cutlass_ops [\d.]+ ms", run("sparse_unet.py", tmp_path))


@pytest.mark.gpu
def test_the_filter_bank_saves_a_picture(tmp_path):
    assert re.search(r"cutlass_ops [\d.]+ ms, cupyx.scipy.ndimage [\d.]+ ms", run("filter_bank.py", tmp_path))
    assert (tmp_path / "filter_bank.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_resnet50_is_as_accurate_as_in_torch(tmp_path):
    output = run("resnet50.py", tmp_path, CUTLASS_OPS_COMPILE="background")
    assert "took 109 calls, and left 0 alone" in output
    assert len(re.findall(r"cutlass_ops [\d.]+ ms, torch [\d.]+ ms", output)) == 3
