"""Each op's gradients for torch, as calls of the ops, which makes them differentiable and traceable in turn.

A rule is given an array's name, the gradient before the activation, and the `call`: its keywords and saved tensors.
It may not change the result of a call in place, since a replay would miss that.
"""

from collections.abc import Callable
from typing import Any

from .... import sparse
from ....dispatch.op import Arguments
from ....ops import conv
from ....ops.gather_gemm import gather_gemm
from ....ops.gemm import gemm
from ....ops.grouped_gemm import grouped_gemm
from . import convolutions, gathers, products

RULES: dict[Callable[..., Any], Callable[[str, Any, Arguments], Any]] = {
    gemm: products.of_gemm,
    grouped_gemm: products.of_groups,
    gather_gemm: gathers.of_gather,
    **dict.fromkeys((conv.conv1d, conv.conv2d, conv.conv3d), convolutions.of_forward),
    **dict.fromkeys((conv.conv_transpose1d, conv.conv_transpose2d, conv.conv_transpose3d), convolutions.of_transposed),
    conv.conv_grad_input: convolutions.of_grad_input,
    conv.conv_grad_weight: convolutions.of_grad_weight,
    **dict.fromkeys((sparse.conv, sparse.conv_grad_input, sparse.conv_grad_weight), convolutions.of_sparse),
}
