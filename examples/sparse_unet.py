"""A sparse U-Net learns which voxels of a scene belong to balls. It is written once, for either import."""

import contextlib
import functools
import importlib
import sys
from typing import Any

import torch
from timing import compare, parser
from torch import Tensor, nn
from torch.nn import functional

import cutlass_ops.spconv

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEIGHT = 24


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

    def forward(self, indices: Tensor, sides: list[int]) -> Tensor:
        x = self.encode(self.as_sparse(torch.ones(len(indices), 4, device=DEVICE), indices, sides, 1))
        joined = x.replace_feature(torch.cat([x.features, self.below(x).features], dim=1))
        return self.head(self.decode(joined).features)


def scene(side: int) -> tuple[Tensor, Tensor]:
    """The voxels of a floor and of hollow balls, and which are the balls'. Only their shape tells them apart."""
    z, y, x = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in (HEIGHT, side, side)), indexing="ij")
    radii = (3 + 5 * torch.rand(side // 20 + 1, side // 20 + 1, device=DEVICE))[y // 20, x // 20]
    is_ball = (((z - 12) ** 2 + (y % 20 - 10) ** 2 + (x % 20 - 10) ** 2).sqrt() - radii).abs() < 0.5
    is_active = is_ball | (z == 0)
    return is_active[None].nonzero().int(), is_ball[is_active].long()


def train(model: UNet, optimiser: torch.optim.Optimizer, scenes: list[tuple[Tensor, Tensor]], side: int) -> None:
    for indices, labels in scenes:
        with torch.autocast(DEVICE, torch.float16, enabled=DEVICE == "cuda"):
            loss = functional.cross_entropy(model(indices, [HEIGHT, side, side]), labels, reduction="sum") / 1000
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def main() -> None:
    side, width = (40, 8) if parser(__doc__).parse_args().small else (240, 32)
    torch.manual_seed(0)
    packages = {"cutlass_ops": cutlass_ops.spconv}
    with contextlib.suppress(ImportError):
        packages["spconv"] = importlib.import_module("spconv.pytorch")

    scenes = [scene(side) for _ in range(20)]
    models = {name: UNet(package, width).to(DEVICE) for name, package in packages.items()}
    epochs = {
        name: functools.partial(train, model, torch.optim.Adam(model.parameters(), 1e-2, fused=True), scenes, side)
        for name, model in models.items()
    }
    compare(f"{len(scenes)} training steps on about {len(scenes[0][0])} voxels", epochs, rounds=3)
    if "spconv" not in packages:
        print("install spconv to see its time beside this one")

    indices, labels = scene(side)
    with torch.no_grad():
        guesses = models["cutlass_ops"].eval()(indices, [HEIGHT, side, side]).argmax(dim=1)
    share = float((guesses == labels).float().mean())
    print(f"{share:.1%} of a new scene's voxels are labelled right")
    sys.exit(share < 0.95)


if __name__ == "__main__":
    main()
