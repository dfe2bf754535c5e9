"""Times fused epilogues beside torch's way to the same result. Needs a GPU and torch."""

import torch
from torch.nn import functional

import cutlass_ops as co
from cutlass_ops.benchmarks.gemm_benchmark import gpu_microseconds, operands
from cutlass_ops.benchmarks.peers import GemmComparison
from cutlass_ops.benchmarks.shape import Shape


def measure(shape: Shape) -> None:
    a, b, out = operands(shape, GemmComparison("bfloat16"))
    bias, c = torch.randn_like(out[0]), torch.randn_like(out)
    epilogues = {
        "none": ({}, lambda i: a[i] @ b[i]),
        "bias, relu": ({"bias": bias, "activation": "relu"}, lambda i: torch._addmm_activation(bias, a[i], b[i])),
        "bias, gelu_tanh": (
            {"bias": bias, "activation": "gelu_tanh"},
            lambda i: torch._addmm_activation(bias, a[i], b[i], use_gelu=True),
        ),
        "bias, gelu": ({"bias": bias, "activation": "gelu"}, lambda i: functional.gelu(torch.addmm(bias, a[i], b[i]))),
        "c": ({"c": c}, lambda i: torch.addmm(c, a[i], b[i])),
    }
    for name, (keywords, peer) in epilogues.items():
        candidates = {"ours": lambda i, keywords=keywords: co.gemm(a[i], b[i], **keywords), "torch": peer}
        ours, theirs = gpu_microseconds(candidates, len(a)).values()
        print(f"{shape}  {name:16} {ours:7.1f} us, torch {theirs:7.1f} us, {theirs / ours:.2f}x")


if __name__ == "__main__":
    for depth in (1024, 4096):
        measure(Shape(4096, 4096, depth, b_layout="column"))
