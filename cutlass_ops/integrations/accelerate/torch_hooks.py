"""Hooks on torch's CUDA kernels for products and convolutions.

They lie below autograd and autocast, so they also see backward passes, and the products inside other operators.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ...ops import conv
from ...ops.gemm import gemm
from .hooks import ARRAY, Declined, Hook

DISPATCH_KEY = "CUDA"

_REALS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_CONVOLUTIONS = conv.conv1d, conv.conv2d, conv.conv3d
_TRANSPOSES = conv.conv_transpose1d, conv.conv_transpose2d, conv.conv_transpose3d

_set_grad_enabled, _is_deterministic = torch._C._set_grad_enabled, torch._C._get_deterministic_algorithms


def _check_tensors(arguments: Sequence[Any], dtypes: Sequence[torch.dtype]) -> None:
    """We would promote and upload where torch refuses to."""
    first, *others = (own for own in arguments if isinstance(own, Tensor))
    if any((own.dtype, own.device) != (first.dtype, first.device) for own in others):
        raise Declined("its tensors differ in dtype or device")
    if first.dtype not in dtypes:
        raise Declined(f"it is in {first.dtype}")


def _product(ranks: tuple[int, int], precision: str, *tensors: Tensor) -> Callable[..., Tensor]:
    _check_tensors(tensors, (*_REALS, torch.complex64, torch.complex128))
    *addend, a, b = tensors
    if (a.ndim, b.ndim) != ranks or a.shape[:-2] != b.shape[:-2]:
        raise Declined("its shapes do not fit")
    if not addend:
        return functools.partial(gemm, precision=precision)

    def with_addend(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
        if beta == 1 and c.ndim == 1:
            return gemm(a, b, bias=c, alpha=alpha, precision=precision)
        return gemm(a, b, c=c, alpha=alpha, beta=beta, precision=precision)

    return with_addend


def _activated_product(precision: str, *tensors: Tensor) -> Callable[..., Tensor]:
    _check_tensors(tensors, _REALS)
    _product((2, 2), precision, *tensors)

    def run(c: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1, use_gelu: bool = False) -> Tensor:
        activation = "gelu_tanh" if use_gelu else "relu"  # as torch's own CUDA kernel has it
        return gemm(a, b, c=c, alpha=alpha, beta=beta, activation=activation, precision=precision)

    return run


def _memory_format(x: Tensor, w: Tensor) -> torch.memory_format:
    """That of torch's own results, on which a later `view` may rely."""
    if x.ndim != w.ndim or not 3 <= w.ndim <= 5:
        raise Declined("its shapes do not fit")
    formats = {suggest_memory_format(x), suggest_memory_format(w)} - {torch.contiguous_format}
    return formats.pop() if formats and x.dtype != torch.float64 else torch.contiguous_format


def _steps(given: Sequence[int]) -> Any:
    return given[0] if len(given) == 1 else tuple(given)


def _convolution(precision: str, x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Callable[..., Tensor]:
    _check_tensors((x, w, bias), _REALS)
    (*steps, is_transposed, extra, groups), memory_format = options, _memory_format(x, w)
    stride, padding, dilation = map(_steps, steps)
    function = (_TRANSPOSES if is_transposed else _CONVOLUTIONS)[w.ndim - 3]
    geometry = (
        (stride, padding, _steps(extra), groups, dilation) if is_transposed else (stride, padding, dilation, groups)
    )

    def run(x: Tensor, w: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
        return function(x, w, bias, *geometry, precision=precision).contiguous(memory_format=memory_format)

    return run


def _convolution_backward(precision: str, grad: Tensor, x: Tensor, w: Tensor, *options: Any) -> Callable[..., Any]:
    _check_tensors((grad, x, w), _REALS)
    (_, *steps, is_transposed, extra, groups, are_needed), memory_format = options, _memory_format(x, w)
    geometry, forward, pixels = (*map(_steps, steps), groups), _CONVOLUTIONS[w.ndim - 3], (0, *range(2, w.ndim))
    if is_transposed and max(extra) >= min(steps[0]):
        raise Declined("its output_padding may be a whole stride")

    def run(grad: Tensor, x: Tensor, w: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        found: list[Any] = [None] * 3
        if are_needed[0] and is_transposed:
            found[0] = forward(grad, w, None, *geometry, precision=precision)
        elif are_needed[0]:
            found[0] = conv.conv_grad_input(tuple(x.shape), w, grad, *geometry, precision=precision)
        if are_needed[1]:
            image, result = (grad, x) if is_transposed else (x, grad)
            found[1] = conv.conv_grad_weight(image, tuple(w.shape), result, *geometry, precision=precision)
        found[:2] = [own if own is None else own.contiguous(memory_format=memory_format) for own in found[:2]]
        return *found[:2], grad.sum(pixels) if are_needed[2] else None

    return run


def _below_autograd(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The tensors still say that they require grad, and torch is recording the operator itself."""
    was_enabled = torch.is_grad_enabled()
    _set_grad_enabled(False)
    try:
        if not torch._C._is_any_autocast_enabled():
            return function(*arguments, **keywords)
        with torch._C._DisableAutocast():
            return function(*arguments, **keywords)
    finally:
        _set_grad_enabled(was_enabled)


class TorchHook(Hook):
    array_type = Tensor

    def __init__(self, operator: str, prepare: Callable[..., Any], precision_flag: str = "matmul") -> None:
        super().__init__(f"torch.{operator}")
        self._operator, self._prepare, self._precision_flag = operator, prepare, precision_flag

    def _precision(self) -> str:
        return "tf32" if torch._C._get_fp32_precision_getter("cuda", self._precision_flag) == "tf32" else "full"

    def prepared(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        return functools.partial(_below_autograd, self._prepare(self._precision(), *arguments))

    def _kernel(self, keys: Any, *arguments: Any, **keywords: Any) -> Any:
        key = [
            (ARRAY, own.shape, own.stride(), own.dtype, own.get_device())
            if isinstance(own, Tensor)
            else tuple(own)
            if type(own) is list
            else own
            for own in arguments
        ]
        theirs = functools.partial(self._original.call_boxed, keys, *arguments, **keywords)
        return self.serve((*key, self._precision()), arguments, keywords, theirs, _is_deterministic())

    def put_on(self) -> None:
        name = f"aten::{self._operator}"
        self._original, self._library = (
            torch.library.get_kernel(name, DISPATCH_KEY),
            torch.library.Library("aten", "IMPL"),
        )
        with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
            self._library.impl(self._operator, self._kernel, DISPATCH_KEY, with_keyset=True, allow_override=True)

    def take_off(self) -> None:
        # A call may still be running inside our kernel, which torch would free.
        self._retired = torch.library.get_kernel(f"aten::{self._operator}", DISPATCH_KEY)
        self._library._destroy()


_RANKS = {"mm": (2, 2), "addmm": (2, 2), "bmm": (3, 3), "baddbmm": (3, 3), "mv": (2, 1), "addmv": (2, 1)}

HOOKS = (
    *(TorchHook(operator, functools.partial(_product, ranks)) for operator, ranks in _RANKS.items()),
    TorchHook("_addmm_activation", _activated_product),
    TorchHook("convolution", _convolution, "conv"),
    TorchHook("convolution_backward", _convolution_backward, "conv"),
)
