"""A warm call launches what a cold one would, on its own arrays, whatever was called before."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.every_op import DENSE, FORMS, indices_in
from support.fake_driver import gpu
from support.fake_libraries import put
from support.launches import launches_of
from support.oracle import BF16, F16, F32

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import execution
from cutlass_ops.dispatch.op import OPS
from cutlass_ops.planning import panels
from cutlass_ops.runtime import memory
from cutlass_ops.runtime.launch import Launcher
from cutlass_ops.sparse import program_runner

REPEATS = 5
"""Enough for a gradient to be bound."""


def assert_as_when_cold(calls):
    """Each of the calls, after all the others have become warm."""
    cold = [settings.expire_decisions() or launches_of(call) for call in calls]
    assert len({repr(own) for own in cold}) == len(calls), "two of the calls are alike, so the test tells nothing"
    for _ in range(REPEATS):
        assert list(map(launches_of, calls)) == cold


def shifted(values):
    return put(np.concatenate([values[..., :1], values, *[values[..., :1]] * 7], axis=-1))[..., 1:-7]


def padded(values):
    return put(np.concatenate([values, *[values[..., :1]] * 8], axis=-1))[..., :-8]


@pytest.mark.parametrize("name", FORMS)
def test_every_fact_of_a_call_is_in_its_key(name):
    form, at = FORMS[name], indices_in(put)
    (a, b), shape = form.values(), form.expected(form.values()).shape

    def call(left=put, dtype=F16, **keywords):
        given = left(a.astype(dtype)), put(b.astype(dtype))
        return lambda: form.ours(*given, at, **keywords)

    c = put(np.zeros(shape, F16))
    scalars = [call(alpha=2), call(alpha=3), call(c=c), call(c=c, beta=2)]
    options = [call(activation="relu"), call(activation="tanh"), call(out_dtype=F32), call(dtype=F32, precision="fma")]
    assert_as_when_cold([call(), call(dtype=BF16), call(shifted), *scalars, *options])
    if a.ndim > 1:
        assert_as_when_cold([call(), call(padded), call(shifted)])


@pytest.mark.parametrize("side", [2, 256])
def test_conjugates_and_subscripts_are_in_the_key(side):
    a, b = (torch.ones(side, side, dtype=torch.complex64) for _ in range(2))
    products = [lambda: co.gemm(a, b), lambda: co.gemm(a.conj(), b), lambda: co.gemm(a, b, conj_b=True)]
    assert_as_when_cold([*products, lambda: co.einsum("ij,ij->i", a, b), lambda: co.vecdot(a, b)])
    assert launches_of(lambda: co.gemm(a.conj(), b, conj_a=True)) == launches_of(products[0])


def test_that_both_operands_are_one_array_is_in_the_key():
    x, y = (put(np.ones((2200, 1024), F32)) for _ in range(2))
    assert_as_when_cold([lambda: co.gemm(x.T, x), lambda: co.gemm(x.T, y)])


def test_a_function_s_structure_is_in_the_key_and_its_numbers_are_patched(monkeypatch):
    a, row = put(np.ones((256, 256), F16)), put(np.ones(256, F32))

    def call(function=lambda acc, x: acc - x, argument=row, **keywords):
        return lambda: co.gemm(a, a, epilogue=function, epilogue_args=[argument], **keywords)

    functions = [call(), call(lambda acc, x: x - acc), call(argument=2), call(argument=3), call(argument=row[:, None])]
    reductions = [call(reduce=own) for own in ("min", "argmin", co.TopK(2), co.TopK(3), co.TopK(3, largest=False))]
    assert_as_when_cold([*functions, *reductions, call(reduce="min", axis=-2)])
    monkeypatch.setattr(execution, "execute", None)
    call(argument=0.123)()
    assert np.float32(0.123).tobytes() in gpu.launches[-1].arguments
    assert [own.shape for own in reductions[-1]()] == [(256, 3)] * 2


def test_a_small_call_on_numpy_arrays_is_bound_and_uploads_what_they_hold_now(monkeypatch):
    a, b = (np.ones((64, 64), F16) for _ in range(2))
    calls = [(a, b), (a, b.T), (a.T, a), (a[:32], b), (a, b[:, :1].repeat(64, 1).astype(F32))]

    def kernels(own):
        return [launch[:3] for launch in launches_of(lambda: co.gemm(*own))]  # a bound call has one block of memory

    cold = [settings.expire_decisions() or kernels(own) for own in calls]
    for _ in range(2):
        assert list(map(kernels, calls)) == cold
    monkeypatch.setattr(execution, "execute", None)
    uploads, upload = [], memory.upload
    monkeypatch.setattr(memory, "upload", lambda *own: (uploads.append(own[1:3]), upload(*own)))
    co.gemm(other := a + 1, b)
    assert uploads == [(other.ctypes.data, a.nbytes), (b.ctypes.data, b.nbytes)]


def test_a_gram_product_is_not_taken_for_a_product_of_two_arrays():
    x, y = (put(np.ones((8192, 1024), F32)) for _ in range(2))

    def is_mirrored(a, b):
        gpu.launches.clear()
        co.gemm(a.T, b)
        return any("mirror" in launch.kernel for launch in gpu.launches)

    for _ in range(REPEATS):
        assert [is_mirrored(*pair) for pair in ((x, x), (x, y), (y, y), (y, x))] == [True, False, True, False]


def test_explain_lists_the_copies_that_torch_makes():
    a, x = torch.ones(512, 512, dtype=torch.complex64), torch.ones(512, dtype=torch.complex64)
    resolved = "a: torch resolves its lazy negation or conjugate"
    assert co.explain(co.gemm, a.mH, x).copies == ()
    assert co.explain(co.gemm, a.conj().imag, x).copies == (resolved,)
    assert co.explain(co.gather_gemm, a.mH, a).copies[0] == resolved


@pytest.mark.parametrize("name", FORMS)
def test_a_warm_call_points_to_its_own_arrays(name, monkeypatch):
    form, at = FORMS[name], indices_in(put)
    kept, shape = [], form.expected(form.values()).shape
    for turn in range(4):
        given, out = list(map(put, form.values())), put(np.zeros(shape, F16)) if turn % 2 else None
        if turn == 2:
            monkeypatch.setattr(execution, "execute", None)
        gpu.launches.clear()
        given.append(form.ours(*given, at, out=out))
        touched = {gpu.block_at(pointer) for launch in gpu.launches for pointer in launch.pointers}
        assert {gpu.block_at(own.data.ptr) for own in given} <= touched
        assert touched.isdisjoint(gpu.block_at(own.data.ptr) for own in kept)
        kept += given


def test_pointers_into_the_middle_of_an_array(monkeypatch):
    monkeypatch.setattr(panels, "LARGEST_COPIES", 3 << 20)
    a, b = put(np.ones((4096, 512), np.int8)), put(np.ones((512, 64), F16))
    for _ in range(2):
        gpu.launches.clear()
        result = co.gemm(a, b, tile="128x64")
        inside = {own - result.data.ptr for launch in gpu.launches for own in launch.pointers}
        assert sorted(own for own in inside if own in range(4096 * 128)) == [0, 2048 * 128]


def test_lists_point_to_their_own_arrays_while_their_sizes_change(monkeypatch):
    b = put(np.ones((64, 32), F16))
    for turn, rows in enumerate([(100, 110), (100, 110), (104, 106), (99, 111)]):
        if turn == 1:
            monkeypatch.setattr(execution, "execute", None)
        members = [put(np.ones((count, 64), F16)) for count in rows]
        gpu.launches.clear()
        results = co.grouped_gemm(members, [b, b])
        assert set(gpu.launches[0].pointers) == {own.data.ptr for own in (*members, b, *results)}


def test_outputs_that_share_memory_are_refused_warm_or_cold():
    a, whole, first = put(np.ones((8, 8), F16)), put(np.zeros((8, 24), F16)), put(np.zeros(1, np.int64))
    calls = (
        lambda outs: co.grouped_gemm([a, a], [a, a], out=outs),
        lambda outs: co.block_update(outs, [a], first, first, first, check_indices=False),
    )
    for call in calls * 2:
        with pytest.raises(ValueError, match="share memory"):
            call([whole[:, :8], whole[:, :8]])
        for _ in range(3):
            call([whole[:, :8], whole[:, 8:16]])


@pytest.mark.parametrize("check_indices", [False, True])
def test_a_long_list_of_weights_is_stored_anew_by_each_call(check_indices):
    blocks, first = put(np.ones((1, 2, 2), F32)), put(np.zeros(1, np.int64))
    for _ in range(3):
        weights = [put(np.zeros((2, 2), F32)) for _ in range(337)]
        gpu.launches.clear()
        co.block_update(weights, blocks, first, first, first, check_indices=check_indices)
        *stores, update = gpu.launches[-3:]
        (table,) = set(update.pointers).intersection(*(own.pointers for own in stores))
        stored = [pointer for own in stores for pointer in own.pointers if pointer != table]
        assert stored == [own.data.ptr for own in weights]


def gradients(form, at, unpack=lambda saved: saved, dtype=torch.float32):
    def call():
        given = [torch.ones(shape, dtype=dtype, requires_grad=True) for shape in form.shapes]
        with torch.autograd.graph.saved_tensors_hooks(lambda own: own, unpack):
            result = form.ours(*given, at)
        return torch.autograd.grad(result, given, torch.ones_like(result))

    return call


@pytest.mark.parametrize("name", ["gemm", "conv2d", "conv_grad_weight", "sparse conv"])
def test_hooks_may_return_saved_tensors_of_another_dtype(name):
    form, at = FORMS[name], indices_in(torch.as_tensor)
    hooks = torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half
    assert_as_when_cold([gradients(form, at, unpack) for unpack in hooks])


def test_autocast_to_another_dtype_is_another_key():
    call = gradients(DENSE["conv2d"], None)
    assert_as_when_cold([call, *(torch.autocast("cpu", dtype)(call) for dtype in (torch.float16, torch.bfloat16))])


LINEAR = DENSE["gemm"]._replace(shapes=((2, 24, 16), (32, 16)), ours=lambda x, w, at: co.gemm(x, w.T))


@pytest.mark.parametrize("form", [LINEAR, DENSE["conv2d"], FORMS["sparse conv"]], ids=["linear", "conv", "sparse"])
def test_bound_gradients_run_without_their_rules(form, monkeypatch):
    call = gradients(form, indices_in(torch.as_tensor))
    expected = [launches_of(call) for _ in range(REPEATS)][-1]
    monkeypatch.setattr(
        "cutlass_ops.integrations.torch.autograd.BackwardPlan.by_rule", lambda *_: pytest.fail("a rule ran")
    )
    assert launches_of(call) == expected


@pytest.mark.parametrize("size", [0, 1000])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_storage_that_has_shrunk_is_refused_by_a_warm_call(size, is_listed):
    flat, b = torch.ones(4096), torch.ones(16, 16)
    a = flat[64:320].view(16, 16)
    call = (lambda: co.grouped_gemm([a], [b])) if is_listed else (lambda: co.gemm(a, b))
    launches_of(call), launches_of(call)
    flat.untyped_storage().resize_(size)
    with pytest.raises(ValueError, match=f"has a storage of {size} bytes"):
        call()


def test_a_saved_weight_that_was_freed_is_refused_by_a_bound_gradient():
    for turn in range(REPEATS):
        x, w = (torch.ones(shape, requires_grad=True) for shape in ((2, 8, 5, 5), (8, 8, 3, 3)))
        result = co.conv2d(x, w)
        if turn < REPEATS - 1:
            result.backward(torch.ones_like(result))
    w.untyped_storage().resize_(16)
    with pytest.raises(ValueError, match="w has a storage of 16 bytes"):
        result.backward(torch.ones_like(result))


def test_a_dispatch_mode_sees_a_call_that_was_warm():
    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(function.namespace)
            return function(*arguments, **keywords or {})

    a, seen = torch.ones(8, 8), []
    calls = lambda: co.gemm(a, a), lambda: co.grouped_gemm([a], [a]), gradients(DENSE["conv2d"], None)
    for call, count in zip(calls, (1, 1, 3), strict=True):
        expected = [launches_of(call) for _ in range(REPEATS)][-1]
        seen.clear()
        with Watcher():
            assert launches_of(call) == expected
        assert seen.count("cutlass_ops") == count


def test_a_call_that_one_thread_has_bound_serves_all(monkeypatch):
    def launched(_):
        a = put(np.ones((64, 64), F16))
        return a, co.gemm(a, a)

    launched(0)
    monkeypatch.setattr(execution, "execute", None)
    gpu.launches.clear()
    with ThreadPoolExecutor(8) as pool:
        expected = [{a.data.ptr, result.data.ptr} for a, result in list(pool.map(launched, range(200)))]
    assert sorted(map(sorted, expected)) == sorted(sorted(set(launch.pointers)) for launch in gpu.launches)


def test_a_list_that_needs_gradients_is_not_served_by_one_that_did_not():
    a = torch.ones(16, 16)
    for rows in (0, 16, 24):
        for _ in range(2):
            assert not co.grouped_gemm([a, torch.ones(rows, 16)], [a, a])[1].requires_grad
        assert co.grouped_gemm([a, torch.ones(rows, 16, requires_grad=True)], [a, a])[1].requires_grad


def test_a_rule_that_changes_its_result_in_place_is_run_every_time(monkeypatch):
    rule = OPS[co.gemm].gradient
    monkeypatch.setattr(OPS[co.gemm], "gradient", lambda *call: rule(*call).add_(1))
    for _ in range(REPEATS):
        assert [own.unique().tolist() for own in gradients(DENSE["gemm"], None)()] == [[1], [1]]


def test_device_arrays_take_the_warm_path(monkeypatch):
    a = co.to_device(np.ones((64, 72), F16))
    calls = [lambda: a @ a.T, lambda: a[:, 1:65] @ a[:, :64], lambda: co.gemm(a[:, :64], a, alpha=2)]
    assert_as_when_cold(calls)
    monkeypatch.setattr(execution, "execute", None)
    results = [call() for call in calls * 3]
    assert [own.shape for own in results[:3]] == [(64, 64), (64, 64), (64, 72)]
    assert all(own._address in launch.pointers for own, launch in zip(results, gpu.launches[-9:], strict=True))
    assert len({own._address for own in results}) == len(results)


def test_a_cast_of_sparse_rows_is_read_with_its_own_strides():
    weight = torch.ones(8, 3, 3, 8, requires_grad=True)

    def call(rows):
        kmap = co.sparse.build_map(torch.as_tensor(np.argwhere(np.ones((1, 40, 50)))[:rows]), (40, 50), 3)
        features = torch.ones(8, 2000).T[:rows]
        return torch.autocast("cpu", torch.float16)(lambda: co.sparse.conv(features, weight, kmap))

    assert_as_when_cold([call(800), call(808)])


def test_new_sparse_sizes_and_grids_plan_nothing(monkeypatch):
    def step(rows, side):
        coords, features = torch.as_tensor(np.argwhere(np.ones((1, rows)))), torch.ones(rows, 8)
        kmap = co.sparse.build_map(coords, [side], 3)
        pooled = co.sparse.global_pool(co.sparse.pool(features.requires_grad_(), kmap), coords[:, 0], 1)
        pooled.backward(torch.ones(1, 8))

    for _ in range(REPEATS):
        before = launches_of(lambda: step(300, 400))
    monkeypatch.setattr(Launcher, "__init__", None)
    after = launches_of(lambda: step(310, 500))
    assert [own[:2] for own in after] == [own[:2] for own in before]
    assert np.int32(500).tobytes() in next(own[2] for own in after if own[0].startswith("build_map"))


def test_warm_points_skip_the_checks_only_while_they_would_pass(monkeypatch):
    def voxelize(rows, batch_rows, dtype=np.float32):
        points, batch = put(np.zeros((rows, 4), dtype)), put(np.zeros(batch_rows, np.int32))
        return launches_of(lambda: co.sparse.voxelize(points, 1, bounds=(0, 8), batch=batch))

    voxelize(300, 300)
    with pytest.raises(ValueError, match="batch has 300 numbers, but there are 310 points"):
        voxelize(310, 300)
    with pytest.raises(TypeError, match="points has dtype int32"):
        voxelize(300, 300, np.int32)
    monkeypatch.setattr(program_runner, "Operands", None)
    claims = next(own[2] for own in voxelize(310, 310) if own[0].startswith("claim_voxels"))
    assert np.int32(310).tobytes() in claims
