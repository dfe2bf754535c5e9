"""Two sparse networks, written once for any package with spconv's interface."""

from typing import Any

import torch
from torch import nn


def _block(spconv: Any, layer: Any) -> Any:
    return spconv.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def _submanifold(spconv: Any, inputs: int, outputs: int, key: str, taps: int = 3) -> Any:
    return _block(spconv, spconv.SubMConv3d(inputs, outputs, taps, bias=False, indice_key=key, fp32_accum=True))


def detection_backbone(spconv: Any, inputs: int) -> Any:
    """A LiDAR detection backbone after SECOND: three layers of stride 2, then one that halves only the height."""
    blocks = [_submanifold(spconv, width, 16, "level 0") for width in (inputs, 16)]
    for level, (before, width) in enumerate(((16, 32), (32, 64), (64, 64)), 1):
        blocks.append(_block(spconv, spconv.SparseConv3d(before, width, 3, 2, 1, bias=False, fp32_accum=True)))
        blocks += [_submanifold(spconv, width, width, f"level {level}") for _ in range(2)]
    last = spconv.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), (1, 0, 0), bias=False, fp32_accum=True)
    return spconv.SparseSequential(*blocks, _block(spconv, last))


class _Level(nn.Module):
    def __init__(self, spconv: Any, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, key = widths[0], f"level {len(widths)}"
        self.encode, self.inner = _submanifold(spconv, width, width, key), None
        if len(widths) > 1:
            keywords = {"indice_key": f"below {key}", "bias": False, "fp32_accum": True}
            self.down = _block(spconv, spconv.SparseConv3d(width, widths[1], 2, 2, **keywords))
            self.inner = _Level(spconv, widths[1:])
            self.up = _block(spconv, spconv.SparseInverseConv3d(widths[1], width, 2, **keywords))
            self.decode = _submanifold(spconv, 2 * width, width, key)

    def forward(self, x: Any) -> Any:
        x = self.encode(x)
        if self.inner is None:
            return x
        from_below = self.up(self.inner(self.down(x)))
        return self.decode(from_below.replace_feature(torch.cat([x.features, from_below.features], dim=1)))


def u_net(spconv: Any, inputs: int) -> Any:
    return nn.Sequential(_submanifold(spconv, inputs, 32, "stem", taps=5), _Level(spconv, (32, 64, 128, 256)))
