"""What the convolutions promise besides their sums: torch's rules, memory order, precision and ordinary oddities."""

import inspect
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from support import conv_oracle
from support.libraries import LIBRARIES
from support.oracle import ACTIVATIONS, BF16, C64, F16, F32, F64, I8, I32, assert_exact, integers, wide

import cutlass_ops as co
from cutlass_ops.benchmarks.suites import SUITES
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100

PLAIN = {"stride": (1, 1), "padding": ((0, 0), (0, 0)), "dilation": (1, 1), "groups": 1}
PADDED = {**PLAIN, "padding": ((1, 1), (1, 1))}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def channels_last(library, values):
    moved = library.put(np.moveaxis(values, 1, -1))
    axes = (0, values.ndim - 1, *range(1, values.ndim - 1))
    return moved.permute(axes) if hasattr(moved, "permute") else moved.transpose(axes)


def element_strides(array):
    return tuple(array.stride()) if hasattr(array, "stride") else tuple(s // array.itemsize for s in array.strides)


@pytest.mark.parametrize("dtype", [F64, np.dtype("complex128")], ids=str)
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_all_agree_with_torch_and_its_autograd(random, axes, dtype):
    torch = pytest.importorskip("torch")
    stride, padding, dilation = (2, 1, 3)[:axes], (1, 0, 2)[:axes], (1, 2, 1)[:axes]
    x, w, bias = (
        torch.from_numpy(integers(random, s, dtype)) for s in ((2, 6, *(10, 7, 9)[:axes]), (8, 3, *(3, 2, 2)[:axes]), 8)
    )
    arguments, functional = (stride, padding, dilation, 2), torch.nn.functional
    leaves = x.clone().requires_grad_(), w.clone().requires_grad_()
    y = getattr(functional, f"conv{axes}d")(*leaves, bias, *arguments)
    grad_out = torch.from_numpy(integers(random, tuple(y.shape), dtype))
    grad_x, grad_w = torch.autograd.grad(y, leaves, grad_out)
    assert torch.equal(getattr(co, f"conv{axes}d")(x, w, bias, *arguments), y)
    assert torch.equal(co.conv_grad_input(x.shape, w, grad_out, *arguments), grad_x)
    assert torch.equal(co.conv_grad_weight(x, w.shape, grad_out, *arguments), grad_w)
    transposed = grad_out, w, bias[:6], stride, padding, (1, 1, 2)[:axes], 2, dilation
    name = f"conv_transpose{axes}d"
    assert torch.equal(getattr(co, name)(*transposed), getattr(functional, name)(*transposed))


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_flip_gives_scipys_true_convolution(random, mode):
    image, taps = integers(random, (20, 31), F32), integers(random, (5, 3), F32)
    result = co.conv2d(image[None], taps[None, None], padding=mode, flip=True)
    assert_exact(result, signal.convolve2d(wide(image), wide(taps), mode)[None])


def test_same_padding_puts_the_odd_pixel_at_the_end(random):
    x, w = integers(random, (2, 16, 7, 9)), integers(random, (8, 16, 2, 4))
    expected = conv_oracle.forward(x, w, (1, 1), ((1, 2), (1, 2)), (3, 1), 1)
    assert_exact(co.conv2d(x, w, padding="same", dilation=[3, 1]), expected)
    assert_exact(co.conv2d(x, w, padding=[[1, 2], [1, 2]], dilation=np.array([3, 1])), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_one_image_needs_no_batch_axis(library, random, layout):
    x, w, y = (integers(random, shape) for shape in ((1, 16, 7, 9), (8, 16, 3, 3), (1, 8, 5, 7)))

    def named(values):
        return np.moveaxis(values, 1, -1) if layout == "NHWC" else values

    image, weights, grad_out = library.put(named(x)[0]), library.put(named(w)), library.put(named(y)[0])
    results = {
        co.conv2d: ((image, weights), named(conv_oracle.forward(x, w, **PLAIN))[0]),
        co.conv_transpose2d: ((grad_out, weights), named(conv_oracle.transposed(x.shape, w, y, **PLAIN))[0]),
        co.conv_grad_input: (
            (image.shape, weights, grad_out),
            named(conv_oracle.grad_input(x.shape, w, y, **PLAIN))[0],
        ),
        co.conv_grad_weight: ((image, weights.shape, grad_out), named(conv_oracle.grad_weight(x, w.shape, y, **PLAIN))),
    }
    for op, (arguments, expected) in results.items():
        assert_exact(library.get(op(*arguments, layout=layout)), expected)


def test_the_result_follows_the_memory_order_of_the_input(library, random):
    x, w = integers(random, (2, 16, 7, 9)), integers(random, (8, 16, 3, 3))
    for _ in range(2):  # the second call is warm
        first, last = library.put(x), channels_last(library, x)
        assert element_strides(co.conv2d(first, channels_last(library, w))) == (280, 35, 7, 1)
        y = co.conv2d(last, library.put(w))
        assert element_strides(y) == (280, 1, 56, 8)
        assert element_strides(co.conv_grad_input(x.shape, library.put(w), y)) == element_strides(last)
        assert element_strides(co.conv_grad_weight(last, w.shape, y)) == (144, 1, 48, 16)
        assert element_strides(co.conv_grad_weight(first, w.shape, y)) == (144, 9, 3, 1)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.gpu
def test_a_device_array_keeps_channels_last(random):
    cupy = pytest.importorskip("cupy")
    x, w = integers(random, (2, 7, 9, 16)).transpose(0, 3, 1, 2), integers(random, (16, 16, 3, 3))
    y = co.conv2d(OnlyDlpack(cupy.asarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)), w, padding=1)
    expected = conv_oracle.forward(x, w, **PADDED)
    assert isinstance(y, co.DeviceArray)
    for seen in (np.asarray(y), cupy.from_dlpack(y).get(), cupy.asarray(y).get()):
        assert_exact(seen, expected)
    assert_exact(
        np.asarray(co.conv2d(y, w[:, :, :1, :1], out_dtype="float32")),
        conv_oracle.forward(expected, w[:, :, :1, :1], **PLAIN),
    )


@pytest.mark.parametrize("taps", [1, 3])
def test_float32_is_not_tf32(library, taps):
    x, w = np.full((1, 64, 8, 8), 2049, F32), np.zeros((64, 64, taps, taps), F32)
    w[:, :, taps // 2, taps // 2] = np.eye(64)
    assert_exact(library.get(co.conv2d(library.put(x), library.put(w), padding="same")), x)


@pytest.mark.parametrize("x_shape", [(2, 1, 6, 6), (2, 16, 1, 1), (6, 1, 1, 6), (1, 1, 1, 1)])
def test_axes_come_from_the_layout_and_never_from_strides(library, random, x_shape):
    x, w = integers(random, x_shape), integers(random, (16, x_shape[1], 3, 3))
    for put in (library.put, lambda values: channels_last(library, values)):
        assert_exact(library.get(co.conv2d(put(x), put(w), padding=1)), conv_oracle.forward(x, w, **PADDED))


@pytest.mark.parametrize(("inputs", "groups"), [(64, 1), (3, 1), (16, 16)])
@pytest.mark.parametrize("name", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_reversed_and_broadcast_views(name, random, inputs, groups):
    library = LIBRARIES[name].loaded()
    x, w, y = (integers(random, shape) for shape in ((2, inputs, 7, 9), (16, inputs // groups, 3, 3), (2, 16, 5, 7)))
    geometry, module = {**PLAIN, "groups": groups}, getattr(library, "module", np)
    views = (
        lambda a, _: a[:, :, ::-1, ::-1],
        lambda a, _: a[::-1, ::-1],
        lambda a, xp: xp.broadcast_to(a[:1, :, :1], a.shape),
        lambda a, xp: xp.broadcast_to(a[:, :1], a.shape),
    )
    for view in views:
        (image, weights, grad_out), (vx, vw, vy) = (
            [view(channels_last(library, a), module) for a in (x, w, y)],
            [view(a, np) for a in (x, w, y)],
        )
        assert_exact(library.get(co.conv2d(image, weights, **geometry)), conv_oracle.forward(vx, vw, **geometry))
        assert_exact(
            library.get(co.conv_grad_input(x.shape, weights, grad_out, **geometry)),
            conv_oracle.grad_input(x.shape, vw, vy, **geometry),
        )
        assert_exact(
            library.get(co.conv_grad_weight(image, w.shape, grad_out, **geometry)),
            conv_oracle.grad_weight(vx, w.shape, vy, **geometry),
        )


@pytest.mark.parametrize(("inputs", "groups"), [(64, 1), (3, 1), (16, 16)])
def test_a_view_one_element_in_right_after_an_aligned_one(library, random, inputs, groups):
    values, w = integers(random, 2 * 63 * inputs + 1), integers(random, (16, 3, 3, inputs // groups))
    flat = library.put(values)
    for start in (0, 1, 0):
        x = values[start:][: len(values) - 1].reshape(2, 7, 9, inputs)
        image = library.view(flat, start, x.shape, element_strides(x))
        expected = conv_oracle.forward(np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), **{**PLAIN, "groups": groups})
        result = co.conv2d(image, library.put(w), groups=groups, layout="NHWC")
        assert_exact(library.get(result), np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize("groups", [1, 64])
def test_out_may_be_the_input_and_the_residual(library, random, groups):
    x, w = integers(random, (3, 64, 20, 30)), integers(random, (64, 64 // groups, 3, 3))
    image = channels_last(library, x)
    assert co.conv2d(image, library.put(w), padding=1, groups=groups, c=image, out=image) is image
    assert_exact(library.get(image), conv_oracle.forward(x, w, **{**PADDED, "groups": groups}) + x)


def test_beta_zero_does_not_read_c(library, random):
    x, w = integers(random, (2, 16, 7, 9)), integers(random, (8, 16, 3, 3))
    out = library.put(np.full((2, 8, 5, 7), np.nan, F16))
    co.conv2d(library.put(x), library.put(w), c=out, beta=0, out=out)
    assert_exact(library.get(out), conv_oracle.forward(x, w, **PLAIN))


@pytest.mark.parametrize("c_shape", [(2, 8, 1, 1), (5, 7), (1, 1, 5, 1), ()])
def test_c_broadcasts(library, random, c_shape):
    x, w, c = (integers(random, shape) for shape in ((2, 16, 7, 9), (8, 16, 3, 3), c_shape))
    for put in (library.put, lambda values: channels_last(library, values)):
        assert_exact(library.get(co.conv2d(put(x), put(w), c=library.put(c))), conv_oracle.forward(x, w, **PLAIN) + c)


def test_empty_batches_and_channels(library):
    def ones(*shape):
        return library.put(np.ones(shape, F16))

    assert co.conv2d(ones(0, 16, 7, 9), ones(8, 16, 3, 3)).shape == (0, 8, 5, 7)
    assert_exact(
        library.get(co.conv_grad_weight(ones(0, 16, 7, 9), (8, 16, 3, 3), ones(0, 8, 5, 7))), np.zeros((8, 16, 3, 3))
    )
    assert_exact(library.get(co.conv2d(ones(2, 0, 7, 9), ones(8, 0, 3, 3), ones(8))), np.ones((2, 8, 5, 7)))
    # Every window of this one lies in the padding.
    assert_exact(library.get(co.conv_grad_input((2, 16, 1), ones(8, 16, 1), ones(2, 8, 2), 2, 1)), np.zeros((2, 16, 1)))


@pytest.mark.parametrize(
    ("inputs", "groups", "dtype"), [(64, 1, F16), (56, 1, F16), (3, 1, F16), (64, 1, F32), (8, 8, F16)]
)
def test_nan_reaches_only_the_windows_that_hold_it(library, inputs, groups, dtype):
    x = np.ones((2, inputs, 9, 30), dtype)
    x[1, :, 4, 13] = np.nan
    result = library.get(
        co.conv2d(channels_last(library, x), library.put(np.ones((16, inputs // groups, 3, 11), dtype)), groups=groups)
    )
    expected = np.full((2, 16, 7, 20), 33.0 * inputs / groups)
    expected[1, :, 2:5, 3:14] = np.nan
    assert_exact(result, expected)


@pytest.mark.parametrize(
    ("x_type", "w_type", "keywords", "result"),
    [
        (I8, I8, {}, I32),
        (I8, I8, {"alpha": 0.5}, F32),
        (np.dtype("uint8"), F32, {}, F32),
        (F16, BF16, {}, F32),
        (F32, C64, {}, C64),
        (C64, F64, {}, np.dtype("complex128")),
        (F16, F16, {"out_dtype": "float64"}, F64),
    ],
    ids=str,
)
@pytest.mark.parametrize("groups", [1, 16])
def test_dtypes_promote_as_for_gemm(random, groups, x_type, w_type, keywords, result):
    x, w = abs(integers(random, (2, 16, 7, 9), F32)).astype(x_type), integers(random, (16, 16 // groups, 3, 3), w_type)
    y = co.conv2d(x, w, groups=groups, **keywords)
    assert y.dtype == result
    assert_exact(y, keywords.get("alpha", 1) * conv_oracle.forward(x, w, **{**PLAIN, "groups": groups}))


@pytest.mark.parametrize("activation", ["gelu", "silu"])
@pytest.mark.parametrize("groups", [1, 128])
def test_real_values_in_float32_with_an_activation(random, groups, activation):
    x, w, bias = (random.standard_normal(s).astype(F32) for s in ((8, 128, 28, 28), (128, 128 // groups, 3, 3), 128))
    geometry = {**PADDED, "groups": groups}
    expected = ACTIVATIONS[activation](conv_oracle.forward(x, w, **geometry) + wide(bias)[:, None, None])
    bound = 2**-21 * (conv_oracle.forward(abs(x), abs(w), **geometry) + 1)
    assert np.all(abs(co.conv2d(x, w, bias, **geometry, activation=activation) - expected) <= bound)


def test_a_strided_input_gradient_multiplies_no_zeros():
    w, grad_out = np.ones((64, 3, 3, 64), F16), np.ones((4, 16, 16, 64), F16)
    call = intercept(co.conv_grad_input, (4, 32, 32, 64), w, grad_out, 2, 1, layout="NHWC")
    launches = make_plan(call.lower().problem, H100, call.lower().request).launches
    assert sum(launch.flops for launch in launches) == 2 * grad_out.size * 9 * 64


@pytest.mark.parametrize("memory", ["channels_last", "channels_first"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_extra_memory_is_a_small_multiple_of_the_operands(dtype, memory):
    for layer in [*SUITES["resnet50"][::4], *SUITES["unusual"][::2], *SUITES["depthwise"][::5]]:
        for which in ("forward", "grad_input", "grad_weight"):
            lowered = replace(layer, which_pass=which, memory=memory).lowered(dtype)
            operands = sum(operand.distinct_bytes for operand in (*lowered.problem.inputs, lowered.problem.out))
            assert make_plan(lowered.problem, H100, lowered.request).scratch_bytes <= 4 * operands, (layer, which)


def test_the_functions_can_be_pickled_and_inspected():
    assert pickle.loads(pickle.dumps(co.conv_transpose3d)) is co.conv_transpose3d
    assert inspect.signature(co.conv1d).parameters["layout"].default == "NCW"
