"""What a call would run, without running it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.call import Call
from ..dispatch.op import OPS, WRAPPERS
from ..dispatch.operands import Operands
from ..kernels.architectures import typical_gpu
from ..planning.plan import Plan, outline
from ..problems.gpu import H100, Gpu
from ..runtime import device as devices
from ..runtime import driver


@dataclass(frozen=True)
class Explanation:
    kernel: str | None
    """The name of the kernel that does most of the work. None for an empty result."""
    tile: str | None
    split_k: int
    chosen_by: str | None
    """"pin", "measurement", "table" or "model". None if there is nothing to multiply."""
    copies: tuple[str, ...]
    """Operands that are copied on the GPU first, each with the reason."""
    source: str = field(repr=False)
    launches: tuple[str, ...]
    scratch_bytes: int
    gpu: str

    @classmethod
    def of(cls, plan: Plan, gpu: Gpu) -> "Explanation":
        main = max(reversed(plan.launches), key=lambda launch: launch.flops, default=None)
        (tile, split_k), chosen_by = plan.selection or ((None, 1), None)
        kernel, source = (main.kernel.name, main.kernel.source.text) if main else (None, "")
        launches = tuple(launch.kernel.name for launch in plan.launches)
        return cls(kernel, tile, split_k, chosen_by, plan.copies, source, launches, plan.scratch_bytes, gpu.name)

    def __str__(self) -> str:
        rows = {
            "planned for": self.gpu,
            "kernel": self.kernel,
            "tile": self.tile,
            "split_k": self.split_k,
            "chosen by": self.chosen_by,
            "launches": len(self.launches),
            "copies": "; ".join(self.copies) or "none",
            "scratch": f"{self.scratch_bytes:,} bytes",
        }
        return "\n".join(f"{label:12} {value}" for label, value in rows.items())


def intercept(op: Callable[..., Any], *arrays: Any, **keywords: Any) -> Call:
    if not any(op is function for function in (*OPS, *WRAPPERS)):
        raise TypeError(f"op is {op!r}; pass one of this library's functions, such as cutlass_ops.gemm")
    return dispatcher.intercept(op, *arrays, **keywords)


def gpu_for(arch: str | None, ordinal: int | None = None) -> Gpu:
    """The GPU at hand if it is of that architecture, and otherwise a typical one."""
    present = None
    if driver.why_absent() is None:
        present = (devices.current_device() if ordinal is None else devices.device(ordinal)).gpu
    if arch is None:
        return present or H100
    digits = str(arch).lower().removeprefix("sm").lstrip("_").removesuffix("a")
    if not (digits.isdecimal() and len(digits) > 1):
        raise ValueError(f"arch is {arch!r}; pass a name such as 'sm_90'")
    capability = divmod(int(digits), 10)
    return present if present and present.capability == capability else typical_gpu(capability)


def _frontends_copies(operands: Operands) -> Iterator[str]:
    for slot, buffer in operands.buffers.items():
        frontend = operands.frontends[slot]
        if frontend and not buffer.spec.is_conjugated and (reason := frontend.reason_to_copy(operands.arrays[slot])):
            yield f"{operands.names[slot]}: {reason}"


def explain(op: Callable[..., Any], *arrays: Any, arch: str | None = None, **keywords: Any) -> Explanation:
    """What `op(*arrays, **keywords)` would run. Nothing is compiled, tuned or written.

    Without a GPU the answer is for an H100. With an `arch` such as "sm_80" that is not the present GPU's,
    it is for a typical card of that architecture.
    """
    call = intercept(op, *arrays, **keywords)
    operands = call.operands()
    gpu, lowered = gpu_for(arch, operands.device), call.lower(operands.specs())
    explanation = Explanation.of(outline(lowered.problem, gpu, lowered.request), gpu)
    return replace(explanation, copies=(*_frontends_copies(operands), *explanation.copies))
