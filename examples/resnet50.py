"""torchvision's ResNet-50, unedited, in training and in inference under `co.accelerate`."""

import copy
import sys
from collections.abc import Callable

import torch
from timing import compare, parser
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50

import cutlass_ops as co

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SETTLING_STEPS = 12


def training_step(model: nn.Module, images: Tensor, labels: Tensor, dtype: torch.dtype) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def accelerated(step: Callable[[], object]) -> Callable[[], object]:
    """A job needs only the decorator. The first steps, in which kernels are compiled and tried, are not timed."""
    step = co.accelerate()(step)
    for _ in range(SETTLING_STEPS if DEVICE == "cuda" else 0):
        step()
        co.wait_for_kernels()
    return step


def logits_and_gradients(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits = model(images)
    gradients = torch.autograd.grad(functional.cross_entropy(logits, labels), list(model.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def is_as_accurate(title: str, ours: Tensor, theirs: Tensor, exact: Tensor, floor: float) -> bool:
    own_error, their_error = (float((found - exact).norm() / exact.norm()) for found in (ours, theirs))
    print(f"{title}, error against float64: cutlass_ops {own_error:.1e}, torch {their_error:.1e}")
    return own_error <= max(2 * their_error, floor)


def main() -> None:
    batch, side, rounds, calls = (2, 64, 1, 1) if parser(__doc__).parse_args().small else (128, 224, 5, 5)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    model = resnet50().to(DEVICE, memory_format=torch.channels_last).eval()
    images = torch.randn(batch, 3, side, side, device=DEVICE).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device=DEVICE)

    with co.accelerate(always=True) as report:
        ours = logits_and_gradients(model, images[:2], labels[:2])
    print(str(report).splitlines()[0])
    theirs = logits_and_gradients(model, images[:2], labels[:2])
    exact = logits_and_gradients(copy.deepcopy(model).double(), images[:2].double(), labels[:2])
    logits, gradients = zip(ours, theirs, exact, strict=True)
    verdicts = (
        is_as_accurate("float32 logits", *logits, floor=1e-6),
        is_as_accurate("float32 gradients", *gradients, floor=1e-3),  # one ReLU may fall the other way
    )

    steps = {
        "float32 inference": torch.inference_mode()(lambda: model(images)),
        "float32 training": training_step(copy.deepcopy(model).train(), images, labels, torch.float32),
        "bfloat16 training": training_step(copy.deepcopy(model).train(), images, labels, torch.bfloat16),
    }
    for title, step in steps.items():
        candidates = {"cutlass_ops": accelerated(step), "torch": step}
        compare(f"{title}, batch {batch}", candidates, rounds, calls, torch.get_device_module(DEVICE).synchronize)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
