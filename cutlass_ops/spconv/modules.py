"""Modules that take a SparseConvTensor, and the container that mixes them with others."""

from typing import Any

import torch
from torch import nn

from .tensor import SparseConvTensor, check_sparse


class SparseModule(nn.Module):
    """A module that SparseSequential hands the whole sparse tensor, not only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | _OnFeatures)


class Identity(SparseModule):
    def forward(self, x: Any) -> Any:
        return x


class ToDense(SparseModule):
    """Converts a sparse tensor to a dense [batch, channels, *spatial]."""

    def forward(self, x: SparseConvTensor) -> torch.Tensor:
        check_sparse("the input", x)
        return x.dense()


class _OnFeatures(nn.Module):
    """Lets the dense module that follows it among a class's bases take a sparse tensor too."""

    def forward(self, x: Any) -> Any:
        if isinstance(x, SparseConvTensor):
            return x.replace_feature(super().forward(x.features))
        return super().forward(x)


class SparseReLU(_OnFeatures, nn.ReLU):
    """nn.ReLU for sparse and dense tensors."""


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """nn.BatchNorm1d for sparse and dense tensors."""


class SparseSequential(SparseModule, nn.Sequential):
    """nn.Sequential for sparse tensors. It also takes modules by keyword.

    Dense modules get the features, even with no rows.
    """

    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        nn.Sequential.__init__(self, *modules)
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"there is a module named {name!r} already")
        self.add_module(name, module)

    def forward(self, x: Any) -> Any:
        for module in self:
            if is_spconv_module(module) or not isinstance(x, SparseConvTensor):
                x = module(x)
            else:
                x = x.replace_feature(module(x.features))
        return x
