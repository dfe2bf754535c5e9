"""Sparse convolution and its gradients against a dense float64 convolution."""

from dataclasses import replace

import numpy as np
import pytest
from support.families import own_tile
from support.libraries import LIBRARIES
from support.oracle import BF16, F16, F32, F64, assert_exact, integers
from support.sparse_cases import PASSES, Case, random_geometry

import cutlass_ops as co
from cutlass_ops.dispatch import dispatcher, execution
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100
from cutlass_ops.tuning import profiler, store

NUMPY = LIBRARIES["numpy"]


@pytest.mark.parametrize("seed", range(40))
def test_random_geometry(strided_library, seed):
    inputs, outputs = [(16, 24), (64, 64), (5, 16), (72, 32)][seed % 4]
    replace(random_geometry(seed), inputs=inputs, outputs=outputs).run_and_check(strided_library)


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 3), (8, 32), (48, 136)])
def test_dtypes_and_channels(strided_library, dtype, inputs, outputs):
    Case(inputs=inputs, outputs=outputs, dtype=dtype, epilogue=("bias", "c")).run_and_check(strided_library)


@pytest.mark.parametrize("case", [Case(taps=5, inputs=6), Case(taps=5, inputs=64), Case((30, 40), taps=7, inputs=32)])
def test_more_taps_than_a_mask_has_bits(case):
    replace(case, density=0.02, sides=tuple(2 * side for side in case.sides)).run_and_check(NUMPY)


@pytest.mark.parametrize("layout", [{"shift": 1}, {"step": 2}, {"align": 1, "pad": 0}])
@pytest.mark.parametrize("order", ["row", "column"])
def test_any_strides(strided_library, order, layout):
    Case(inputs=64, order=order, layout=layout, epilogue=("c",)).run_and_check(strided_library)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        *((F16, {"tile": tile}) for tile in ("64x64_half", "128x64", "128x256", "16x128_portable", "128x128_portable")),
        *((F32, {"tile": tile}) for tile in ("128x64", "64x64_portable", "32x32_fma")),
        (F32, {"precision": "tf32"}),
        (F16, {"out_dtype": "float64", "split_k": 1}),
    ],
)
@pytest.mark.gpu
def test_tiles_over_many_waves(dtype, keywords):
    keywords = {**keywords, "tile": own_tile(keywords.get("tile"))}
    Case((200, 330), 64, 40, density=0.3, dtype=dtype, keywords=keywords).run_and_check(NUMPY)


@pytest.mark.parametrize(
    ("groups", "case"),
    [
        (2, Case(inputs=64, epilogue=("bias",))),
        (3, Case((20, 30, 40), 72, 40, epilogue=("bias", "c"))),
        (3, Case(inputs=5, taps=5, inverse=True)),
        (3, Case(taps=(1, 1, 3), kind="regular", stride=2, layout={"shift": 1})),
        (2, Case(inputs=64, dtype=F32)),
        (2, Case(dtype=F64, order="column", epilogue=("c",))),
        (2, Case(keywords={"out_dtype": "float64"})),
    ],
)
def test_taps_in_groups(strided_library, groups, case):
    keywords, layout = {**case.keywords, "split_k": groups}, {**case.layout, "align": 1, "pad": 0}
    replace(case, keywords=keywords, layout=layout).run_and_check(strided_library, PASSES[:2])


def test_the_groups_of_taps_follow_the_pin_as_far_as_they_can(strided_library):
    kmap = (case := Case()).build_map(case.sites)
    x, w = np.ones((kmap.in_count, 16), F16), np.ones((16, 3, 3, 3, 16), F16)
    for weight, pin, groups in ((w, 2, 2), (w, 9, 3), (w.swapaxes(1, 3), 3, 1)):
        plan = co.explain(co.sparse.conv, x, weight, kmap, split_k=pin)
        assert (plan.split_k, len(plan.launches) > groups + 1) == (groups, groups > 1)
    replace(case, keywords={"split_k": 3}).run_and_check(strided_library, PASSES[:1])  # with gaps between the taps


def test_only_wide_layers_split_their_taps_unasked():
    case = Case((40, 60, 80), density=0.1)
    kmap = case.build_map(case.sites)

    def plan(channels):
        x, w = np.empty((kmap.in_count, channels), F16), np.empty((channels, 3, 3, 3, channels), F16)
        return co.explain(co.sparse.conv, x, w, kmap)

    assert (plan(64).split_k, plan(1024).split_k > 1, plan(1024).copies) == (1, True, ())


