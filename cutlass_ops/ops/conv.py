"""Convolutions, their transposes and their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import SUMMED, Arguments, ArrayRole, Labels, Lowered, Op, PartitionRule, register
from ..tuning.hints import Hint
from . import conv_lowering as lowering
from . import gradients, vectorising
from .conv_geometry import LAYOUTS, is_channels_last, whole_numbers
from .epilogues.fused_op import FusedOps
from .gemm import gemm
from .gradients import Array, ArrayLibrary
from .scalars import classified

Steps = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


def _labels(ranks: dict[str, int]) -> Labels:
    """Only the batch is cut. A weight gradient sums over it."""
    label, batched = ("batch", ranks["w"]) if "w" in ranks else (SUMMED, ranks["out"])
    images = ("x", "grad_out", "c", "out") if "w" in ranks else ("x", "grad_out")
    firsts = {name: label if name in images and rank == batched else None for name, rank in ranks.items()}
    return {name: (firsts[name], *(None,) * rank)[:rank] for name, rank in ranks.items()}


def _op(
    function: Callable[..., Any],
    arrays: dict[str, ArrayRole],
    lower: Callable[..., Lowered],
    gradient: Callable[..., Array],
    *own_options: str,
) -> Op:
    options = *own_options, *lowering.Options._fields
    return register(
        Op(
            function,
            arrays,
            lower,
            options,
            partition=PartitionRule(_labels, gemm),
            gradient=gradient,
            vectorised=vectorising.of_convolution,
        )
    )


def _third(name: str, x: Array, w: Array, y: Array, call: Arguments, keywords: Arguments) -> Array:
    """Computes one of an image x, a filter w and a result y from the other two, and its own shape.

    The convolution and its two gradients each do that, so the gradient for an operand of any is another of the three.
    """
    geometry = call["stride"], call["padding"], call["dilation"], call["groups"]
    keywords = {
        **keywords,
        "layout": call["layout"],
        "flip": call["flip"],
        "padding_mode": call.get("padding_mode", "zeros"),
    }
    if name == "x":
        return conv_grad_input(x.shape, w, y, *geometry, hint=Hint.BACKWARD_INPUT, **keywords)
    if name == "w":
        return conv_grad_weight(x, w.shape, y, *geometry, hint=Hint.BACKWARD_WEIGHT, **keywords)
    return (conv1d, conv2d, conv3d)[w.ndim - 3](x, w, None, *geometry, hint=Hint.BACKWARD_INPUT, **keywords)


def _bias_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    axes = call["w"].ndim - 2
    is_across = name == "bias" and not is_channels_last(call["layout"], axes)
    return gradients.bias_gradient(xp, name, xp.moveaxis(grad, -1 - axes, -1) if is_across else grad, call)


def _forward_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    if name in ("c", "bias"):
        return _bias_gradient(xp, name, grad, call)
    keywords = gradients.operand_keywords(xp, name, grad, call)
    return gradients.real_if_real(xp, _third(name, call["x"], call["w"], grad, call, keywords), call[name])


def _transposed_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    if name in ("c", "bias"):
        return _bias_gradient(xp, name, grad, call)
    x, w, keywords = call["x"], call["w"], gradients.operand_keywords(xp, name, grad, call)
    extras, strides = (whole_numbers(key, call[key], w.ndim - 2, 0) for key in ("output_padding", "stride"))
    # An output_padding of a stride or more makes room for pixels that x does not have.
    added = [extra // stride for extra, stride in zip(extras, strides, strict=True)]
    added += [0] * is_channels_last(call["layout"], w.ndim - 2)
    if name == "w":
        whole = xp.pad(x, [0] * (x.ndim - len(added)) + added) if any(added) else x
        return gradients.real_if_real(xp, _third("w", grad.conj(), w, whole.conj(), call, keywords), w)
    total = _third("y", grad, w.conj(), x, call, keywords)
    return gradients.real_if_real(xp, total[tuple(map(slice, x.shape))] if any(added) else total, x)


def _grad_input_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    if name == "c":
        return gradients.bias_gradient(xp, name, grad, call)
    keywords = gradients.operand_keywords(xp, name, grad, call, is_conjugated=name == "w")
    return gradients.real_if_real(xp, _third(name, grad, call["w"], call["grad_out"], call, keywords), call[name])


def _grad_weight_gradient(xp: ArrayLibrary, name: str, grad: Array, call: Arguments) -> Array:
    if name == "c":
        return gradients.bias_gradient(xp, name, grad, call)
    keywords = gradients.operand_keywords(xp, name, grad, call, is_conjugated=name == "x")
    return gradients.real_if_real(xp, _third(name, call["x"], grad, call["grad_out"], call, keywords), call[name])


def _convolution(axes: int) -> Callable[..., Any]:
    def conv(
        x: Any,
        w: Any,
        bias: Any = None,
        stride: Steps = 1,
        padding: Padding = 0,
        dilation: Steps = 1,
        groups: int = 1,
        *,
        layout: str | None = LAYOUTS[axes][0],
        flip: bool = False,
        c: Any = None,
        alpha: complex = 1,
        beta: complex = 1,
        activation: str | None = None,
        out: Any = None,
        out_dtype: Any = None,
        precision: str = "full",
        hint: Hint | None = None,
        tile: str | None = None,
        split_k: int | None = None,
        padding_mode: str = "zeros",
        epilogue: Callable[..., Any] | None = None,
        epilogue_args: Sequence[Any] | None = None,
        stream: Any = None,
    ) -> Any:
        """activation(alpha * convolution(x, w) + beta * c + bias), with torch.nn.functional's arguments.

        Args:
            x: [batch, channels, *spatial], or one image without the first axis. Any library, dtype and strides
                that `gemm` takes.
            w: [output channels, channels / groups, *taps].
            bias: one number for each output channel.
            stride, dilation: a number, or one for each spatial axis.
            padding: a number; a number or a pair (before, after) for each axis; "valid", "same" or "full".
            padding_mode: "zeros", or as in torch's modules "reflect", "replicate" or "circular".
            groups: into how many parts the channels divide, which do not mix.
            layout: "NWC", "NHWC" or "NDHWC" puts the channel axis last in x, w and the result.
            flip: reverse the taps, for a true convolution rather than a cross-correlation.
            c, alpha, beta, activation, out, out_dtype, precision, hint, tile, split_k, stream: as for `gemm`.
            epilogue, epilogue_args: as for `gemm`. The arrays broadcast to the result.

        Returns:
            `out`, or a new array whose channels are last in memory if those of x are.
        """
        scalars, reads_c, kind = classified(alpha, beta, c)
        geometry = stride, padding, dilation, groups, layout, flip, padding_mode
        options = *geometry, activation, out_dtype, precision, hint, tile, split_k, reads_c, kind
        if epilogue is epilogue_args is None:
            return dispatcher.call(op, (x, w, c, bias, out), options, scalars, stream)
        return fused.call((x, w, c, bias, out), options, scalars, stream, epilogue, epilogue_args)

    conv.__name__ = conv.__qualname__ = f"conv{axes}d"
    op = _op(conv, lowering.FORWARD_ARRAYS, functools.partial(lowering.forward, axes=axes), _forward_gradient)
    fused = FusedOps(op)
    return conv


def _transposed_convolution(axes: int) -> Callable[..., Any]:
    def conv_transpose(
        x: Any,
        w: Any,
        bias: Any = None,
        stride: Steps = 1,
        padding: Padding = 0,
        output_padding: Steps = 0,
        groups: int = 1,
        dilation: Steps = 1,
        *,
        layout: str | None = LAYOUTS[axes][0],
        flip: bool = False,
        c: Any = None,
        alpha: complex = 1,
        beta: complex = 1,
        activation: str | None = None,
        out: Any = None,
        out_dtype: Any = None,
        precision: str = "full",
        hint: Hint | None = None,
        tile: str | None = None,
        split_k: int | None = None,
        epilogue: Callable[..., Any] | None = None,
        epilogue_args: Sequence[Any] | None = None,
        stream: Any = None,
    ) -> Any:
        """The transpose of the convolution with these arguments, which are torch.nn.functional's.

        w is [channels of x, output channels / groups, *taps]. `padding` is cut off the result, and
        `output_padding` lengthens its far ends. The rest is as for the convolution.
        """
        scalars, reads_c, kind = classified(alpha, beta, c)
        geometry = output_padding, stride, padding, dilation, groups, layout, flip, "zeros"
        options = *geometry, activation, out_dtype, precision, hint, tile, split_k, reads_c, kind
        if epilogue is epilogue_args is None:
            return dispatcher.call(op, (x, w, c, bias, out), options, scalars, stream)
        return fused.call((x, w, c, bias, out), options, scalars, stream, epilogue, epilogue_args)

    conv_transpose.__name__ = conv_transpose.__qualname__ = f"conv_transpose{axes}d"
    lower = functools.partial(lowering.transposed, axes=axes)
    op = _op(conv_transpose, lowering.FORWARD_ARRAYS, lower, _transposed_gradient, "output_padding")
    fused = FusedOps(op)
    return conv_transpose


conv1d, conv2d, conv3d = map(_convolution, LAYOUTS)
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, LAYOUTS)


def conv_grad_input(
    x_shape: Sequence[int],
    w: Any,
    grad_out: Any,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    *,
    layout: str | None = None,
    flip: bool = False,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    padding_mode: str = "zeros",
    stream: Any = None,
) -> Any:
    """The gradient for x of the convolution with these arguments, given the gradient for its result.

    A complex w is conjugated, as in torch. The result's channels are last in memory if those of grad_out are.
    """
    scalars, reads_c, kind = classified(alpha, beta, c)
    geometry = x_shape, stride, padding, dilation, groups, layout, flip, padding_mode
    options = *geometry, activation, out_dtype, precision, hint, tile, split_k, reads_c, kind
    return dispatcher.call(_GRAD_INPUT, (w, grad_out, c, out), options, scalars, stream)


def conv_grad_weight(
    x: Any,
    w_shape: Sequence[int],
    grad_out: Any,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    *,
    layout: str | None = None,
    flip: bool = False,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 1,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    precision: str = "full",
    hint: Hint | None = None,
    tile: str | None = None,
    split_k: int | None = None,
    padding_mode: str = "zeros",
    stream: Any = None,
) -> Any:
    """The gradient for w of the convolution with these arguments, given the gradient for its result.

    A complex x is conjugated, as in torch. The result's channels are last in memory if those of x are.
    """
    scalars, reads_c, kind = classified(alpha, beta, c)
    geometry = w_shape, stride, padding, dilation, groups, layout, flip, padding_mode
    options = *geometry, activation, out_dtype, precision, hint, tile, split_k, reads_c, kind
    return dispatcher.call(_GRAD_WEIGHT, (x, grad_out, c, out), options, scalars, stream)


_GRAD_INPUT = _op(conv_grad_input, lowering.GRAD_INPUT_ARRAYS, lowering.grad_input, _grad_input_gradient, "x_shape")
_GRAD_WEIGHT = _op(
    conv_grad_weight, lowering.GRAD_WEIGHT_ARRAYS, lowering.grad_weight, _grad_weight_gradient, "w_shape"
)
