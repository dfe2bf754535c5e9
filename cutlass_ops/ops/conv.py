"""Convolutions, their transposes and their gradients."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import dispatcher
from ..dispatch.op import SUMMED, Labels, Op, PartitionRule
from ..tuning.hints import Hint
from . import conv_lowering as lowering
from .conv_geometry import LAYOUTS, plain
from .gemm import gemm
from .scalars import classified

Steps = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

_SHARED_OPTIONS = lowering.Options._fields[:-2]

_plain_options: set[tuple[Any, ...]] = set()
"""Options known to hold only values. A tensor hashes by identity, so a look-up never finds one here."""
_MOST_PLAIN_OPTIONS = 4096


def _call(op: Op, arrays: tuple[Any, ...], options: tuple[Any, ...], alpha: Any, beta: Any, stream: Any) -> Any:
    alpha, beta, scalars = classified(alpha, beta, arrays[2])
    if is_traced := dispatcher.is_traced():
        is_new = True
    else:
        try:
            is_new = options not in _plain_options
        except TypeError:  # a list or a numpy array
            is_new = True
    if is_new:  # a warm call's key must hold values, since lists and arrays can change
        options = plain(options)
    result = dispatcher.call(op, arrays, (*options, beta != 0, scalars), (alpha, beta), stream)
    if is_new and not is_traced:
        _note_plain(options)
    return result


def _note_plain(options: tuple[Any, ...]) -> None:
    if len(_plain_options) >= _MOST_PLAIN_OPTIONS:
        _plain_options.clear()
    with contextlib.suppress(TypeError):  # a tracer's symbolic size
        _plain_options.add(options)


def _labels(ranks: dict[str, int]) -> Labels:
    """Only the batch is cut. A weight gradient sums over it."""
    label, batched = ("batch", ranks["w"]) if "w" in ranks else (SUMMED, ranks["out"])
    images = ("x", "grad_out", "c", "out") if "w" in ranks else ("x", "grad_out")
    firsts = {name: label if name in images and rank == batched else None for name, rank in ranks.items()}
    return {name: (firsts[name], *(None,) * rank)[:rank] for name, rank in ranks.items()}


def _op(function: Callable[..., Any], arrays: tuple[str, ...], lower: Callable[..., Any], *own: str) -> Op:
    """`own` names the options before the shared ones. The number of axes is no argument, and has an empty name."""
    return Op(
        function, arrays, lower, ("alpha", "beta", *own, *_SHARED_OPTIONS), partition_rule=PartitionRule(_labels, gemm)
    )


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
            groups: into how many parts the channels divide, which do not mix.
            layout: "NWC", "NHWC" or "NDHWC" puts the channel axis last in x, w and the result.
            flip: reverse the taps, for a true convolution rather than a cross-correlation.
            c, alpha, beta, activation, out, out_dtype, precision, hint, tile, split_k, stream: as for `gemm`.

        Returns:
            `out`, or a new array whose channels are last in memory if those of x are.
        """
        options = (
            axes,
            stride,
            padding,
            dilation,
            groups,
            layout,
            flip,
            activation,
            out_dtype,
            precision,
            hint,
            tile,
            split_k,
        )
        return _call(op, (x, w, c, bias, out), options, alpha, beta, stream)

    conv.__name__ = conv.__qualname__ = f"conv{axes}d"
    op = _op(conv, lowering.FORWARD_ARRAYS, lowering.forward, "")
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
        stream: Any = None,
    ) -> Any:
        """The transpose of the convolution with these arguments, which are torch.nn.functional's.

        w is [channels of x, output channels / groups, *taps]. `padding` is cut off the result, and
        `output_padding` lengthens its far ends. The rest is as for the convolution.
        """
        options = (
            stride,
            padding,
            dilation,
            groups,
            layout,
            flip,
            activation,
            out_dtype,
            precision,
            hint,
            tile,
            split_k,
        )
        return _call(op, (x, w, c, bias, out), (axes, output_padding, *options), alpha, beta, stream)

    conv_transpose.__name__ = conv_transpose.__qualname__ = f"conv_transpose{axes}d"
    op = _op(conv_transpose, lowering.FORWARD_ARRAYS, lowering.transposed, "", "output_padding")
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
    stream: Any = None,
) -> Any:
    """The gradient for x of the convolution with these arguments, given the gradient for its result.

    A complex w is conjugated, as in torch. The result's channels are last in memory if those of grad_out are.
    """
    options = (stride, padding, dilation, groups, layout, flip, activation, out_dtype, precision, hint, tile, split_k)
    return _call(_GRAD_INPUT, (w, grad_out, c, out), (x_shape, *options), alpha, beta, stream)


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
    stream: Any = None,
) -> Any:
    """The gradient for w of the convolution with these arguments, given the gradient for its result.

    A complex x is conjugated, as in torch. The result's channels are last in memory if those of x are.
    """
    options = (stride, padding, dilation, groups, layout, flip, activation, out_dtype, precision, hint, tile, split_k)
    return _call(_GRAD_WEIGHT, (x, grad_out, c, out), (w_shape, *options), alpha, beta, stream)


_GRAD_INPUT = _op(conv_grad_input, lowering.GRAD_INPUT_ARRAYS, lowering.grad_input, "x_shape")
_GRAD_WEIGHT = _op(conv_grad_weight, lowering.GRAD_WEIGHT_ARRAYS, lowering.grad_weight, "w_shape")