def test_float32_keeps_its_digits_and_its_infinities(library):
    case = Case(inputs=64, outputs=64)
    kmap, weight = case.build_map(library.put(case.sites)), np.zeros((64, 3, 3, 3, 64), F32)
    weight[:, 1, 1, 1], features = np.eye(64), np.full((kmap.in_count, 64), 1 + 2**-9 + 2**-18, F32)
    tile = own_tile("64x64")
    assert_exact(library.get(co.sparse.conv(library.put(features), library.put(weight), kmap, tile=tile)), features)
    features[5] = np.inf
    result = co.sparse.conv(library.put(features), library.put(np.ones_like(weight)), kmap, tile=tile)
    readers = library.get(kmap.order)[(library.get(kmap.neighbours) == 5).any(axis=0)]
    assert np.flatnonzero(np.isposinf(library.get(result)).all(axis=1)).tolist() == sorted(readers)


@pytest.mark.parametrize(
    "case",
    [Case(density=0), Case(density=0, kind="regular"), Case(inputs=0), Case(outputs=0)],
)
def test_nothing_to_multiply(library, case):
    kmap = case.build_map(library.put(case.sites))
    x, g = (library.put(np.ones((kmap.in_count, channels), F16)) for channels in (case.inputs, case.outputs))
    w, bias = library.put(np.ones((case.outputs, 3, 3, 3, case.inputs), F16)), library.put(np.ones(case.outputs, F16))
    assert_exact(library.get(co.sparse.conv(x, w, kmap, bias)), np.ones(g.shape))
    assert_exact(library.get(co.sparse.conv_grad_input(w, g, kmap)), np.zeros(x.shape))
    assert_exact(library.get(co.sparse.conv_grad_weight(x, g, kmap)), np.zeros(w.shape))


def test_inputs_that_touch_no_output(library):
    kmap = co.sparse.build_map(library.put(np.int32([[0, 1, 1]])), (4, 4), 1, stride=2, kind="regular")
    assert kmap.out_count == 0
    w, g = library.put(np.ones((8, 1, 1, 8), F16)), library.put(np.ones((0, 8), F16))
    assert_exact(library.get(co.sparse.conv_grad_input(w, g, kmap)), np.zeros((1, 8)))


def test_out_may_be_the_features_and_c(library):
    case, random = Case(outputs=16), np.random.default_rng(0)
    x, w = integers(random, (len(case.sites), 16)), integers(random, (16, 3, 3, 3, 16))
    for _ in range(2):
        own = library.put(x)
        co.sparse.conv(own, library.put(w), case.build_map(library.put(case.sites)), c=own, out=own)
        assert_exact(library.get(own), case.expected(case.sites, x, w, x)["forward"] + x)


@pytest.mark.parametrize("dtype", [F16, F32, F64])
@pytest.mark.parametrize("channels", [5, 64])
@pytest.mark.parametrize("split_k", [None, 2])
def test_launches_do_not_depend_on_the_number_of_rows(dtype, channels, split_k):
    def launches(rows):
        kmap = co.sparse.build_map(np.argwhere(np.ones((1, 40, 50)))[:rows], (40, 50), 3)
        x, w = np.ones((rows, channels), dtype), np.ones((channels, 3, 3, channels), dtype)
        calls = (co.sparse.conv, x, w, x), (co.sparse.conv_grad_input, w, x, x), (co.sparse.conv_grad_weight, x, x, w)
        for op, a, b, c in calls:
            lowered = dispatcher.intercept(op, a, b, kmap, c=c, split_k=split_k).lower()
            for launch in make_plan(lowered.problem, H100, lowered.request).launches:
                yield launch.kernel, launch.blocks, [argument.data for argument in launch.arguments]

    assert list(launches(800)) == list(launches(1000))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [Case((40, 50), 5, 16, epilogue=("c",)), Case((40, 50), 64, 64, dtype=F32)])
def test_calls_stay_warm_while_the_number_of_rows_changes(device_library, case, monkeypatch):
    allocating, execute = [], execution.execute
    monkeypatch.setattr(
        execution, "execute", lambda *call: allocating.append(call[0].arrays[-1] is None) or execute(*call)
    )
    cases = [replace(case, seed=seed, density=0.22) for seed in range(5)]
    assert len({len(own.sites) for own in cases}) > 3
    for own in cases:
        own.run_and_check(device_library)
    assert sum(allocating) == 3


