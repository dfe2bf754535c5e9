"""The `sparse` suite: sparse layers and networks beside the peers that are installed."""

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import autotune
from .. import spconv as own_package
from . import sparse_models
from .measurements import OURS, Measurement
from .timing import Candidate, peak_mebibytes, profiled_microseconds, wall_microseconds
from .voxels import Voxels
from .workload import WorkloadInputs

PEERS = {"spconv": "spconv.pytorch", "spconv-triton": "spconv_triton.pytorch"}
CHANNELS = (16, 32, 64, 128, 256)
_NETWORKS = {"detection backbone": (sparse_models.detection_backbone, 4), "U-Net": (sparse_models.u_net, 6)}
_CHECKED_ROWS = 256
_ALLOWED_DIFFERENCE = 1e-3
"""How far two packages' float32 networks may differ, as a share of each tensor's norm."""


def _installed_packages() -> dict[str, Any]:
    packages = {OURS: own_package}
    for name, module in PEERS.items():
        with contextlib.suppress(ImportError):
            packages[name] = importlib.import_module(module)
    return packages


def rows_are_right(sites: Any, features: Any, weight: Any, out_sites: Any, result: Any, stride: int) -> bool:
    """Checks some rows of a 3x3x3 layer against float64, with neighbours that are found by comparing coordinates."""
    exact, rows = [], torch.linspace(0, len(out_sites) - 1, _CHECKED_ROWS, dtype=torch.float64).long().tolist()
    weight = weight.double()
    for site in out_sites[rows]:
        taps = sites[:, 1:] - site[1:] * stride + 1
        is_near = ((taps >= 0) & (taps < 3)).all(dim=1) & (sites[:, 0] == site[0])
        exact.append((weight[(slice(None), *taps[is_near].T)] * features[is_near]).sum(dim=(1, 2)))
    expected = torch.stack(exact)
    return bool((result[rows] - expected).abs().max() <= 8 * torch.finfo(features.dtype).eps * expected.abs().max())


