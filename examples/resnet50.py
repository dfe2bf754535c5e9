"""torchvision's ResNet-50 with its convolutions and its linear layer replaced, in training and in inference."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from timing import compare, parser
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

import cutlass_ops as co

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def convolve(conv: nn.Conv2d, x: Tensor, **epilogue: Any) -> Tensor:
    """What the module computes, with each of its arguments. `co.conv2d` pads only with zeros."""
    padding = conv.padding
    if conv.padding_mode != "zeros":
        x, padding = functional.pad(x, conv._reversed_padding_repeated_twice, conv.padding_mode), 0
    return co.conv2d(x, conv.weight, conv.bias, conv.stride, padding, conv.dilation, conv.groups, **epilogue)


class Conv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return convolve(self, x)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return co.gemm(x, self.weight.T, bias=self.bias)


def with_our_layers(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for module in model.modules():
        module.__class__ = {nn.Conv2d: Conv2d, nn.Linear: Linear}.get(type(module), type(module))
    return model


def fused_layer(conv: Any, x: Tensor, residual: Tensor | None = None, activation: str | None = "relu") -> Tensor:
    return convolve(conv, x, c=residual, activation=activation)


def eager_layer(conv: Any, x: Tensor, residual: Tensor | None = None, activation: str | None = "relu") -> Tensor:
    x = conv(x) if residual is None else conv(x).add_(residual)
    if activation == "relu":
        return x.relu_()
    return getattr(functional, activation)(x) if activation else x


def for_inference(model: Any, layer: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    """In bfloat16, with each batch norm folded into its convolution."""

    def folded(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Module:
        return fuse_conv_bn_eval(conv, norm).to(torch.bfloat16, memory_format=torch.channels_last)

    model.eval()
    stem, head = folded(model.conv1, model.bn1), copy.deepcopy(model.fc).bfloat16()
    blocks = [
        (*map(folded, (b.conv1, b.conv2, b.conv3), (b.bn1, b.bn2, b.bn3)), b.downsample and folded(*b.downsample))
        for b in (*model.layer1, *model.layer2, *model.layer3, *model.layer4)
    ]

    @torch.inference_mode()
    def logits(images: Tensor) -> Tensor:
        x = model.maxpool(layer(stem, images))
        for first, second, third, shortcut in blocks:
            residual = layer(shortcut, x, activation=None) if shortcut else x
            x = layer(third, layer(second, layer(first, x)), residual)
        return head(x.mean(dim=(2, 3)))

    return logits


def training_step(model: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9, fused=True)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def captured(step: Callable[[], None]) -> Callable[[], None]:
    """As a CUDA graph, which takes the host out of the step."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def logits_and_gradients(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logits = model(images)
    gradients = torch.autograd.grad(functional.cross_entropy(logits, labels), list(model.parameters()))
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def is_as_accurate(title: str, ours: Tensor, theirs: Tensor, exact: Tensor, floor: float) -> bool:
    own_error, their_error = (float((found - exact).norm() / exact.norm()) for found in (ours, theirs))
    print(f"{title}, error against float64: cutlass_ops {own_error:.1e}, torch {their_error:.1e}")
    return own_error <= max(2 * their_error, floor)


def main() -> None:
    from torchvision.models import resnet50  # here, so that the layers above can be imported without it

    batch, side, rounds, calls = (2, 64, 1, 1) if parser(__doc__).parse_args().small else (64, 224, 5, 10)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    theirs = resnet50().to(DEVICE, memory_format=torch.channels_last).eval()
    ours, exact = with_our_layers(theirs), copy.deepcopy(theirs).double()
    images = torch.randn(batch, 3, side, side, device=DEVICE).to(memory_format=torch.channels_last)
    labels, halved = torch.randint(1000, (batch,), device=DEVICE), images.bfloat16()
    fused, eager = for_inference(ours, fused_layer), for_inference(theirs, eager_layer)

    given = (ours, images[:2]), (theirs, images[:2]), (exact, images[:2].double())
    logits, gradients = zip(*(logits_and_gradients(*pair, labels[:2]) for pair in given), strict=True)
    verdicts = (
        is_as_accurate("float32 logits", *logits, floor=1e-6),
        is_as_accurate("float32 gradients", *gradients, floor=1e-3),  # one ReLU may fall the other way
        is_as_accurate("bfloat16 logits, fused", fused(halved)[:2], eager(halved)[:2], logits[2], floor=0),
    )

    torch.backends.cudnn.benchmark = True
    timing = rounds, calls, torch.get_device_module(DEVICE).synchronize
    compare(
        f"inference, batch {batch}", {"cutlass_ops": lambda: fused(halved), "torch": lambda: eager(halved)}, *timing
    )
    steps = {name: training_step(model, images, labels) for name, model in (("cutlass_ops", ours), ("torch", theirs))}
    compare(f"training step, batch {batch}", steps, *timing)
    if DEVICE == "cuda":
        compare("the same as a CUDA graph", {name: captured(step) for name, step in steps.items()}, *timing)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
