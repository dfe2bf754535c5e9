"""Modules that branch a network into a list of sparse tensors, and that merge such a list."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn

from .functional import sparse_add
from .modules import SparseModule
from .tensor import SparseConvTensor, sparse_operands


class ConcatTable(SparseModule):
    """Gives one input to each of its modules, and lists their results."""

    def add(self, module: nn.Module) -> Self:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, x: Any) -> list[Any]:
        return [module(x) for module in self._modules.values()]  # children() would skip a module that is shared


class AddTable(SparseModule):
    """Adds a list of sparse tensors by site."""

    def forward(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*sparse_operands("AddTable", tensors))


class JoinTable(SparseModule):
    """Concatenates the channels of a list of sparse tensors that have the same rows."""

    def forward(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = sparse_operands("JoinTable", tensors)
        for place, other in enumerate(others, 1):
            if not first.has_the_sites_of(other):
                raise ValueError(f"tensors 0 and {place} of JoinTable must have the same sites, in the same order")
        return first.replace_feature(torch.cat([own.features for own in tensors], dim=1))
