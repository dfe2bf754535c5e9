"""Every kernel of a kind gives the same bits. Only fractions with a float32 result show an order of addition."""

import functools

import numpy as np
import pytest
from support.oracle import BF16, C64, E4M3, F16, F32, F64, I8
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import execution
from cutlass_ops.planning.equivalents import Equivalents

pytestmark = pytest.mark.gpu

HOPPER_TILES = "64x64", "128x96_m2_swap", "64x16_k8_half_swap", "64x48_k6", "128x32_k4", "64x32_k3", "64x64_k2_half"
TILES = *HOPPER_TILES, "64x24_k7", "64x32_portable", "128x128_portable"
SPLITS = 1, 2, 3, 4, 5, 6, 7, 8, 12, 18, 24, 40
TERMS = {"float32 of few terms": 50, "float32 of very few terms": 4}


def fractions(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (30 * real if dtype == I8 else real + 1j * imaginary if dtype == C64 else real).astype(dtype)


def assert_same_bits(results):
    (first, expected), *others = results.items()
    assert others
    assert len(np.unique(expected)) > expected.size / 8, "so few values would hide a difference"
    differing = {name: (own != expected).mean() for name, own in others if own.tobytes() != expected.tobytes()}
    assert differing == {}, f"the shares that differ from {first}"


@pytest.mark.hopper
@pytest.mark.parametrize("epilogue", ["bare", "light", "full"])
@pytest.mark.parametrize(
    "data", ["float16", "bfloat16", "float32", "float32 that falls back", *TERMS, "tf32", "float8"]
)
def test_a_product_across_tiles_and_families(data, epilogue):
    dtype = {"float16": F16, "bfloat16": BF16, "float8": E4M3}.get(data, F32)
    a, b, precision = fractions(dtype, 150, 5200), fractions(dtype, 136, 5200).T, "tf32" if data == "tf32" else "full"
    a[3], b[:, 5] = 0, -abs(b[:, 5])  # whose products are all -0
    if "falls back" in data:
        a[0, 0] = 1e33
    if data in TERMS:
        a *= np.random.default_rng(0).random(a.shape) < TERMS[data] / 5200
    keywords = {"out_dtype": F32, "precision": precision, "alpha": 0.013}
    if epilogue != "bare":
        keywords |= {"bias": fractions(F32, 136), "scale_a": fractions(F32, 150), "scale_b": fractions(F32, 1, 136)}
    if epilogue == "full":
        keywords |= {"c": fractions(F32, 150, 136), "beta": 0.7, "activation": "gelu"}
    # The families' tensor cores add float8 with different widths.
    tiles = [tile for tile in TILES if data != "float8" or "portable" not in tile]
    for split_k in SPLITS:
        results = {}
        for tile in tiles:
            try:
                results[tile, split_k] = co.gemm(a, b, tile=tile, split_k=split_k, **keywords)
            except ValueError:
                continue
        assert len(results) >= len(tiles) - 3
        assert_same_bits(results)


@functools.cache
def sparse_map():
    sites = np.argwhere(np.random.default_rng(0).random((1, 20, 20, 20)) < 0.15).astype(np.int32)
    return co.sparse.build_map(sites, (20, 20, 20), 3)


def calls(dtype):
    """Each op, with its arguments and the shape of its bias."""
    new, rows, kmap = functools.partial(fractions, dtype), np.arange(300) * 7 % 301, sparse_map()
    x, w, y, sites = new(4, 15, 15, 64), new(128, 3, 3, 64), new(4, 8, 8, 128), kmap.in_count
    geometry, first = (
        {"stride": 2, "padding": 1, "layout": "NHWC"},
        functools.partial(np.moveaxis, source=-1, destination=1),
    )
    return {
        "product": (co.gemm, (new(700, 520), new(520, 328)), {}, 328),
        "long product": (co.gemm, (new(9000, 72).T, new(9000, 200)), {}, 200),
        "misaligned product": (co.gemm, (new(3, 131, 1203), new(1203, 77)), {}, 77),
        "conv2d": (co.conv2d, (x, w), geometry, 128),
        "channels first": (co.conv2d, (first(x).copy(), first(w).copy()), {}, 128),
        "stem": (co.conv2d, (new(4, 30, 30, 3), new(32, 7, 7, 3)), geometry, 32),
        "conv_grad_input": (co.conv_grad_input, (x.shape, w, y), geometry, None),
        "conv_grad_weight": (co.conv_grad_weight, (x, w.shape, y), geometry, None),
        "gather": (co.gather_gemm, (new(301, 520), new(520, 72)), {"a_rows": rows}, 72),
        "groups": (co.grouped_gemm, (new(300, 264), new(3, 264, 72)), {"offsets": np.array([90, 90, 300])}, 72),
        "list": (co.grouped_gemm, ([new(90, 264), new(210, 264)], [new(264, 72)] * 2), {}, 72),
        "sparse": (co.sparse.conv, (new(sites, 64), new(48, 3, 3, 3, 64), kmap), {}, 48),
        "thin sparse": (co.sparse.conv, (new(sites, 16), new(16, 3, 3, 3, 16), kmap), {}, 16),
        "sparse grad_input": (co.sparse.conv_grad_input, (new(48, 3, 3, 3, 64), new(sites, 48), kmap), {}, None),
        "sparse grad_weight": (co.sparse.conv_grad_weight, (new(sites, 64), new(sites, 48), kmap), {}, None),
    }


OPS = (
    *("product", "long product", "misaligned product", "conv2d", "channels first", "stem", "conv_grad_input"),
    *(
        "conv_grad_weight",
        "gather",
        "groups",
        "list",
        "sparse",
        "thin sparse",
        "sparse grad_input",
        "sparse grad_weight",
    ),
)
CASES = [(name, dtype) for name in OPS for dtype in (F16, F32)]
CASES += [(name, dtype) for name in ("long product", "conv2d") for dtype in (F64, C64, I8, E4M3)]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=lambda value: getattr(value, "__name__", str(value)))
def test_every_op_on_its_stand_ins(name, dtype, monkeypatch):
    function, arguments, keywords, channels = calls(dtype)[name]
    wide, best_plan, kernels = dtype if dtype in (F64, C64) else F32, execution._plan, set()

    def result(**epilogue):
        found = function(*arguments, **keywords, **epilogue, out_dtype=wide)
        return np.concatenate(found) if name == "list" else found

    def on(tile, job, request, device, *rest):
        equivalents = Equivalents(job, device.gpu, (best := best_plan(job, request, device, *rest)).selection)
        others = [plan for plan in equivalents.fastest_first([tile]) if plan is not equivalents.general]
        plan = best if tile == "best" else others[0] if others else equivalents.general
        kernels.add(tuple(launch.kernel for launch in plan.launches))
        return plan

    epilogue = {"alpha": 0.013, "beta": 0.7, "activation": None if dtype == C64 else "gelu_tanh"}
    epilogue |= {"bias": fractions(wide, channels)} if channels else {}
    epilogue["c"] = fractions(wide, 72) if name == "list" else fractions(wide, *result().shape)
    results = {}
    for tile in ("best", "general", "64x32_k2_swap", "64x32", "32x32_portable", "128x16_fma"):
        settings.expire_decisions()
        monkeypatch.setattr(execution, "_plan", functools.partial(on, tile))
        results[tile] = result(**epilogue)
    assert len(kernels) > 1
    assert_same_bits(results)


