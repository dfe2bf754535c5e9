"""The rules that hold for all ops, each tried on each."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.every_op import FORMS, indices_in
from support.libraries import LIBRARIES
from support.oracle import C64, F16, F32, assert_exact, integers, wide

import cutlass_ops as co
from cutlass_ops.dispatch import dispatcher
from cutlass_ops.tuning import profiler, store

each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
ONE_OF_EACH = ["gather", "groups", "conv2d", "conv_grad_input", "conv_grad_weight", "sparse conv", "sparse grad_weight"]


@each_form
def test_beta_zero_reads_no_nan_and_a_view_as_out_keeps_its_neighbours(form, library):
    expected = form.expected(form.values())
    wider = library.put(np.full((*expected.shape[:-1], expected.shape[-1] + 3), np.nan, F16))
    out = wider[..., 1:-2]
    form.ours(*map(library.put, form.values()), indices_in(library.put), c=out, beta=0, out=out)
    assert_exact(
        library.get(wider), np.pad(expected, [(0, 0)] * (expected.ndim - 1) + [(1, 2)], constant_values=np.nan)
    )


@each_form
def test_float32_is_not_rounded_to_tf32(form, library):
    a, b = form.values(dtype=F32)
    result = form.ours(library.put(a * 2049), library.put(b), indices_in(library.put))
    assert_exact(library.get(result), 2049 * form.expected([a, b]))


@each_form
def test_out_may_overlap_a_factor(form, strided_library):
    (a, b), library = form.values(), strided_library
    expected = form.expected([a, b])
    shared = library.put(np.resize(a, max(a.size, expected.size)))
    out = shared[: expected.size].reshape(expected.shape)
    form.ours(shared[: a.size].reshape(a.shape), library.put(b), indices_in(library.put), out=out)
    assert_exact(library.get(out), expected)


@each_form
def test_reversed_broadcast_and_shifted_views(form, strided_library):
    (a, b), library = form.values(), strided_library
    at = indices_in(library.put)
    shifted = library.put(np.append(a[..., :1].flat[:1], a))[1:].reshape(a.shape)
    for left in (library.put(a), shifted, library.put(a[..., ::-1])[..., ::-1]):
        assert_exact(library.get(form.ours(left, library.put(b[::-1])[::-1], at)), form.expected([a, b]))
    repeated = library.view(library.put(b.ravel()), 0, b.shape, (0, *(step // 2 for step in b.strides[1:])))
    assert_exact(
        library.get(form.ours(shifted, repeated, at)), form.expected([a, np.broadcast_to(b[:1], b.shape).copy()])
    )


@each_form
def test_numpy_oddities(form):
    (a, b), at = form.values(), indices_in(np.array)
    unaligned = np.frombuffer(b"\0" + b.tobytes(), F16, offset=1).reshape(b.shape)
    assert_exact(form.ours(np.asfortranarray(a.astype(">f2")), unaligned, at), form.expected([a, b]))
    with pytest.raises(TypeError, match=r"masked array.*filled"):
        form.ours(np.ma.masked_array(a), b, at)
    whole = a.astype(np.int64), b.astype(np.int64)
    if dispatcher.intercept(form.ours, a, b, at).op.function is co.gemm:
        np.testing.assert_array_equal(form.ours(*whole, at), form.expected([a, b]).astype(np.int64), strict=True)
    else:
        with pytest.raises(TypeError, match=r"has dtype int64.*cast it"):
            form.ours(*whole, at)


@each_form
@pytest.mark.parametrize("name", ["torch-cpu", pytest.param("torch", marks=pytest.mark.gpu)])
def test_torch_views_and_saved_tensors(form, name):
    library = LIBRARIES[name].loaded()
    torch, at, (a, b) = library.module, indices_in(library.put), form.values()
    expected = form.expected([a, b])
    saved = library.put(np.ones(expected.shape, F16))
    for left, sign in [(library.put(a), 1), (torch._neg_view(library.put(a)), -1)] * 2:
        loss = (saved * torch.ones_like(saved, requires_grad=True)).sum()
        assert_exact(library.get(form.ours(left, library.put(b), at, out=saved)), sign * expected)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    if "sparse" not in next(key for key, own in FORMS.items() if own is form):
        a, b = form.values(dtype=C64)
        assert_exact(library.get(form.ours(library.put(a).conj(), library.put(b), at)), form.expected([a.conj(), b]))


@pytest.mark.gpu
@pytest.mark.parametrize("form", [FORMS[name] for name in ONE_OF_EACH], ids=ONE_OF_EACH)
class TestStreams:
    def test_a_side_stream_is_followed_without_waiting(self, form, device_library):
        library, at = device_library, indices_in(device_library.put)
        (source, b), a = map(library.put, form.values()), library.put(form.values(1)[0])
        library.synchronise()
        with library.on(side := library.new_stream()):
            for _ in range(3):
                a[...] = a
                library.stall(), form.ours(a, b, at), library.synchronise()
            library.stall()
            a[...] = source
            result = form.ours(a, b, at)
            assert library.is_busy(side)
        library.synchronise()
        assert_exact(library.get(result), form.expected(form.values()))

    def test_new_threads_interleave_split_calls_on_their_own_streams(self, form, device_library):
        library, at = device_library, indices_in(device_library.put)
        inputs = [list(map(library.put, form.values(seed))) for seed in range(8)]
        library.synchronise()

        def work(given):
            with library.on(library.new_stream()):
                results = [form.ours(*given, at, split_k=2) for _ in range(25)]
                library.synchronise()
                return list(map(library.get, results))

        with ThreadPoolExecutor(8) as threads:
            for seed, results in enumerate(threads.map(work, inputs)):
                assert_exact(np.array(results), np.array([form.expected(form.values(seed))] * 25))

    def test_a_first_call_is_captured_and_replayed(self, form, device_library):
        library, at = device_library, indices_in(device_library.put)
        (a, b), changed = map(library.put, form.values()), form.values(1)[0]
        with co.autotune(), library.capture() as replay:
            result = form.ours(a, b, at)
        a[...] = library.put(changed)
        replay()
        assert_exact(library.get(result), form.expected([changed, form.values()[1]]))
        assert store.everything() == []

    def test_tuning_never_writes_to_the_callers_arrays(self, form, monkeypatch):
        monkeypatch.setattr(profiler, "FAVOURITES", 2)
        library, expected = LIBRARIES["torch"].loaded(), form.expected(form.values())
        before = integers(np.random.default_rng(1), expected.shape)
        total = library.put(before)
        with co.autotune():
            form.ours(*map(library.put, form.values()), indices_in(library.put), c=total, out=total)
        assert_exact(library.get(total), expected + wide(before))
