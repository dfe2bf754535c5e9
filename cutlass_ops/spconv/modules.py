"""Modules that take a SparseConvTensor, and the container that mixes them with others."""

from typing import Any

from torch import nn

from .tensor import SparseConvTensor


class SparseModule(nn.Module):
    """A module that SparseSequential hands the whole sparse tensor, not only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule)


class Identity(SparseModule):
    def forward(self, x: Any) -> Any:
        return x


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