class SparseBenchmark:
    """The same sparse layers and networks in each package, on one set of voxels."""

    def __init__(self, voxels: Voxels, dtype: str, packages: dict[str, Any]) -> None:
        self._voxels, self._dtype, self._packages = voxels, getattr(torch, dtype), packages
        self._indices, self._batch_size = torch.as_tensor(voxels.indices, device="cuda"), voxels.batch_size

    def _tensor(self, name: str, features: Any, maps: Any = None) -> Any:
        given = features, self._indices, self._voxels.spatial_shape, self._batch_size
        return self._packages[name].SparseConvTensor(*given, indice_dict=maps)

    def _in_each_package(self, build: Callable[[Any], Any], dtype: Any) -> dict[str, Any]:
        """Builds the same module in each package, with the same weights."""
        modules = {name: build(package).to("cuda", dtype) for name, package in self._packages.items()}
        for module in modules.values():
            module.load_state_dict(modules[OURS].state_dict())
        return modules

    def _is_right(self, layer: Any, features: Any, stride: int) -> bool:
        result = layer(self._tensor(OURS, features))
        return rows_are_right(self._indices, features, layer.weight, result.indices, result.features, stride)

    def layer_rows(self, channels: int, of_kernels: bool) -> Iterator[Measurement]:
        features, keywords = (
            torch.randn(len(self._indices), channels, dtype=self._dtype, device="cuda"),
            {"bias": False, "fp32_accum": True},
        )
        same = self._in_each_package(
            lambda own: own.SubMConv3d(channels, channels, 3, indice_key="key", **keywords), self._dtype
        )
        halving = self._in_each_package(
            lambda own: own.SparseConv3d(channels, channels, 3, 2, 1, **keywords), self._dtype
        )
        maps = {name: layer(self._tensor(name, features)).indice_dict for name, layer in same.items()}

        def runs(layers: dict[str, Any], given: Any = features, kept: Any = None) -> dict[str, Candidate]:
            def run(name: str, _: int) -> Any:
                result = layers[name](self._tensor(name, given, kept and kept[name])).features
                return given.requires_grad and torch.autograd.grad(result, (given, layers[name].weight), features)

            return {name: functools.partial(run, name) for name in layers}

        with torch.no_grad():
            is_right = self._is_right(same[OURS], features, 1)
            if of_kernels:
                measured = {
                    "forward, kernels": {
                        name: profiled_microseconds(run) for name, run in runs(same, kept=maps).items()
                    }
                }
            else:
                is_right &= self._is_right(halving[OURS], features, 2)
                measured = {
                    "forward": wall_microseconds(runs(same, kept=maps)),
                    "map + forward": wall_microseconds(runs(same)),
                    "map + forward, stride 2": wall_microseconds(runs(halving)),
                }
        if not of_kernels:
            measured["forward + backward"] = wall_microseconds(runs(same, features.clone().requires_grad_(), maps))
        for what, times in measured.items():
            yield Measurement(f"{channels} channels, {what}", "us", times, is_right)

    def _outputs_and_gradients(self, name: str, network: Any, features: Any) -> list[Any]:
        """A network's output and gradients, with the output's rows sorted, as each package has its own order.

        SiLU stands in for ReLU, whose gradient jumps where rounding changes a sign.
        """
        network = copy.deepcopy(network)
        for module in network.modules():
            if isinstance(module, torch.nn.ReLU):
                module.forward = torch.nn.functional.silu
        result = network(self._tensor(name, features))
        order = torch.unique(result.indices, dim=0, return_inverse=True)[1].argsort()
        gradients = torch.autograd.grad(result.features.sin().sum(), list(network.parameters()))
        return [result.features.detach()[order], *gradients]

    def network_rows(self, title: str) -> Iterator[Measurement]:
        build, inputs = _NETWORKS[title]
        networks = self._in_each_package(lambda package: build(package, inputs), torch.float32)
        if "spconv" in networks:
            networks.pop("spconv-triton", None)  # it would tune for minutes, and is the slower on networks
        features = torch.randn(len(self._indices), inputs, device="cuda")
        found = [self._outputs_and_gradients(name, network, features) for name, network in networks.items()]
        agree = all(
            ours.shape == other.shape and (ours - other).norm() <= _ALLOWED_DIFFERENCE * other.norm()
            for peer in found[1:]
            for ours, other in zip(found[0], peer, strict=True)
        ) and all(ours.isfinite().all() for ours in found[0])
        optimisers = {
            name: torch.optim.SGD(network.parameters(), 1e-4, fused=True) for name, network in networks.items()
        }

        def step(name: str, _: int) -> None:
            with torch.autocast("cuda", self._dtype, enabled=self._dtype.itemsize == 2):
                loss = networks[name](self._tensor(name, features)).features.square().mean()
            loss.backward(), optimisers[name].step(), optimisers[name].zero_grad()

        steps: dict[str, Candidate] = {name: functools.partial(step, name) for name in networks}
        yield Measurement(f"{title}, training step", "us", wall_microseconds(steps), agree)
        yield Measurement(
            f"{title}, peak memory", "MiB", {name: peak_mebibytes(work) for name, work in steps.items()}, agree
        )

    def rows(self) -> Iterator[Measurement]:
        for channels in CHANNELS:
            yield from self.layer_rows(channels, of_kernels=False)
        for title in _NETWORKS:
            yield from self.network_rows(title)
        for channels in CHANNELS:  # last, since every launch is slower once the profiler has run
            yield from self.layer_rows(channels, of_kernels=True)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    assert inputs.voxels
    packages = _installed_packages()
    if inputs.dtype == "bfloat16":
        packages.pop("spconv", None)  # it has no such kernels
    with autotune() if inputs.tune else contextlib.nullcontext():
        yield from SparseBenchmark(inputs.voxels, inputs.dtype, packages).rows()