@pytest.mark.hopper
@pytest.mark.parametrize("share", [0.003, 0.02])
def test_compensated_sums_of_a_sparse_layer_whose_tiles_skip_different_taps(share):
    kmap = sparse_map()
    x, w = fractions(F32, kmap.in_count, 64), fractions(F32, 256, 3, 3, 3, 64)
    x *= np.random.default_rng(0).random(x.shape) < share
    tiles = "64x64", "128x64", "32x32_portable", "128x64_portable"
    assert_same_bits({tile: co.sparse.conv(x, w, kmap, tile=tile, split_k=1) for tile in tiles})


@pytest.mark.parametrize("k", [40, 72, 300])
def test_converting_tiles_of_which_some_skip_a_last_slice(k):
    a, b = fractions(F32, 600, k) ** 3, fractions(F32, k, 600) ** 3
    tiles = "32x32_convert", "32x32_short_convert", "128x128_convert"
    assert_same_bits({tile: co.gemm(a, b, tile=tile, split_k=1) for tile in tiles})


def test_in_a_new_process_before_and_after_the_best_kernels_arrive_and_in_a_graph(tmp_path):
    script = """
        import torch, cutlass_ops as co
        from cutlass_ops.dispatch import dispatcher

        def standing_in():
            return sum(bool(bound.loaded.stand_in) for bound in dispatcher._bound.values())

        a, b, c = torch.randn(3, 1500, 1536, device="cuda")
        calls = [lambda m=m: co.gemm(a[:m].half(), b.half().T, c=c[:m, :1500].half(), out_dtype="float32")
                 for m in (1500, 24, 200)]
        before = [call() for call in calls]
        print(standing_in() > 0)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = co.gemm(a[:700].half(), b.half().T)
        assert co.wait_for_kernels()
        print(all(torch.equal(call(), result) for call, result in zip(calls, before)), standing_in())
        a.fill_(1), b.fill_(0.5), graph.replay()
        print(captured.unique().tolist())
    """
    output = run_script(script, CUTLASS_OPS_CACHE_DIR=tmp_path, CUTLASS_OPS_COMPILE=None)
    assert output == ("True\nTrue 0\n[768.0]\n", "")
