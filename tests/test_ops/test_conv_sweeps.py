"""Convolutions on small integers, which must be exact: at random, at TMA's limits, and on every kind of tile."""

from dataclasses import replace

import pytest
from support.conv_cases import ROLES, Case, random_case
from support.families import own_tile
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, E4M3, E5M2, F16, F32, F64, I8

import cutlass_ops as co
from cutlass_ops.planning.conv import direct, products

PASSES = ("forward", "grad_input", "grad_weight")


def roles_of(case, roles=PASSES):
    return [role for role in roles if not (role == "grad_weight" and case.dtype == I8)]


def plan_of(case, role, library=LIBRARIES["numpy"], **keywords):
    op, arguments, own, *_ = case.call(role, library)
    return co.explain(op, *arguments, **own, **keywords)


@pytest.mark.parametrize("seed", range(160))
def test_random_geometry(seed):
    case = random_case(seed)
    for role in roles_of(case, ROLES):
        case.run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(160))
def test_random_geometry_between_guard_bands_on_the_device(seed):
    case, library = random_case(seed), LIBRARIES[("torch", "cupy")[seed % 2]].loaded()
    for role in roles_of(case, ROLES):
        case.run_and_check(role, library)


def tma_limits():
    """Pairs of the last case that TMA can load, and the first that it cannot."""
    for axes, bits in ((1, 16), (2, 8), (3, 5)):
        for axis in range(axes):

            def along(value, others, axis=axis, axes=axes):
                return tuple(value if own == axis else others for own in range(axes))

            half, base = 1 << bits - 1, Case(along(21, 3), along(2, 1), outputs=8, batch=1 + (axes > 1))
            yield [replace(base, stride=along(n, 1)) for n in (8, 9)]
            yield [replace(base, padding=along((n, 0), 0)) for n in (half, half + 1)]
            yield [replace(base, padding=along((0, n + 1), 0)) for n in (half - 1, half)]
            long = replace(base, sides=along(half + 9, 3))
            yield [replace(long, dilation=along(n, 1)) for n in (half, half + 1)]
            yield [replace(long, dilation=along(n, 1), padding=along(half, 0)) for n in (2 * half - 2, 2 * half - 1)]


@pytest.mark.hopper
@pytest.mark.parametrize(("within", "beyond"), list(tma_limits()))
def test_both_sides_of_each_tma_limit(within, beyond):
    for case, loader in ((within, "im2col"), (beyond, "gather")):
        assert loader in plan_of(case, "forward", arch="sm_90").kernel
        for role in PASSES:
            case.run_and_check(role, LIBRARIES["numpy"])


LAYERS = {
    "tma": Case((13, 19), (3, 2), 128, 192, 3, stride=(2, 1), padding=(1, 2)),
    "tma with a partial stage": Case((13, 19), (2, 3), 104, 56, 3, padding=1, flip=True, epilogue=("bias", "relu")),
    "gather": Case((13, 19), (3, 3), 24, 40, 3, padding=1, epilogue=("c",)),
    "narrow words": Case((5, 6, 17), (2, 3, 3), 2, 36, 2, stride=(1, 1, 2), padding=1, memory="first"),
}
HOPPER_TILES = (
    *("64x8", "64x64_half", "128x64_half", "128x128", "128x256_m2", "256x128_n2", "192x128_m2", "128x64_m2_n2"),
    *("64x64_swap", "64x128_half_swap", "64x256_m2_swap", "128x192_m2_swap", "128x80_n2_swap", "64x24_k3_swap"),
    "128x64_m2_k2",
)
PORTABLE_TILES = tuple(f"{size}_portable" for size in ("16x128", "128x16", "32x32", "64x64", "64x128", "128x128"))


