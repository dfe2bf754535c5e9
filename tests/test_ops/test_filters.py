"""`signal` and `ndimage`, against SciPy."""

import dask.array
import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import torch
from support.filter_cases import MODES, pinned, random_case, whole_numbers
from support.libraries import LIBRARIES

import cutlass_ops as co
from cutlass_ops import ndimage, signal

TILES = "1x5120_filter", "4x1280_filter", "32x160_filter", "128x40_filter", "1x8192_toeplitz", "64x128_toeplitz"
IMAGE, CROSS = np.ones((9, 9), "f4"), np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]])


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(200))
def test_random_calls(seed):
    case = random_case(seed)
    assert_same(case.found(LIBRARIES["numpy"]), case.expected())


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(200, 400))
def test_random_calls_between_guard_bands_on_the_device(seed):
    case, library = random_case(seed), LIBRARIES[("torch", "cupy")[seed % 2]].loaded()
    assert_same(case.found(library), case.expected())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("tile", TILES)
def test_every_tile_with_several_tiles_and_chunks(tile, order):
    random, is_line = np.random.default_rng(0), tile.startswith(("1x", "4x"))
    shape, taps = ((3, 9000), (2, 1300 if "toeplitz" in tile else 4200)) if is_line else ((140, 332), (37, 51))
    x, w = np.asarray(whole_numbers(random, shape, "f4"), order=order), whole_numbers(random, taps, "f4")
    x[::2] *= 257  # bits that one bfloat16 would lose
    padded = np.pad(x, [(n // 2, (n - 1) // 2) for n in taps], "wrap").astype(float)
    with pinned(tile):
        found = ndimage.correlate(x, w, mode="wrap")
    assert_same(found, scipy.signal.correlate(padded, w.astype(float), "valid", "fft").round().astype("f4"))


@pytest.mark.parametrize("tile", ["1x5120_filter", "8x640_filter", "1x8192_toeplitz", "polyphase"])
def test_every_tile_with_a_stride(tile):
    x, h = (whole_numbers(np.random.default_rng(0), own, "f4") for own in ((2, 30001), (100,)))
    with pinned(tile):
        assert_same(signal.upfirdn(h, x, 1, 3), scipy.signal.upfirdn(h, x, 1, 3))


@pytest.mark.parametrize("tile", TILES[2::3])
def test_nan_and_inf_reach_only_the_outputs_that_their_taps_reach(tile):
    x = whole_numbers(np.random.default_rng(0), (100, 300), "f4")
    x[70, 200] = np.nan
    with pinned(tile):
        assert np.isnan(ndimage.convolve(x, CROSS)).sum() == 5
        assert np.isnan(signal.convolve(x, CROSS)).sum() == 9
        x[3, 127] = np.inf
        assert_same(ndimage.correlate(x, CROSS, mode="mirror"), scipy.ndimage.correlate(x, CROSS, mode="mirror"))


@pytest.mark.parametrize("tile", TILES[::4])
@pytest.mark.parametrize("scale", [1, 1e-36, 1e30])
def test_float32_is_as_accurate_as_a_plain_sum(scale, tile):
    random = np.random.default_rng(0)
    x, w = (scale * random.random(3000)).astype("f4"), random.random(500, "f4")
    exact = np.correlate(x.astype(float), w.astype(float))
    plain = (np.lib.stride_tricks.sliding_window_view(x, len(w)) * w).cumsum(1)[:, -1]
    with pinned(tile):
        assert abs(signal.correlate(x, w, "valid") - exact).max() <= 1.2 * abs(plain - exact).max()


def test_same_is_centred_as_in_scipy(library):
    found = signal.correlate(library.put(np.arange(1.0, 7)), library.put(np.array([1.0, 10, 100, 1000])), "same")
    assert library.get(found).tolist() == [2100, 3210, 4321, 5432, 6543, 654]


@pytest.mark.parametrize(
    ("mode", "in_numpy"), list(zip(MODES, ("symmetric", "constant", "edge", "reflect", "wrap"), strict=True))
)
@pytest.mark.parametrize("x", [[7.0], [1.0, 10], [1.0, 10, 100]])
def test_a_filter_that_is_many_times_as_long_as_its_axis(x, mode, in_numpy):
    for w in np.ones(5), np.ones(9), np.arange(41.0):
        assert_same(ndimage.correlate(x, w, mode=mode), np.correlate(np.pad(x, len(w) // 2, in_numpy), w))


def test_a_narrow_gaussian_keeps_a_ramp_to_its_last_bit():
    ramp = (4000 + np.arange(4000) / 7).astype("f4")
    errors = (ndimage.gaussian_filter(ramp, 1) - scipy.ndimage.gaussian_filter(ramp.astype(float), 1)) / np.spacing(
        ramp
    )
    assert abs(errors).max() <= 1
    assert abs(errors.mean()) < 0.05


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("f4", {"sigma": 3}),
        ("f8", {"sigma": (0.7, 0, 9), "order": (1, 0, 3), "mode": ("wrap", "nearest", "constant"), "cval": 2}),
        ("f8", {"sigma": 2, "radius": (1, 5), "axes": (2, 0), "order": (2, 0)}),
        ("c8", {"sigma": 1.5, "truncate": 2, "mode": "constant", "cval": 1 + 2j}),
        ("i2", {"sigma": 2.5, "output": np.float64, "axes": 1}),
        ("f4", {"sigma": 0}),
    ],
    ids=str,
)
def test_gaussians(dtype, keywords, library):
    x = whole_numbers(np.random.default_rng(0), (13, 20, 37), dtype)
    found, expected = ndimage.gaussian_filter(library.put(x), **keywords), scipy.ndimage.gaussian_filter(x, **keywords)
    np.testing.assert_allclose(library.get(found), expected, 0, 12 * np.finfo(expected.dtype).eps, strict=True)


def test_integer_results_are_truncated_and_wrap():
    x, w = np.uint8([0, 10, 200, 255, 3]), np.array([-0.75, 1.5])
    assert ndimage.correlate1d(x, w, mode="nearest").tolist() == [0, 15, 292 - 256, 232, 256 - 186]
    assert ndimage.correlate1d(np.uint32([2**32 - 1]), [1.0]).tolist() == [2**32 - 1]
    assert signal.convolve(np.int64([2**62 + 1]), np.int64([3])).tolist() == [3 * (2**62 + 1) - 2**64]
    assert signal.convolve([True, False, False, True], [True, True]).tolist() == [True, True, False, True, True]
    image = np.random.default_rng(0).integers(256, size=(30, 40), dtype="u1")
    found, expected = (own.gaussian_filter1d(image, 3, 0).astype(int) for own in (ndimage, scipy.ndimage))
    assert abs(found - expected).max() <= 1


def test_weights_on_some_axes_and_an_output_that_is_the_input(library):
    x, w = (whole_numbers(np.random.default_rng(0), own, "f4") for own in ((4, 30, 3, 50), (2, 5)))
    expected, own = scipy.ndimage.convolve(x, w[None, :, None], origin=(0, -1, 0, 2)), library.put(x)
    assert ndimage.convolve(own, library.put(w), own, origin=(2, -1), axes=(3, 1)) is own
    assert_same(library.get(own), expected)


def test_arrays_without_axes_or_elements():
    assert signal.correlate(3, 2j) == -6j
    assert ndimage.gaussian_filter(np.ones((0, 4)), 1).shape == ndimage.convolve(np.ones((0, 4)), CROSS).shape == (0, 4)


@pytest.mark.parametrize("dtype", ["f4", "c16", "i2"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_the_library_s_fft_gives_the_same(mode, dtype, library):
    arrays = [whole_numbers(np.random.default_rng(0), own, dtype) for own in ((20, 3, 31), (6, 1, 7))]
    for name, (a, b) in ("convolve", arrays), ("correlate", arrays), ("correlate", arrays[::-1]):
        found, expected = (
            getattr(signal, name)(library.put(a), b, mode, "fft"),
            getattr(scipy.signal, name)(a, b, mode, "direct"),
        )
        assert library.owns(found)
        np.testing.assert_allclose(library.get(found), expected, 0, 1e-4, strict=True)


def test_the_selector_takes_multiply_adds_then_tensor_cores_then_the_fft(monkeypatch):
    def route(taps, dtype="f4"):
        try:
            return co.explain(signal.convolve, image, np.empty((taps, taps), dtype), arch="sm_90").tile.partition("_")[
                2
            ]
        except ValueError as error:
            return "FFT" * ("FFT" in str(error))

    image = np.empty((4096, 4096), "f4")
    monkeypatch.setattr(signal.fft_convolution, "_is_on_gpu", lambda *_: True)
    monkeypatch.setattr(signal.fft_convolution.backend, "uses_reference", lambda: True)  # which decides for an H100
    assert [route(taps) for taps in (3, 31, 127)] == ["filter", "toeplitz", "FFT"]
    image = image.view("i4")
    assert route(127, "i4") == "filter"


def test_forty_sizes_need_a_handful_of_kernels_and_no_scratch():
    random, plans = np.random.default_rng(0), []
    for shape, taps in zip(random.integers(300, 5000, (40, 2)), range(3, 43), strict=True):
        plans.append(co.explain(ndimage.convolve, np.empty(shape, "f4"), np.empty((taps, taps), "f4")))
        plans.append(
            co.explain(signal.convolve, np.empty(shape.prod(), "f4"), np.empty(30 * taps, "f4"), "same", "direct")
        )
    assert len({plan.source for plan in plans}) <= 4
    assert {plan.scratch_bytes for plan in plans} == {0}


@pytest.mark.parametrize(
    ("module", "name", "arguments", "keywords", "message"),
    [
        ("ndimage", "convolve", (IMAGE, CROSS), {"mode": "edge"}, "mode is 'edge'"),
        ("ndimage", "convolve", (IMAGE, CROSS), {"origin": 2}, "origin holds 2"),
        ("ndimage", "correlate", (IMAGE, CROSS[1:]), {"origin": (1, 0)}, "between -1 and 0"),
        ("ndimage", "correlate", (IMAGE, CROSS), {"origin": (0, 0, 0)}, "origin is"),
        ("ndimage", "correlate", (IMAGE, CROSS[0]), {}, "weights has shape"),
        ("ndimage", "correlate", (IMAGE, CROSS, IMAGE[1:]), {}, "output has shape"),
        ("ndimage", "correlate", (IMAGE, 1j * CROSS, IMAGE.copy()), {}, "the result is complex"),
        ("ndimage", "correlate", (IMAGE, 1j * CROSS), {"cval": 1j}, "cval is"),
        ("ndimage", "correlate1d", (IMAGE, []), {}, "weights has shape"),
        ("ndimage", "convolve1d", (IMAGE, [1], 2), {}, "axis holds 2"),
        ("ndimage", "gaussian_filter", (IMAGE, (1, 2, 3)), {}, "sigma is"),
        ("ndimage", "gaussian_filter1d", (IMAGE, 1), {"order": -1}, "order is -1"),
        ("ndimage", "gaussian_filter1d", (IMAGE, 1), {"radius": 1.5}, "radius is 1.5"),
        ("signal", "convolve", (IMAGE, CROSS, "half"), {}, "mode is 'half'"),
        ("signal", "convolve", (IMAGE, CROSS, "full", "fast"), {}, "method is 'fast'"),
        ("signal", "correlate", (IMAGE, CROSS[0]), {}, "equally many axes"),
        ("signal", "correlate", (IMAGE[:2], CROSS, "valid"), {}, "at least as large"),
        ("signal", "upfirdn", ([1], IMAGE, 0), {}, "up is 0"),
        ("signal", "upfirdn", (CROSS, IMAGE), {}, "h has shape"),
    ],
)
def test_bad_arguments_get_scipy_s_type_of_error_and_are_named(module, name, arguments, keywords, message):
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        getattr(getattr(scipy, module), name)(*arguments, **keywords)
    with pytest.raises(theirs.type, match=message):
        getattr(getattr(co, module), name)(*arguments, **keywords)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ndimage.convolve(np.ones((2,) * 4), np.ones((2,) * 4)), ValueError, "spans 4 axes"),
        (
            lambda: ndimage.convolve1d(np.ones((2,) * 6), [1, 1], 0, np.ones((2,) * 6).T),
            ValueError,
            "pass contiguous arrays",
        ),
        (lambda: ndimage.convolve(IMAGE.astype("u8"), CROSS), TypeError, "uint64"),
        (lambda: ndimage.gaussian_filter(IMAGE, 1e12), ValueError, "from 0 to 2"),
        (lambda: ndimage.gaussian_filter(IMAGE, np.nan), ValueError, "sigma is nan"),
        (lambda: ndimage.gaussian_filter(IMAGE, 1j), TypeError, "sigma is 1j"),
        (lambda: signal.upfirdn([1], np.ones(999), 2**24), ValueError, "at most 2"),
        (lambda: signal.convolve(IMAGE, CROSS, method="fft", stream=0), ValueError, "takes no stream"),
        (lambda: ndimage.convolve(torch.ones(3, 3, requires_grad=True), CROSS), ValueError, "not differentiable"),
        (lambda: jax.jit(lambda x: ndimage.convolve(x, CROSS))(IMAGE), TypeError, "cannot take JAX's tracers"),
        (lambda: ndimage.convolve(dask.array.ones((4, 4)), CROSS), TypeError, "Dask"),
    ],
)
def test_what_is_unsupported_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.filterwarnings("error:Dynamo")
def test_autocast_changes_nothing_and_torch_compile_breaks_its_graph():
    x, w = torch.rand(9, 9), torch.rand(3, 3)

    def smooth(x):
        return ndimage.gaussian_filter(signal.convolve(x, w), 1) + 1

    expected = scipy.ndimage.gaussian_filter(scipy.signal.convolve(x, w), 1) + 1
    with torch.autocast("cpu"):
        np.testing.assert_allclose(smooth(x).numpy(), expected, 1e-5, strict=True)
    np.testing.assert_allclose(torch.compile(smooth, backend="aot_eager")(x), expected, 1e-5)


@pytest.mark.gpu
def test_a_gaussian_is_captured_and_a_warm_call_takes_a_new_constant(device_library):
    x = whole_numbers(np.random.default_rng(0), (50, 70), "f8")
    own = device_library.put(x)
    for cval in 1, 2, 3:
        found = ndimage.gaussian_filter(own, 2, mode="constant", cval=cval)
    with device_library.capture() as replay:
        ndimage.gaussian_filter(own, 2, output=own, mode="constant", cval=3)
    replay()
    for result in found, own:
        np.testing.assert_allclose(
            device_library.get(result), scipy.ndimage.gaussian_filter(x, 2, mode="constant", cval=3), 0, 1e-14
        )
