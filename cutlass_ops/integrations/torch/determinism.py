"""What torch's deterministic mode changes: float additions that meet in one element must come in a fixed order."""

import warnings
from typing import Any

import torch

from ...dispatch import index_checks
from ...dispatch.call import Call
from ...dispatch.op import Arguments, IndexCheck
from ...frontends import transfers
from ...frontends.torch import host_tensor
from ...ops.block_update import block_update
from ...ops.gather_gemm import gather_gemm, gathered, places
from ...ops.gradients import wide_dtype
from .array_library import xp


def _beside(out: torch.Tensor, name: str, array: Any) -> torch.Tensor:
    return (array if isinstance(array, torch.Tensor) else host_tensor(array, name)).to(out.device)


def _scatter_in_order(call: Call, arrays: Arguments, keywords: Arguments) -> torch.Tensor:
    """Our kernels compute the rows, and torch's sorted scatter adds them up."""
    if (lowered := call.lower()).index_check is IndexCheck.ALWAYS:
        index_checks.verify(lowered.problem, lambda own: transfers.to_host(arrays[own.name], own.name))
    out, rows = (arrays := dict(arrays)).pop("out"), arrays.pop("out_rows")
    rows, dtype = _beside(out, "out_rows", rows).long(), wide_dtype(xp, out.dtype)
    if "c" in arrays:
        arrays["c"] = gathered(xp, _beside(out, "c", arrays["c"]).expand(out.shape), rows)
    terms = out.new_empty((len(rows), out.shape[1]), dtype=dtype)
    keywords = {**keywords, "accumulate": False, "check_indices": False, "out_dtype": None}
    gather_gemm(**arrays, out=terms, **keywords)
    totals = torch.cat([out.to(dtype), terms.new_zeros(1, out.shape[1])])  # the last row takes what goes nowhere
    return out.copy_(totals.index_put_((places(xp, rows, len(out)),), terms, accumulate=True)[:-1])


def _refuse(name: str) -> None:
    message = (
        f"cutlass_ops.{name} does not have a deterministic implementation, but you set "
        "'torch.use_deterministic_algorithms(True)'. Turn that off for this call, or pass warn_only=True"
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=2)


def in_fixed_order(call: Call, arrays: Arguments, keywords: Arguments) -> Any:
    """The result of a call whose kernel adds in any order, or NotImplemented for one that may run as it is."""
    if (function := call.op.function) is block_update:
        _refuse("block_update")
    if function is not gather_gemm or not keywords["accumulate"] or "out_rows" not in arrays:
        return NotImplemented
    out = arrays.get("out")
    if not isinstance(out, torch.Tensor) or not (out.is_floating_point() or out.is_complex()):
        return NotImplemented
    return _scatter_in_order(call, arrays, keywords)
