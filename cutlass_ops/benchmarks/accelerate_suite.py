"""The `accelerate` suite: unedited torch models and CuPy scripts, under `accelerate` and without it."""

import contextlib
import importlib
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import accelerate, wait_for_kernels
from .arrays import installed_cupy
from .measurements import OURS, Measurement
from .numpy_scripts import SCRIPTS
from .timing import interleaved_medians
from .workload import WorkloadInputs

MODELS = (
    *("resnet18", "resnet50", "resnext50_32x4d", "vgg16", "densenet121"),
    *("mobilenet_v2", "efficientnet_b0", "regnet_y_1_6gf", "convnext_tiny", "vit_b_16"),
)
BATCHES = 4, 128
_SETTLING_STEPS, _ROUNDS, _SAMPLE_SECONDS = 16, 7, 0.04


def _compared(title: str, group: str, step: Callable[[], Any], tolerance: float) -> Measurement:
    """The same block serves all samples, as it would a whole job. Its trials are over before they start."""
    block, expected = accelerate(), torch.as_tensor(step()).float()
    with block:
        for _ in range(_SETTLING_STEPS):
            started, found = time.perf_counter(), torch.as_tensor(step()).float()
            torch.cuda.synchronize()
            calls = 1 + int(_SAMPLE_SECONDS / (time.perf_counter() - started))
            wait_for_kernels()

    def sample(name: str) -> float:
        with block if name == OURS else contextlib.nullcontext():
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(calls):
                step()
            torch.cuda.synchronize()
            return 1e3 * (time.perf_counter() - started) / calls

    block.report.counts.clear()
    times = interleaved_medians([OURS, "without"], sample, _ROUNDS)
    taken, left = (
        sum(row.calls for row in own) // (_ROUNDS * calls) for own in (block.report.taken, block.report.left)
    )
    note = f"{taken} calls taken, {left} left, {len(block.report.unhooked)} hooks off"
    return Measurement(title, "ms", times, bool((found - expected).norm() <= tolerance * expected.norm()), group, note)


def _steps(model: nn.Module, x: torch.Tensor) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
    @torch.inference_mode()
    def inference() -> torch.Tensor:
        return model(x)

    def training() -> torch.Tensor:
        torch.cuda.manual_seed(0)  # so that dropout repeats
        model.zero_grad()
        (loss := model(x).float().logsumexp(-1).mean()).backward()
        return loss.detach()

    for name, step in ("inference", inference), ("training", training):
        model.train(step is training)
        yield name, step


def _vision_model(name: str, dtype: torch.dtype) -> nn.Module:
    with torch.device("cuda"):
        model = importlib.import_module("torchvision.models").get_model(name)
    if hasattr(model, "heads"):
        model.heads.head.reset_parameters()  # which starts as zeros, and would hide any error
    return model.to(dtype, memory_format=torch.channels_last)


def _images(batch: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, device="cuda", dtype=dtype).to(memory_format=torch.channels_last)


def in_float32() -> Iterator[Measurement]:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda"), 6)
    models = {
        "ViT-B/16, batch 48": (_vision_model("vit_b_16", torch.float32), _images(48, torch.float32)),
        "encoder of 6 x 1024, 32 x 256 tokens": (encoder, torch.randn(32, 256, 1024, device="cuda")),
    }
    for title, (model, x) in models.items():
        yield from (_compared(f"{title}, {name}", "float32", step, 1e-3) for name, step in _steps(model, x))
    for title, script in SCRIPTS.items() if (cupy := installed_cupy()) else ():
        yield _compared(title, "CuPy", script(cupy, cupy.asarray), 1e-3)


def in_16_bits() -> Iterator[Measurement]:
    for title, batch in itertools.product(MODELS, BATCHES):
        for name, step in _steps(_vision_model(title, torch.bfloat16), _images(batch, torch.bfloat16)):
            yield _compared(f"{title}, batch {batch}, {name}", "bfloat16", step, 0.05)


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    if not importlib.util.find_spec("torchvision"):
        raise ValueError("this suite runs torchvision's models: pip install torchvision")
    return itertools.chain(in_float32(), in_16_bits())
