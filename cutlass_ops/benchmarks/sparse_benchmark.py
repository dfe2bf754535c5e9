"""Times sparse layers and networks beside the peers that are installed. docs/performance.md gives the method."""

import contextlib
import copy
import functools
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType

from .. import spconv as own_package
from . import sparse_models
from .voxels import Voxels

OURS = "cutlass_ops"
PEERS = {"spconv": "spconv.pytorch", "spconv-triton": "spconv_triton.pytorch"}
CHANNELS = (16, 32, 64, 128, 256)
_NETWORKS = {"detection backbone": (sparse_models.detection_backbone, 4), "U-Net": (sparse_models.u_net, 6)}
_ROUNDS, _CALLS, _CHECKED_ROWS = 5, 10, 256
_ALLOWED_APART = 1e-3
"""Of two packages' float32 networks, as a share of each tensor's norm."""

Work = Callable[[], object]


class Row(NamedTuple):
    title: str
    unit: str
    figures: dict[str, float]
    """By package."""
    is_right: bool

    @property
    def ratio(self) -> float | None:
        """The best peer's figure over ours."""
        peers = [figure for name, figure in self.figures.items() if name != OURS]
        return min(peers) / self.figures[OURS] if peers else None


def installed_packages() -> dict[str, Any]:
    packages = {OURS: own_package}
    for name, module in PEERS.items():
        with contextlib.suppress(ImportError):
            packages[name] = importlib.import_module(module)
    return packages


def _whole_microseconds(candidates: dict[str, Work]) -> dict[str, float]:
    """Of calls one after another, until the GPU has finished."""
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(_ROUNDS):
        for name, work in candidates.items():
            work(), torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_CALLS):
                work()
            torch.cuda.synchronize()
            times[name].append((time.perf_counter() - start) * 1e6 / _CALLS)
    return {name: statistics.median(samples) for name, samples in times.items()}


def _kernel_microseconds(work: Work) -> float:
    """By torch's profiler, since the peers cannot be captured in a graph."""
    work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(_CALLS):
            torch.cuda.synchronize(), work()
        torch.cuda.synchronize()
    return sum(event.device_time for event in profiler.events() if event.device_type == DeviceType.CUDA) / _CALLS


def _peak_mebibytes(work: Work) -> float:
    torch.cuda.reset_peak_memory_stats()
    before, _ = torch.cuda.memory_allocated(), work()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


