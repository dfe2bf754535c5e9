"""Functions of sparse tensors, under the names in `spconv.pytorch.functional`."""

from .tensor import SparseConvTensor, check_widths, sparse_operands, sum_by_site


def sparse_add(*tensors: SparseConvTensor) -> SparseConvTensor:
    """Adds sparse tensors by site. The result has the first one's rows, and then the sites that each other one adds."""
    first, *others = sparse_operands("sparse_add", tensors)
    check_widths(tensors)
    return sum(others, first) if all(map(first.has_the_sites_of, others)) else sum_by_site(tensors)
