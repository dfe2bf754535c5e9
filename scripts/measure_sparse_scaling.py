"""Times a sparse layer with its map, forward and backward, on some voxels and on ten times as many. Needs torch."""

import sys
from pathlib import Path

import torch

import cutlass_ops as co
from cutlass_ops.benchmarks.voxels import Voxels, generated_surface, read_voxels

_CHANNELS = 64


def measure(voxels: Voxels, copies: int, geometry: dict[str, object]) -> tuple[float, float]:
    """Milliseconds, and the peak of MiB."""
    one = torch.as_tensor(voxels.indices, device="cuda")
    coords = torch.cat([one + one.new_tensor([copy * voxels.batch_size, 0, 0, 0]) for copy in range(copies)])
    features, weight = (
        torch.randn(*rows, _CHANNELS, dtype=torch.float16, device="cuda", requires_grad=True)
        for rows in ((len(coords),), (_CHANNELS, 3, 3, 3))
    )

    def step() -> None:
        result = co.sparse.conv(features, weight, co.sparse.build_map(coords, voxels.spatial_shape, 3, **geometry))
        torch.autograd.grad(result, (features, weight), result)

    step()
    torch.cuda.reset_peak_memory_stats()
    before, _ = torch.cuda.memory_allocated(), step()
    peak = (torch.cuda.max_memory_allocated() - before) / 2**20
    return co.bench(step).median, peak


if __name__ == "__main__":
    voxels = read_voxels(Path(sys.argv[1])) if sys.argv[1:] else generated_surface()
    for geometry in ({"kind": "submanifold"}, {"kind": "regular", "stride": 2, "padding": 1}):
        for copies in (1, 10, 100):
            time, memory = measure(voxels, copies, geometry)
            print(f"{geometry['kind']:12} {copies * len(voxels.indices):9} voxels {time:8.2f} ms {memory:8.0f} MiB")
