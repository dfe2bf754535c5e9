"""Impossible convolutions are refused with the argument and the sizes, before anything is written."""

import re

import numpy as np
import pytest

import cutlass_ops as co

X, W, Y = np.ones((2, 16, 7, 9), "f2"), np.ones((8, 16, 3, 3), "f2"), np.ones((2, 8, 5, 7), "f2")
HUGE = np.broadcast_to(X[:1, :, :1, :1], (1, 16, 40000, 40000))


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"x": None}, TypeError, "x is None"),
        ({"x": X[0, 0]}, ValueError, "x has shape (7, 9), and must have the axes NCHW, or CHW for one image"),
        ({"w": W[0]}, ValueError, "w has shape (16, 3, 3), and must have two channel axes and 2 spatial"),
        (
            {"x": X[:, :12]},
            ValueError,
            "x has shape (2, 12, 7, 9), so 12 channels in the layout NCHW, but w has shape (8,",
        ),
        ({"layout": "NHWC"}, ValueError, "so 9 channels in the layout NHWC"),
        ({"layout": "NWC"}, ValueError, "layout is 'NWC', and for 2 spatial axes must be 'NCHW', 'NHWC' or None"),
        ({"groups": 2}, ValueError, "which with groups=2 takes 32"),
        ({"groups": 3}, ValueError, "w has shape (8, 16, 3, 3), whose first axis does not divide into groups=3"),
        ({"groups": 0}, ValueError, "groups is 0"),
        ({"stride": (1, 0)}, ValueError, "stride is (1, 0), and its numbers must lie between 1 and"),
        ({"stride": 1.5}, TypeError, "stride is 1.5, and must be made of whole numbers"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation is (1, 1, 1); pass one number, or one for each of the 2"),
        ({"dilation": 4}, ValueError, "x has the spatial size (7, 9), which is (7, 9) with padding, but the filter's"),
        ({"x": X[:, :, :2]}, ValueError, "(2, 9) with padding, but the filter's taps (3, 3) span (3, 3)"),
        ({"padding": -1}, ValueError, "padding is -1"),
        ({"padding": (1, 1, 2, 2)}, ValueError, "uneven padding is nested"),
        ({"padding": ((1, 1, 1), 0)}, ValueError, "each axis takes a number or a pair (before, after)"),
        ({"padding": "SAME"}, ValueError, "padding is 'SAME', and must be 'valid', 'same', 'full' or numbers"),
        ({"padding": "same", "stride": 2}, ValueError, "padding is 'same', which needs stride 1, but stride is (2, 2)"),
        ({"x": X[:, :, :0], "padding": 3}, ValueError, "x has the spatial size (0, 9)"),
        ({"x": HUGE}, ValueError, "x has the spatial size (40000, 40000), and an image must have between 1 and 2^30"),
        ({"w": W[:, :, :0]}, ValueError, "w has the taps (0, 3)"),
        (
            {"bias": np.ones(7, "f2")},
            ValueError,
            "bias has shape (7,), and must have one number for each output channel: (8,)",
        ),
        (
            {"c": X},
            ValueError,
            "c has shape (2, 16, 7, 9), which does not broadcast to the result's shape (2, 8, 5, 7)",
        ),
        ({"padding": 1}, ValueError, "out has shape (2, 8, 5, 7), but the result has shape (2, 8, 7, 9)"),
        ({"flip": "yes"}, TypeError, "flip is 'yes'"),
        ({"x": X.astype("i8"), "w": W.astype("i8")}, TypeError, "x has dtype int64"),
        ({"tile": "4x4_direct"}, ValueError, "tile '4x4_direct'"),
        (
            {"x": X[:, :8], "w": W[:, :1], "groups": 8, "tile": "64x64"},
            ValueError,
            "its thin groups take one of 1x1_direct",
        ),
    ],
)
def test_forward(keywords, error, words):
    out = np.full_like(Y, 5)
    with pytest.raises(error, match=re.escape(words)):
        co.conv2d(**{"x": X, "w": W, "out": out, **keywords})
    assert (out == 5).all()


@pytest.mark.parametrize(
    ("op", "arguments", "error", "words"),
    [
        (co.conv_transpose2d, (X, W), ValueError, "so 16 channels in the layout NCHW, but w has shape (8, 16, 3, 3)"),
        (
            co.conv_transpose2d,
            (Y, W, None, 2, 0, 2),
            ValueError,
            "output_padding is (2, 2), and must be less than stride",
        ),
        (co.conv_transpose2d, (Y, W, None, 1, 4), ValueError, "leaves x's spatial size (5, 7) a result of (-1, 1)"),
        (co.conv_transpose2d, (Y, W, None, 1, ((3, 4), 0)), ValueError, "size (5, 7) a result of (0, 9)"),
        (co.conv_grad_input, (X, W, Y), TypeError, "x_shape is"),
        (
            co.conv_grad_input,
            (X.shape, W, Y, 2),
            ValueError,
            "grad_out has shape (2, 8, 5, 7), but x has shape (2, 16, 7, 9)",
        ),
        (co.conv_grad_input, (X.shape, W, None), TypeError, "grad_out is None"),
        (
            co.conv_grad_weight,
            (X, (8, 16), Y),
            ValueError,
            "w has shape (8, 16), and must have two channel axes and 1, 2",
        ),
        (co.conv_grad_weight, (X, (8, 16, 2, 3), Y), ValueError, "dilation give (2, 8, 6, 7)"),
        (co.conv_grad_weight, (X.astype("i1"), W.shape, Y.astype("i1")), TypeError, "a weight gradient needs floats"),
    ],
)
def test_transposes_and_gradients(op, arguments, error, words):
    with pytest.raises(error, match=re.escape(words)):
        op(*arguments)