def legal_calls(layer, tile):
    for role, split_k in zip(PASSES, (None, None, 6), strict=True):
        case = replace(LAYERS[layer], keywords={"tile": tile, "split_k": split_k})
        try:
            plan_of(case, role, arch="sm_90")
        except ValueError:
            continue
        yield case, role


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [*(pytest.param(t, marks=pytest.mark.hopper) for t in HOPPER_TILES), *PORTABLE_TILES])
def test_every_kind_of_tile(tile):
    calls = [call for layer in LAYERS for call in legal_calls(layer, tile)]
    assert calls
    for case, role in calls:
        case.run_and_check(role, LIBRARIES["cupy"].loaded())


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(
    ("dtype", "precision"),
    [*((t, "full") for t in (F32, F64, C64, E4M3, E5M2, I8)), (F32, "tf32"), (F32, "fma")],
    ids=str,
)
@pytest.mark.parametrize("inputs", [128, 40])
def test_every_arithmetic_on_its_tensor_cores(inputs, dtype, precision, memory):
    tile = "64x64_fma" if precision == "fma" else None if dtype == F64 or precision == "tf32" else own_tile("64x64")
    keywords = {"precision": precision, "tile": tile}
    case = Case(
        (9, 14),
        (3, 2),
        inputs,
        inputs + 64 * (inputs == 128),
        stride=(2, 1),
        padding=1,
        dtype=dtype,
        memory=memory,
        keywords=keywords,
    )
    for role in roles_of(case):
        case.run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize("tile", ["64x64", "128x64_swap", "64x64_portable"])
@pytest.mark.parametrize("inputs", [64, 40])
def test_float32_planes_of_gathered_groups(inputs, tile):
    case = Case((9, 14), (3, 2), inputs, 64, 2, 2, (1, 2), 1, dtype=F32, keywords={"tile": own_tile(tile)})
    for role in PASSES:
        assert "planes" in plan_of(case, role).kernel
        case.run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize("inputs", [1, 3, 60])
def test_a_weight_gradient_leaves_out_the_channels_that_were_added(inputs):
    Case((12, 9), (4, 2), inputs, 72, memory="first").run_and_check("grad_weight", LIBRARIES["numpy"])


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (7, 1), (21, 1), (4, 3)])
@pytest.mark.parametrize(("memory", "tile"), [("last", "8x2"), ("last", "4x4"), ("last", "2x8"), ("first", "1x4")])
def test_depthwise(memory, tile, taps, stride):
    case = Case((11, 27), (3, taps), 1, 1, 3, 24, stride, (1, taps // 2), dtype=BF16, memory=memory, epilogue=("bias",))
    is_wide = tile == "8x2" and taps > 4
    for role in PASSES:
        replace(case, keywords={"tile": None if is_wide else f"{tile}_direct"}).run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(1, 32, 1), (16, 1, 1), (4, 4, 6), (8, 6, 3), (1, 4, 5), (3, 3, 1)]
)
def test_thin_groups(inputs, outputs, groups, memory):
    case = Case((11, 27), (2, 3), inputs, outputs, 3, groups, (2, 1), 1, memory=memory, epilogue=("bias", "c"))
    for role in PASSES:
        case.pinned_to("direct", role).run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize(("channels", "dtype"), [(32, BF16), (48, F16), (64, F32), (6, F64)])
def test_long_filters_with_one_channel_on_one_side(channels, dtype):
    for role, inputs, outputs in (("forward", channels, 1), ("grad_input", 1, channels)):
        case = Case((9, 53), (3, 20), inputs, outputs, stride=2, padding=(1, 7), dtype=dtype)
        case.pinned_to("direct", role).run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("memory", ["last", "first"])
@pytest.mark.parametrize("sides", [(7, 7), (16, 24)])
def test_pointwise(sides, memory, stride, groups):
    case = Case(sides, (1, 1), 64, 40, 3, groups, stride, memory=memory, epilogue=("bias", "c"))
    for role in ROLES:
        case.run_and_check(role, LIBRARIES["numpy"])


@pytest.mark.parametrize(
    "case", [Case((9, 8), (3, 3), 3, 16, 5), Case((9, 8), (3, 3), 1, 1, 5, 8)], ids=["product", "direct"]
)
def test_a_batch_with_too_many_pixels_is_cut(case, monkeypatch):
    whole = [len(plan_of(case, role).launches) for role in PASSES]
    monkeypatch.setattr(products, "MOST_PIXELS", 150)
    monkeypatch.setattr(direct, "MOST_ELEMENTS", 8 * 150)
    for role, launches in zip(PASSES, whole, strict=True):
        assert len(plan_of(case, role).launches) > launches
        case.run_and_check(role, LIBRARIES["numpy"])
