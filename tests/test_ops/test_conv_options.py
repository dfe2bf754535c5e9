"""A convolution's stride, padding, dilation, groups and shapes may be given as arrays, and count by their values."""

import numpy as np
import pytest
import torch
from torch.nn import functional, grad

import cutlass_ops as co
from cutlass_ops.dispatch import dispatcher


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def operands(request):
    torch.manual_seed(0)
    return [torch.randn(shape).to(request.param, torch.float64) for shape in ((2, 4, 9, 8), (4, 2, 3, 3))]


@pytest.mark.parametrize("number", [torch.tensor, np.array, np.int64])
def test_arrays_count_as_numbers(operands, number):
    (x, w), steps = operands, {"stride": 2, "padding": (1, 2), "dilation": 2, "groups": 2}
    given = {name: number(value) for name, value in steps.items()}
    y = functional.conv2d(x, w, **steps)
    torch.testing.assert_close(co.conv2d(x, w, **given), y)
    torch.testing.assert_close(co.conv2d(x, w, **given | {"padding": (number(1), [number(2), 2])}), y)
    torch.testing.assert_close(
        co.conv_transpose2d(x, w, output_padding=number(1), **given),
        functional.conv_transpose2d(x, w, output_padding=1, **steps),
    )
    torch.testing.assert_close(
        co.conv_grad_input(number(tuple(x.shape)), w, y, **given), grad.conv2d_input(x.shape, w, y, **steps)
    )
    torch.testing.assert_close(
        co.conv_grad_weight(x, tuple(map(number, w.shape)), y, **given), grad.conv2d_weight(x, w.shape, y, **steps)
    )


@pytest.mark.parametrize("compiles", [False, True])
def test_a_stride_that_is_changed_in_place(operands, compiles):
    (x, w), stride = operands, torch.tensor(1)

    def conv(x, w, stride):
        return co.conv2d(x, w, stride=stride, groups=2)

    conv = torch.compile(conv, backend="aot_eager") if compiles else conv
    for value in (1, 1, 2, 2, 3):
        result = conv(x.requires_grad_(), w, stride.fill_(value))
        stride.fill_(4)
        expected = functional.conv2d(x, w, stride=value, groups=2)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), x) for own in (result, expected)))


def test_the_key_of_a_call_holds_no_tensor(operands):
    options = dispatcher.intercept(co.conv2d, *operands, None, (torch.tensor(2), 1), groups=torch.tensor(2)).options
    assert hash(options) == hash(dispatcher.intercept(co.conv2d, *operands, None, (2, 1), groups=2).options)


def test_a_tensor_of_floats_is_refused(operands):
    with pytest.raises(TypeError, match=r"stride is 1\.5, and must be made of whole numbers"):
        co.conv2d(*operands, stride=torch.tensor(1.5), groups=2)


@pytest.mark.parametrize("out_dtype", [np.float32, np.dtype("float32"), torch.float32], ids=str)
def test_a_dtype_is_not_taken_for_an_array_under_torch_compile(operands, out_dtype):
    conv = torch.compile(lambda x, w: co.conv2d(x, w, groups=2, out_dtype=out_dtype), fullgraph=True, backend="eager")
    torch.testing.assert_close(conv(*operands), functional.conv2d(*operands, groups=2).float())
