"""The `sparse-scaling` suite: how the time and memory of a sparse layer grow with the number of voxels."""

from collections.abc import Iterator
from typing import Any

import torch

from .. import sparse
from .arrays import random
from .measurements import OURS, Measurement
from .sparse_suite import rows_are_right
from .timing import peak_mebibytes, wall_microseconds
from .voxels import Voxels
from .workload import WorkloadInputs

CHANNELS, COPIES = 64, (1, 10, 100)
_GEOMETRIES: tuple[dict[str, Any], ...] = ({"kind": "submanifold"}, {"kind": "regular", "stride": 2, "padding": 1})


def _rows(voxels: Voxels, copies: int, geometry: dict[str, Any], dtype: Any) -> Iterator[Measurement]:
    """Measures a layer on a batch that holds `copies` of the voxels."""
    one = torch.as_tensor(voxels.indices, device="cuda")
    coords = torch.cat([one + one.new_tensor([copy * voxels.batch_size, 0, 0, 0]) for copy in range(copies)])
    features = random(len(coords), CHANNELS, dtype=dtype).requires_grad_()
    weight = random(CHANNELS, 3, 3, 3, CHANNELS, dtype=dtype).requires_grad_()

    def forward() -> tuple[Any, Any]:
        kernel_map = sparse.build_map(coords, voxels.spatial_shape, 3, **geometry)
        return kernel_map, sparse.conv(features, weight, kernel_map)

    def step(_: int) -> None:
        result = forward()[1]
        torch.autograd.grad(result, (features, weight), result)

    @torch.no_grad()
    def check() -> bool:
        kernel_map, result = forward()
        return rows_are_right(coords, features, weight, kernel_map.out_coords, result, geometry.get("stride", 1))

    is_right, title = check(), f"{geometry['kind']}, {len(coords)} voxels"
    milliseconds = wall_microseconds({OURS: step}, calls=3)[OURS] / 1e3
    yield Measurement(f"{title}, map + forward + backward", "ms", {OURS: milliseconds}, is_right)
    yield Measurement(f"{title}, peak memory", "MiB", {OURS: peak_mebibytes(step)}, is_right)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    assert inputs.voxels
    for geometry in _GEOMETRIES:
        for copies in COPIES:
            yield from _rows(inputs.voxels, copies, geometry, getattr(torch, inputs.dtype))
