"""Layers that are no plain implicit GEMM: each method that competes with it, and padding that repeats pixels."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from support.conv_cases import Case, random_case
from support.oracle import BF16, C64, F16, F32, I8
from support.tensors import DEVICES, assert_same_gradients, leaves
from torch.nn import functional

import cutlass_ops as co
from cutlass_ops.planning.conv import col2im, subpixel

MODES = "reflect", "replicate", "circular"


@pytest.mark.parametrize("seed", range(45))
def test_random_layers_with_a_padding_mode(seed, strided_library):
    case = random_case(1000 + seed)
    case = replace(case, sides=tuple(max(4, own) for own in case.sides), padding_mode=MODES[seed % 3])
    for role in ("forward", "grad_input", "grad_weight")[: 2 if case.dtype == I8 else 3]:
        case.run_and_check(role, strided_library)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", DEVICES)
def test_a_padding_mode_has_torch_s_first_and_second_derivatives(device, mode):
    def theirs(x, w, bias):
        return functional.conv2d(functional.pad(x, (3, 3, 1, 1), mode), w, bias, (2, 1), groups=2)

    def ours(x, w, bias):
        return co.conv2d(x, w, bias, (2, 1), (1, 3), groups=2, padding_mode=mode)

    assert_same_gradients(ours, theirs, leaves(device, (2, 4, 5, 4), (6, 2, 3, 2), (6,)), order=2)


def test_a_padding_mode_under_torch_compile_and_jax():
    def loss(x, w):
        return (co.conv1d(x, w, padding=2, padding_mode="circular") ** 2).sum()

    x, w = leaves("cpu", (2, 3, 5), (4, 3, 3), dtype=torch.float32)
    (expected,) = torch.autograd.grad(functional.conv1d(functional.pad(x, (2, 2), "circular"), w).square().sum(), x)
    torch.testing.assert_close(
        *torch.autograd.grad(torch.compile(loss, backend="aot_eager", fullgraph=True)(x, w), x), expected
    )
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(x.detach().numpy(), w.detach().numpy()), expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("mode", "padding", "message"),
    [("edge", 1, "padding_mode is 'edge'"), ("reflect", 4, r"at most \(3,\)"), ("circular", 5, r"at most \(4,\)")],
)
def test_a_bad_padding_mode_is_named(mode, padding, message):
    with pytest.raises(ValueError, match=message):
        co.conv1d(np.ones((1, 4)), np.ones((1, 1, 3)), padding=padding, padding_mode=mode)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_by_col2im(seed, strided_library):
    case, random = random_case(2000 + seed), np.random.default_rng(seed)
    stride = (*random.integers(1, 4, len(case.sides) - 1).tolist(), int(random.integers(5, 9)))
    taps, sides = (
        (*case.taps[:-1], int(random.integers(1, 20))),
        (*(own + 3 for own in case.sides[:-1]), case.sides[-1] + 20),
    )
    case = replace(case, taps=taps, sides=sides, stride=stride, dilation=1, gaps=case.gaps * (len(sides) == 1))
    for role in "transposed", "grad_input":
        case.pinned_to("col2im", role).run_and_check(role, strided_library)


@pytest.mark.parametrize("seed", range(30))
def test_random_layers_as_sub_pixel_ones(seed, strided_library):
    case, random = random_case(3000 + seed), np.random.default_rng(seed)
    stride = (*random.integers(1, 4, len(case.sides) - 1).tolist(), int(random.choice([2, 3, 4, 8])))
    taps = tuple(own * int(random.integers(1, 4)) for own in stride)
    sides = tuple(own + 4 * int(random.integers(1, 4)) + -own % 4 for own in taps)
    channels = {"inputs": max(9, case.inputs), "outputs": max(2, case.outputs)}
    case = replace(case, taps=taps, sides=sides, stride=stride, dilation=1, **channels)
    for role in "transposed", "grad_input":
        case.pinned_to("subpixel", role).run_and_check(role, strided_library)


@pytest.mark.parametrize("method", ["subpixel", "col2im"])
@pytest.mark.parametrize(("padding", "epilogue"), [(4, ()), (8, ()), (2, ("bias", "relu")), (12, ("c",))])
def test_a_vocoder_s_upsampling_in_several_batches(method, padding, epilogue, strided_library, monkeypatch):
    monkeypatch.setattr(subpixel, "LARGEST_WORKSPACE", 2 * 24 * 184 * 4)
    case = Case((168,), (16,), 24, 64, 5, 1, 8, padding, dtype=BF16, memory="first", epilogue=epilogue)
    case.pinned_to(method, "transposed").run_and_check("transposed", strided_library)


@pytest.mark.parametrize("method", ["subpixel", "col2im"])
@pytest.mark.parametrize("epilogue", [(), ("c",), ("bias",)])
@pytest.mark.parametrize("channels", [5, 21])
def test_upsampling_of_an_odd_number_of_channels(method, epilogue, channels, strided_library):
    case = Case((24, 40), (16, 16), channels, 21, 3, 1, 8, 4, dtype=BF16, epilogue=epilogue)
    case.pinned_to(method, "transposed").run_and_check("transposed", strided_library)


@pytest.mark.parametrize("sides", [(37,), (9, 14), (5, 4, 7)])
def test_a_strided_pointwise_layer_copies_only_the_pixels_that_it_reads(sides, strided_library):
    case = Case(sides, (1,) * len(sides), 72, 40, 3, stride=(3, 1, 2)[-len(sides) :], memory="first", epilogue=("c",))
    for role in "forward", "grad_weight":
        case.pinned_to("patches", role).run_and_check(role, strided_library)


@pytest.mark.parametrize("seed", range(20))
def test_random_gradients_staged_with_their_channels_last(seed, strided_library):
    case = random_case(4000 + seed)
    case = replace(case, memory="first", stride=2, dilation=1, inputs=max(9, case.inputs), outputs=max(2, case.outputs))
    case = replace(case, taps=(*case.taps[:-1], 3), sides=(*case.sides[:-1], 21))
    for role in ("transposed", "grad_weight")[: 1 if case.dtype == I8 else 2]:
        case.pinned_to("staged", role).run_and_check(role, strided_library)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(
    "case",
    [
        Case((11, 14), (3, 3), 8, 8, 3, 6, padding=1, dtype=BF16),
        Case((50,), (5,), 4, 6, 2, 30, 2, dtype=F32, flip=True, epilogue=("c",)),
        Case((5, 6, 7), (1, 2, 3), 24, 3, 2, 4, dilation=2, gaps=1),
    ],
    ids=lambda case: str(case.taps),
)
def test_weight_gradients_of_merged_groups(case, memory, strided_library):
    replace(case, memory=memory).pinned_to("merged", "grad_weight").run_and_check("grad_weight", strided_library)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(
    ("case", "tile"),
    [
        (Case((14, 14), (7, 7), 1, 1, 3, 40, padding=3, dtype=BF16), "1x7x2"),
        (Case((8, 12), (7, 7), 1, 1, 2, 12, padding=3, gaps=2), "1x4x4"),
        (Case((23, 32), (11, 3), 1, 1, 2, 8, (1, 2), ((2, 7), (1, 0)), dtype=F32, flip=True), "1x4x2"),
        (Case((4, 6, 16), (2, 3, 3), 4, 4, 2, 3, padding=1, dtype=C64, epilogue=("c",)), "1x4x2"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_weight_gradients_by_strips_of_several_rows(case, tile, memory, strided_library):
    tile = tile if memory == "last" else f"1{tile[1:]}"
    replace(case, memory=memory, keywords={"tile": f"{tile}_direct"}).run_and_check("grad_weight", strided_library)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize("method", ["direct", ""])
def test_few_float32_channels_on_one_side_either_way(method, memory, strided_library):
    case = Case((9, 12), (3, 3), 2, 72, 3, padding=1, dtype=F32, memory=memory, epilogue=("bias", "c"))
    for role in "forward", "grad_input", "grad_weight":
        case.pinned_to(method, role).run_and_check(role, strided_library)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(("outputs", "dtype", "flip"), [(1, BF16, False), (3, F32, True), (4, C64, False)])
def test_few_output_channels_by_col2im_in_several_batches(outputs, dtype, flip, memory, strided_library, monkeypatch):
    monkeypatch.setattr(col2im, "LARGEST_WORKSPACE", 2 * 11 * 13 * 6 * outputs * 8)
    case = Case(
        (11, 13),
        (3, 2),
        24,
        outputs,
        5,
        padding=((0, 4), (3, 1)),
        dtype=dtype,
        flip=flip,
        memory=memory,
        epilogue=("bias", "c"),
    )
    case.pinned_to("col2im", "forward").run_and_check("forward", strided_library)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(
    "case",
    [
        Case((32, 50), (16, 16), 3, 72, 3, stride=16, epilogue=("bias", "c")),
        Case((13, 24), (3, 4), 3, 96, 2, 2, (2, 4), (1, 0), dtype=F32, flip=True),
        Case((90,), (4,), 2, 70, stride=4, dtype=C64, named_last=True),
    ],
    ids=lambda case: str(case.taps),
)
def test_patch_embeddings(case, memory, strided_library):
    case = replace(
        case, memory=memory, groups=case.groups if memory == "first" else 1, flip=case.flip and memory == "first"
    )
    for role in "forward", "grad_weight":
        case.pinned_to("patches", role).run_and_check(role, strided_library)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_vision_transformer_s_images_are_read_in_place(order):
    x, w = (
        np.empty(np.take(own, order), "f2").transpose(np.argsort(order))
        for own in ((64, 3, 224, 224), (768, 3, 16, 16))
    )
    assert not any(copy.startswith("x") for copy in co.explain(co.conv2d, x, w, stride=16).copies)


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize("method", ["direct", ""])
def test_groups_of_eight_channels_either_way(method, memory, strided_library):
    case = Case((11, 14), (3, 3), 8, 8, 3, 5, (2, 1), 1, dtype=BF16, memory=memory, epilogue=("bias",))
    for role in "forward", "grad_input", "grad_weight":
        case.pinned_to(method, role).run_and_check(role, strided_library)


def test_an_inverse_stft_takes_one_product_and_one_sum():
    x, w = np.empty((8, 1026, 400), "f2"), np.empty((1026, 1, 1024), "f2")
    assert len(co.explain(co.conv_transpose1d, x, w, stride=256).launches) == 2


def test_col2im_keeps_a_nan_under_its_own_taps():
    x = np.ones((1, 8, 30), "f4")
    x[0, 3, 10] = np.nan
    assert "col2im" in co.explain(co.conv_transpose1d, x, w := np.ones((8, 1, 70), "f4"), stride=64).tile
    assert np.flatnonzero(np.isnan(co.conv_transpose1d(x, w, stride=64))).tolist() == list(range(640, 710))


@pytest.mark.parametrize(
    "case",
    [
        Case((700,), (31,), 1, 1, 3, 5, padding=15, dtype=BF16, epilogue=("bias", "relu")),
        Case((40, 52), (7, 7), 1, 1, 2, 3, padding=3, dtype=F32, flip=True, epilogue=("c",), gaps=1),
        Case((6, 9, 30), (3, 3, 5), 1, 1, 2, 2, padding=((1, 0), (4, 2), (0, 6)), dtype=C64, epilogue=("bias", "c")),
        Case((33, 61), (5, 9), 1, 1, 2, 4, (2, 3), 2, dtype=F16),
    ],
    ids=lambda case: str(case.taps),
)
def test_long_depthwise_filters(case, strided_library):
    case = replace(case, memory="first")
    for role in ("forward", "grad_input")[: 2 if case.stride == 1 else 1]:
        case.pinned_to("filter", role).run_and_check(role, strided_library)
