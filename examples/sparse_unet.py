"""A sparse U-Net learns which points of a scan lie on balls. It is written once, for either import."""

import contextlib
import functools
import importlib
import sys
from typing import Any

import torch
from timing import compare, parser
from torch import Tensor, nn
from torch.nn import functional

import cutlass_ops as co
import cutlass_ops.spconv

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOXEL_SIZE, HEIGHT, POINTS_PER_BALL = 0.05, 1.2, 2000


class UNet(nn.Module):
    def __init__(self, spconv: Any, width: int) -> None:
        def block(layer: Any, inputs: int, outputs: int, taps: int, key: str, **more: int) -> nn.Module:
            conv = layer(inputs, outputs, taps, indice_key=key, bias=False, **more)
            return spconv.SparseSequential(conv, nn.BatchNorm1d(outputs), nn.ReLU())

        super().__init__()
        self.as_sparse = spconv.SparseConvTensor
        self.encode = block(spconv.SubMConv3d, 4, width, 3, "fine")
        self.below = spconv.SparseSequential(
            block(spconv.SparseConv3d, width, 2 * width, 2, "down", stride=2),
            block(spconv.SubMConv3d, 2 * width, 2 * width, 3, "coarse"),
            block(spconv.SparseInverseConv3d, 2 * width, width, 2, "down"),
        )
        self.decode = block(spconv.SubMConv3d, 2 * width, width, 3, "fine")
        self.head = nn.Linear(width, 2)

    def forward(self, points: Tensor, side: int) -> Tensor:
        """Two scores for each point. The network sees only which voxels are occupied."""
        voxels = co.sparse.voxelize(points, VOXEL_SIZE, bounds=(0, (side, side, HEIGHT)))
        occupied = torch.ones(len(voxels.coords), 4, device=DEVICE)
        x = self.encode(self.as_sparse(occupied, voxels.coords, voxels.spatial_shape, 1))
        joined = x.replace_feature(torch.cat([x.features, self.below(x).features], dim=1))
        return self.head(self.decode(joined).features)[voxels.point_to_voxel]


def scan(side: int) -> tuple[Tensor, Tensor]:
    """Points on a square floor and on a ball above each of its square metres, and which are the balls'."""
    corners = torch.cartesian_prod(*(torch.arange(n, device=DEVICE) for n in (side, side, 1)))
    radii = 0.15 + 0.25 * torch.rand(len(corners), 1, 1, device=DEVICE)
    directions = functional.normalize(torch.randn(len(corners), POINTS_PER_BALL, 3, device=DEVICE), dim=2)
    balls = (corners[:, None] + 0.55 + radii * directions).flatten(0, 1)
    floor = torch.rand_like(balls) * balls.new_tensor([0.999 * side, 0.999 * side, 0])
    return torch.cat([floor, balls]), torch.arange(2, device=DEVICE).repeat_interleave(len(balls))


def train(model: UNet, optimiser: torch.optim.Optimizer, scans: list[tuple[Tensor, Tensor]], side: int) -> None:
    for points, labels in scans:
        with torch.autocast(DEVICE, torch.float16, enabled=DEVICE == "cuda"):
            loss = functional.cross_entropy(model(points, side), labels, reduction="sum") / POINTS_PER_BALL
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def main() -> None:
    side, width = (2, 8) if parser(__doc__).parse_args().small else (12, 32)
    torch.manual_seed(0)
    packages = {"cutlass_ops": cutlass_ops.spconv}
    with contextlib.suppress(ImportError):
        packages["spconv"] = importlib.import_module("spconv.pytorch")

    scans = [scan(side) for _ in range(20)]
    models = {name: UNet(package, width).to(DEVICE) for name, package in packages.items()}
    epochs = {
        name: functools.partial(train, model, torch.optim.Adam(model.parameters(), 1e-2, fused=True), scans, side)
        for name, model in models.items()
    }
    compare(f"{len(scans)} training steps on {len(scans[0][0])} points", epochs, rounds=3)
    if "spconv" not in packages:
        print("install spconv to see its time beside this one")

    points, labels = scan(side)
    with torch.no_grad():
        guesses = models["cutlass_ops"].eval()(points, side).argmax(dim=1)
    share = float((guesses == labels).float().mean())
    print(f"{share:.1%} of a new scan's points are labelled right")
    sys.exit(share < 0.95)


if __name__ == "__main__":
    main()
