"""torch tensors that require grad, and the comparison of two functions' gradients."""

import pytest
import torch

from .every_op import indices_in

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def leaves(device, *shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype).to(device).requires_grad_() for shape in shapes]


def indices_on(device):
    return indices_in(lambda values: torch.as_tensor(values, device=device))


def with_gradients(function, given, order=1):
    """Its results, and each order's gradients of a loss that weighs every element differently."""
    results = function(*given)
    found = latest = list(results) if isinstance(results, list) else [results]
    for turn in range(order, 0, -1):
        weights = (torch.arange(x.numel(), device=x.device).view(x.shape).double().cos() for x in latest)
        loss = sum(((x + w) * (x.conj() + 1j * w)).real.sum() for x, w in zip(latest, weights, strict=True))
        latest = torch.autograd.grad(loss, given, create_graph=turn > 1, materialize_grads=True)
        found = [*found, *latest]
    return [x.detach().cpu() for x in found]


def assert_same_gradients(ours, theirs, given, order=1, **tolerances):
    """`theirs` runs on the CPU."""
    on_host = [x.detach().cpu().requires_grad_() for x in given]
    torch.testing.assert_close(with_gradients(ours, given, order), with_gradients(theirs, on_host, order), **tolerances)
