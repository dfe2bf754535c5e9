"""After install(), code that imports spconv by its own names runs on the stand-in."""

import importlib
import importlib.util
import sys

import numpy as np
import pytest
import torch
from support.processes import run_script
from support.tensors import DEVICES

import cutlass_ops.spconv as stand_in


def imported():
    return [name for name in sys.modules if name.partition(".")[0] in ("spconv", "cumm")]


@pytest.fixture(autouse=True)
def other_packages_on_disk(tmp_path, monkeypatch):
    """Puts another spconv and cumm on the path, and restores the imported modules afterwards."""
    for name in ("spconv/__init__.py", "spconv/algo.py", "cumm/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    for name in imported():
        monkeypatch.delitem(sys.modules, name)
    yield
    for name in imported():
        del sys.modules[name]


def test_the_names_that_projects_import():
    for _ in range(2):
        stand_in.install()
    import spconv.pytorch
    from spconv.core import ConvAlgo
    from spconv.pytorch.conv import SparseConvolution
    from spconv.pytorch.core import SparseConvTensor
    from spconv.pytorch.functional import sparse_add
    from spconv.pytorch.utils import PointToVoxel

    assert spconv.__version__ == "2.3.8"
    assert importlib.util.find_spec("spconv").name == "spconv"
    spconv.constants.SPCONV_USE_DIRECT_TABLE = False
    assert (ConvAlgo, SparseConvTensor) == (stand_in.ConvAlgo, stand_in.SparseConvTensor)
    assert (sparse_add, PointToVoxel) == (stand_in.functional.sparse_add, stand_in.utils.PointToVoxel)
    assert issubclass(spconv.pytorch.SubMConv4d, SparseConvolution)
    assert not hasattr(spconv.utils, "VoxelGenerator")  # by which projects recognise spconv 1
    for name in ("spconv.algo", "spconv.pytorch.quantization"):
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)


def test_an_imported_spconv_is_not_replaced():
    real = importlib.import_module("spconv")
    with pytest.raises(RuntimeError, match=r"spconv is imported already, from .*__init__\.py"):
        stand_in.install()
    assert (imported(), sys.modules["spconv"]) == (["spconv"], real)


def test_an_imported_cumm_stays():
    real = importlib.import_module("cumm")
    stand_in.install()
    assert (sys.modules["cumm"], sys.modules["spconv"].__version__) == (real, "2.3.8")


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_trains_from_points(device):
    stand_in.install()
    import cumm.tensorview as tv
    import spconv.pytorch as spconv
    from spconv.utils import Point2VoxelCPU3d

    points = np.random.default_rng(0).uniform(-1, 9, (300, 4)).astype(np.float32)
    results = Point2VoxelCPU3d([1, 1, 2], [0, 0, 0, 8, 8, 8], 4, 500, 5).point_to_voxel(tv.from_numpy(points))
    voxels, coords, counts = (torch.tensor(own.numpy(), device=device) for own in results)
    x = spconv.SparseConvTensor(voxels.sum(1) / counts[:, None], torch.nn.functional.pad(coords, (1, 0)), [4, 8, 8], 1)
    layers = spconv.SubMConv3d(4, 8, 3), spconv.SparseReLU(), spconv.SparseAvgPool3d(2), spconv.SparseGlobalMaxPool()
    net = spconv.SparseSequential(*layers, torch.nn.Linear(8, 2)).to(device)
    net(x).square().sum().backward()
    assert all(parameter.grad.any() for parameter in net.parameters())


def test_the_cpu_generator_starts_no_cuda():
    script = """
        import sys, numpy, torch, cutlass_ops.spconv
        cutlass_ops.spconv.install()
        import cumm.tensorview as tv, spconv.utils
        from cutlass_ops.runtime import driver

        def refuse(*_):
            sys.exit("CUDA was used")

        driver.cu.cuInit = torch.cuda.is_available = refuse
        generator = spconv.utils.Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
        _, coords, _ = generator.point_to_voxel(tv.from_numpy(numpy.float32([[1, 2, 3]])))
        print(coords.numpy(), torch.cuda.is_initialized())
    """
    assert run_script(script)[0] == "[[3 2 1]] False\n"
