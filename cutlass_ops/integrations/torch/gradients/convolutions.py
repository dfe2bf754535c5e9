"""The gradients of the convolutions.

A convolution and its two gradients each compute one of an image, a filter and a result from the other two. So the
gradient for either argument of any of them is another of the three.
"""

from torch import Tensor
from torch.nn import functional

from .... import sparse
from ....dispatch.op import Arguments
from ....ops import conv
from ....ops.conv_geometry import is_channels_last, whole_numbers
from ....tuning.hints import Hint
from .epilogue import TERMS, factor_keywords, for_real_operands, like_factor, of_term

_FORWARD = {3: conv.conv1d, 4: conv.conv2d, 5: conv.conv3d}
"""By the filter's rank."""


def _solved(name: str, x: Tensor, w: Tensor, y: Tensor, call: Arguments, keywords: Arguments) -> Tensor:
    """Of the named one, only the shape is used."""
    geometry = call["stride"], call["padding"], call["dilation"], call["groups"]
    keywords.update(layout=call["layout"], flip=call["flip"])
    if name == "x":
        return conv.conv_grad_input(x.shape, w, y, *geometry, hint=Hint.BACKWARD_INPUT, **keywords)
    if name == "w":
        return conv.conv_grad_weight(x, w.shape, y, *geometry, hint=Hint.BACKWARD_WEIGHT, **keywords)
    return _FORWARD[w.ndim](x, w, None, *geometry, hint=Hint.BACKWARD_INPUT, **keywords)


def _of_term(name: str, grad: Tensor, call: Arguments) -> Tensor:
    axes = call["w"].ndim - 2
    is_across = name == "bias" and not is_channels_last(call["layout"], axes)
    return of_term(name, grad.movedim(-1 - axes, -1) if is_across else grad, call)


def of_forward(name: str, grad: Tensor, call: Arguments) -> Tensor:
    if name in TERMS:
        return _of_term(name, grad, call)
    own = call[name]
    return like_factor(_solved(name, call["x"], call["w"], grad, call, factor_keywords(name, grad, call)), own)


def of_grad_input(name: str, grad: Tensor, call: Arguments) -> Tensor:
    if name in TERMS:
        return of_term(name, grad, call)
    keywords = factor_keywords(name, grad, call, is_conjugated=name == "w")
    return like_factor(_solved(name, grad, call["w"], call["grad_out"], call, keywords), call[name])


def of_grad_weight(name: str, grad: Tensor, call: Arguments) -> Tensor:
    if name in TERMS:
        return of_term(name, grad, call)
    keywords = factor_keywords(name, grad, call, is_conjugated=name == "x")
    return like_factor(_solved(name, call["x"], grad, call["grad_out"], call, keywords), call[name])


def of_transposed(name: str, grad: Tensor, call: Arguments) -> Tensor:
    if name in TERMS:
        return _of_term(name, grad, call)
    x, w, keywords = call["x"], call["w"], factor_keywords(name, grad, call)
    axes = w.ndim - 2
    extras, strides = (whole_numbers(key, call[key], axes, 0) for key in ("output_padding", "stride"))
    # An output_padding of a stride or more makes room for pixels that x does not have.
    added = [0, 0] * is_channels_last(call["layout"], axes)
    for extra, stride in zip(extras[::-1], strides[::-1], strict=True):
        added += 0, extra // stride
    if name == "w":
        whole = functional.pad(x, added) if any(added) else x
        return like_factor(_solved("w", grad.conj(), w, whole.conj(), call, keywords), w)
    total = _solved("y", grad, w.conj(), x, call, keywords)
    return like_factor(functional.pad(total, [-count for count in added]) if any(added) else total, x)


def of_sparse(name: str, grad: Tensor, call: Arguments) -> Tensor:
    """Of any of the three. The array that a call lacks is the one it computed."""
    if name in TERMS:
        return of_term(name, grad, call)
    if grad.is_complex():
        grad, call = for_real_operands(grad, call)
    x, w, y = call.get("features", grad), call.get("weight", grad), call.get("grad_out", grad)
    keywords = factor_keywords(name, grad, call)
    if name == "features":
        return sparse.conv_grad_input(w, y, call["kmap"], **keywords)
    if name == "weight":
        return sparse.conv_grad_weight(x, y, call["kmap"], **keywords)
    return sparse.conv(x, w, call["kmap"], **keywords)