@pytest.mark.gpu
def test_results_repeat_bit_for_bit_and_in_a_graph(device_library):
    case, random, put = Case((200, 300), kind="regular", stride=2), np.random.default_rng(0), device_library.put
    x, w = (put(random.standard_normal(shape).astype(F16)) for shape in ((len(case.sites), 64), (64, 3, 3, 64)))

    def step(kmap):
        y = co.sparse.conv(x, w, kmap)
        return y, co.sparse.conv_grad_input(w, y, kmap), co.sparse.conv_grad_weight(x, y, kmap, out_dtype="float32")

    first, kmap = step(case.build_map(put(case.sites))), case.build_map(put(case.sites))
    with device_library.capture() as replay:
        second = step(kmap)
    replay()
    assert [device_library.get(x).tobytes() for x in first] == [device_library.get(x).tobytes() for x in second]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
def test_tuning_checks_its_winners_and_serves_the_bucket(monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    counts = []
    with co.autotune():
        for density in (0.14, 0.18, 0.22):
            Case((90, 100), 64, 32, density=density).run_and_check(LIBRARIES["cupy"].loaded())
            counts.append(len(store.everything()))
    assert counts == [4] * 3  # a weight gradient whose out= has gaps is of another kind


def test_the_checked_mode(library):
    with co.checked():
        Case(inputs=5, kind="regular", stride=2, epilogue=("c",)).run_and_check(library)
        Case(keywords={"split_k": 2}, layout={"align": 1, "pad": 0}).run_and_check(library, PASSES[:1])


@pytest.mark.gpu
def test_features_past_2_to_the_31_elements():
    torch = LIBRARIES["torch"].loaded().module
    count = 2**23 + 300
    rows = torch.arange(count, dtype=torch.int32, device="cuda")
    kmap = co.sparse.build_map(torch.stack([rows * 0, rows], 1), [count], 3)
    x, w = torch.zeros(count, 256, dtype=torch.half, device="cuda"), torch.ones(256, 3, 256, device="cuda").half()
    x[-2] = 1
    y = co.sparse.conv(x, w, kmap)
    assert y[-4:, -1].tolist() == [0, 256, 256, 256]
    assert co.sparse.conv_grad_weight(x, y, kmap).unique().tolist() == [256]
    del x, y
    torch.cuda.empty_cache()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autograd_through_a_strided_map(device):
    torch, case = LIBRARIES["torch-cpu"].loaded().module, Case((5, 6), kind="regular", stride=2, padding=1)
    kmap, generator = case.build_map(torch.as_tensor(case.sites, device=device)), torch.Generator().manual_seed(0)
    shapes = (kmap.in_count, 2), (3, 3, 3, 2), (3,), (kmap.out_count, 3)
    given = [torch.randn(shape, generator=generator).to(device, torch.float64).requires_grad_() for shape in shapes]

    def layer(x, w, bias, c):
        return co.sparse.conv(x, w, kmap, bias, c=c, alpha=0.5, beta=-2, activation="gelu")

    assert torch.autograd.gradcheck(layer, given, fast_mode=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"features": (3, 8)}, ValueError, r"features has shape \(3, 8\), but the map has 2 input rows"),
        ({"features": (2, 5)}, ValueError, "features has 5 channels, but weight"),
        ({"weight": (4, 3, 5, 8)}, ValueError, r"must be \[C_out, 3, 3, C_in\]"),
        ({"bias": (8,)}, ValueError, r"bias has shape \(8,\)"),
        ({"c": (3, 4)}, ValueError, r"c has shape \(3, 4\)"),
        ({"features": np.ones((2, 8), np.int8)}, TypeError, "features has dtype int8"),
        ({"kmap": "subm1"}, TypeError, "kmap is of type str"),
    ],
)
def test_refusals_cold_and_warm(library, changes, error, message):
    def call(**arguments):
        arrays = {name: np.ones(x, F16) if type(x) is tuple else x for name, x in arguments.items()}
        return co.sparse.conv(**{name: library.put(x) if name != "kmap" else x for name, x in arrays.items()})

    kmap = co.sparse.build_map(library.put(np.int32([[0, 1, 1], [0, 1, 2]])), (4, 4), 3)
    good = {"features": (2, 8), "weight": (4, 3, 3, 8), "bias": (4,), "c": (2, 4), "kmap": kmap}
    for _ in range(2):
        with pytest.raises(error, match=message):
            call(**good | changes)
        assert_exact(library.get(call(**good)), np.full((2, 4), 18))


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
def test_aligned_layers_copy_nothing_and_split_their_weight_gradient(arch):
    case = Case((200, 300))
    kmap, x, w = case.build_map(case.sites), np.ones((len(case.sites), 64), F16), np.ones((64, 3, 3, 64), F16)
    assert len(co.explain(co.sparse.conv, x, w, kmap, arch=arch).launches) == 1
    gradient = co.explain(co.sparse.conv_grad_weight, x, x, kmap, arch=arch)
    assert (gradient.copies, gradient.split_k > 1) == ((), True)