class SparseBenchmark:
    def __init__(self, voxels: Voxels, dtype: str, packages: dict[str, Any]) -> None:
        self._voxels, self._dtype, self._packages = voxels, getattr(torch, dtype), packages
        self._indices, self._batch_size = torch.as_tensor(voxels.indices, device="cuda"), voxels.batch_size

    def _tensor(self, name: str, features: Any, maps: Any = None) -> Any:
        given = features, self._indices, self._voxels.spatial_shape, self._batch_size
        return self._packages[name].SparseConvTensor(*given, indice_dict=maps)

    def _alike(self, build: Callable[[Any], Any], dtype: Any) -> dict[str, Any]:
        """A module of each package, with the same weights."""
        modules = {name: build(package).to("cuda", dtype) for name, package in self._packages.items()}
        for module in modules.values():
            module.load_state_dict(modules[OURS].state_dict())
        return modules

    def _is_right(self, layer: Any, features: Any, stride: int) -> bool:
        """Some rows against float64, with neighbours that are found by comparing coordinates."""
        result, weight = layer(self._tensor(OURS, features)), layer.weight.double()
        exact, rows = [], torch.linspace(0, len(result.indices) - 1, _CHECKED_ROWS).long().tolist()
        for site in result.indices[rows]:
            taps = self._indices[:, 1:] - site[1:] * stride + 1
            is_near = ((taps >= 0) & (taps < 3)).all(dim=1) & (self._indices[:, 0] == site[0])
            exact.append((weight[(slice(None), *taps[is_near].T)] * features[is_near]).sum(dim=(1, 2)))
        expected = torch.stack(exact)
        return bool(
            (result.features[rows] - expected).abs().max() <= 8 * torch.finfo(self._dtype).eps * expected.abs().max()
        )

    def layer_rows(self, channels: int, of_kernels: bool) -> Iterator[Row]:
        features, keywords = (
            torch.randn(len(self._indices), channels, dtype=self._dtype, device="cuda"),
            {"bias": False, "fp32_accum": True},
        )
        same = self._alike(lambda own: own.SubMConv3d(channels, channels, 3, indice_key="key", **keywords), self._dtype)
        halving = self._alike(lambda own: own.SparseConv3d(channels, channels, 3, 2, 1, **keywords), self._dtype)
        maps = {name: layer(self._tensor(name, features)).indice_dict for name, layer in same.items()}

        def runs(layers: dict[str, Any], given: Any = features, kept: Any = None) -> dict[str, Work]:
            def run(name: str) -> Any:
                result = layers[name](self._tensor(name, given, kept and kept[name])).features
                return given.requires_grad and torch.autograd.grad(result, (given, layers[name].weight), features)

            return {name: functools.partial(run, name) for name in layers}

        with torch.no_grad():
            is_right = self._is_right(same[OURS], features, 1)
            if of_kernels:
                measured = {
                    "forward, kernels": {name: _kernel_microseconds(run) for name, run in runs(same, kept=maps).items()}
                }
            else:
                is_right &= self._is_right(halving[OURS], features, 2)
                measured = {
                    "forward": _whole_microseconds(runs(same, kept=maps)),
                    "map + forward": _whole_microseconds(runs(same)),
                    "map + forward, stride 2": _whole_microseconds(runs(halving)),
                }
        if not of_kernels:
            measured["forward + backward"] = _whole_microseconds(runs(same, features.clone().requires_grad_(), maps))
        for what, times in measured.items():
            yield Row(f"{channels} channels, {what}", "us", times, is_right)

    def _outputs_and_gradients(self, name: str, network: Any, features: Any) -> list[Any]:
        """With the output's rows sorted, as each package has an order of its own.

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

    def network_rows(self, title: str) -> Iterator[Row]:
        build, inputs = _NETWORKS[title]
        networks = self._alike(lambda package: build(package, inputs), torch.float32)
        if "spconv" in networks:
            networks.pop("spconv-triton", None)  # it would tune for minutes, and is the slower on networks
        features = torch.randn(len(self._indices), inputs, device="cuda")
        found = [self._outputs_and_gradients(name, network, features) for name, network in networks.items()]
        agree = all(
            ours.shape == other.shape and (ours - other).norm() <= _ALLOWED_APART * other.norm()
            for peer in found[1:]
            for ours, other in zip(found[0], peer, strict=True)
        ) and all(ours.isfinite().all() for ours in found[0])
        optimisers = {
            name: torch.optim.SGD(network.parameters(), 1e-4, fused=True) for name, network in networks.items()
        }

        def step(name: str) -> None:
            with torch.autocast("cuda", self._dtype, enabled=self._dtype.itemsize == 2):
                loss = networks[name](self._tensor(name, features)).features.square().mean()
            loss.backward(), optimisers[name].step(), optimisers[name].zero_grad()

        steps: dict[str, Work] = {name: functools.partial(step, name) for name in networks}
        yield Row(f"{title}, training step", "us", _whole_microseconds(steps), agree)
        yield Row(f"{title}, peak memory", "MiB", {name: _peak_mebibytes(work) for name, work in steps.items()}, agree)

    def rows(self) -> Iterator[Row]:
        for channels in CHANNELS:
            yield from self.layer_rows(channels, of_kernels=False)
        for title in _NETWORKS:
            yield from self.network_rows(title)
        for channels in CHANNELS:  # last, since every launch is slower once the profiler has run
            yield from self.layer_rows(channels, of_kernels=True)
