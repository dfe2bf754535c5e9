"""Functions of sparse tensors, under the names in `spconv.pytorch.functional`."""

from .tensor import SparseConvTensor, sparse_operands


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """Adds sparse tensors by site. The result has the first one's rows, and then the sites that each other one adds."""
    first, *others = sparse_operands("sparse_add", tensors)
    if len(widths := {own.features.shape[1] for own in tensors}) > 1:
        raise ValueError(f"the tensors to add have {sorted(widths)} channels, and must all have the same number")
    return sum(others, first)
