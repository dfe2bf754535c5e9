"""What only a GPU can show of the indexed and grouped ops: graphs, streams, warm lists, tuning and huge arrays."""

from dataclasses import replace

import numpy as np
import pytest
from support.indexed_cases import Blocks, Gather, Listed, Ragged
from support.libraries import LIBRARIES
from support.oracle import C64, F16, F32, assert_exact, integers, product

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import execution
from cutlass_ops.tuning import profiler, store

pytestmark = pytest.mark.gpu

A, B = (integers(np.random.default_rng(0), shape) for shape in ((300, 64), (3, 64, 72)))
CASES = (
    Gather((300, 72, 136), "ao", accumulate=True, epilogue=("bias", "c")),
    Gather((72, 72, 3000), "ab", trans_a=True, keywords={"hint": co.Hint.BACKWARD_WEIGHT}),
    Ragged((70, 0, 300), 72, 136, epilogue=("bias",)),
    Listed(((70, 72, 136), (0, 8, 8), (131, 264, 64))),
)


def by_group(ends):
    return np.concatenate([product(rows, b) for rows, b in zip(np.split(A, ends[:-1]), B, strict=True)])


def test_graphs_read_indices_and_offsets_when_they_are_replayed(device_library):
    put, get = device_library.put, device_library.get
    a, b, rows, ends, total = (
        put(A),
        put(B),
        put(np.arange(3)),
        put(np.array([1, 2, 300])),
        put(np.zeros((3, 99, 99), F32)),
    )
    with device_library.capture() as replay:
        gathered = co.gather_gemm(a, b[0], a_rows=rows, check_indices=False)
        grouped = co.grouped_gemm(a, b, offsets=ends)
        listed = [co.grouped_gemm([a[:m], a[m:]], [b[0], b[1]]) for m in (100, 101)]
        co.block_update(total, b, rows, rows, rows, check_indices=False)
    rows[...], ends[...] = put(np.array([2, 2, 0])), put(np.array([0, 170, 300]))
    replay()
    assert_exact(get(gathered), product(A[[2, 2, 0]], B[0]))
    assert_exact(get(grouped), by_group([0, 170, 300]))
    for m, (_, second) in zip((100, 101), listed, strict=True):
        assert_exact(get(second), product(A[m:], B[1]))
    assert_exact(get(total)[2, 2:66, 2:74], B[0] + B[1])


def test_checks_say_that_they_cannot_be_captured(device_library):
    a, b, rows = map(device_library.put, (A, B, np.arange(3)))
    total = device_library.put(np.zeros((3, 99, 99), F16))
    calls = lambda: co.gather_gemm(a, b[0], a_rows=rows), lambda: co.block_update(total, b, rows, rows, rows)
    for _ in ("cold", "warm"):
        with device_library.capture():
            for call in calls:
                with pytest.raises(ValueError, match="pass check_indices=False"):
                    call()
            co.gemm(a, b[0])
        for call in calls:
            call()


@pytest.mark.parametrize("has_out", [False, True])
def test_a_warm_check_sees_what_its_stream_has_yet_to_write(device_library, has_out):
    put, stream = device_library.put, device_library.new_stream()
    a, b, rows, bad = put(A), put(B[0]), put(np.array([1, 2, 3])), put(np.array([1, 300, 3]))
    keywords = {"a_rows": rows, "out": put(np.zeros((3, 72), F16)) if has_out else None, "stream": stream}
    for _ in range(2):
        assert_exact(device_library.get(co.gather_gemm(a, b, **keywords)), product(A[1:4], B[0]))
    with device_library.on(stream):
        rows[...] = rows
        device_library.stall()
        rows[...] = bad
    with pytest.raises(IndexError, match=r"a_rows\[1\] is 300"):
        co.gather_gemm(a, b, **keywords)


def test_unchecked_calls_do_not_wait_and_see_what_was_just_written(device_library):
    put, stream = device_library.put, device_library.new_stream()
    a, b, indices, later = put(A), put(B), put(np.array([1, 2, 3])), put(np.array([100, 299, 300]))
    total, first = put(np.zeros((1, 400, 400), F32)), put(np.zeros(3, np.int64))

    def calls():
        co.block_update(total, b, first, indices, indices, check_indices=False)
        gathered = co.gather_gemm(a, b[0], a_rows=indices, check_indices=False)
        return gathered, co.grouped_gemm(a, b, offsets=indices), co.grouped_gemm([a, a[:9]], [b[0], b[1]])

    device_library.synchronise()
    with device_library.on(stream):
        device_library.stall(), calls(), calls()
        indices[...] = indices
        device_library.synchronise()
        device_library.stall()
        indices[...] = later
        gathered, grouped, _ = calls()
        assert device_library.is_busy(stream)
    device_library.synchronise()
    assert_exact(device_library.get(gathered)[:2], product(A[[100, 299]], B[0]))
    assert_exact(device_library.get(grouped), by_group([100, 299, 300]))
    assert_exact(device_library.get(total)[0, 100:164, 100:172], B[0])


def test_lists_stay_warm_while_their_sizes_change(device_library, monkeypatch):
    a, b, full_calls, execute = device_library.put(A), device_library.put(B), [], execution.execute
    co.gemm(a, b[0])  # a process's first call on a type of array has no key, and is not remembered
    monkeypatch.setattr(execution, "execute", lambda *call: full_calls.append(call) or execute(*call))
    for seed in range(30):
        ends = [*np.sort(np.random.default_rng(seed).choice(np.arange(1, 300), 2, replace=False)).tolist(), 300]
        members = [a[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        results = co.grouped_gemm(members, [b[0], b[1], b[2]], alpha=seed + 2, stream=device_library.new_stream())
        assert_exact(np.concatenate([*map(device_library.get, results)]), (seed + 2) * by_group(ends))
    assert len(full_calls) == 1


def test_a_warm_list_notices_negated_and_conjugated_views():
    torch = LIBRARIES["torch"].loaded()
    values = (A + 1j * A[::-1]).astype(C64)
    z, square = torch.put(values), torch.put(B[0].astype(C64))
    for view, expected in ((z, values), (z, values), (z.conj(), values.conj()), (z._neg_view(), -values)):
        (result,) = co.grouped_gemm([view], [square])
        assert_exact(torch.get(result), product(expected, B[0]))


def test_a_warm_list_notices_a_tensor_that_requires_grad():
    torch = LIBRARIES["torch"].loaded()
    a, b = torch.put(A), torch.put(B[0])
    co.grouped_gemm([a], [b]), co.grouped_gemm([a], [b])
    assert co.grouped_gemm([a], [b.requires_grad_()])[0].requires_grad


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("error")
def test_tuning_checks_its_winner(case, monkeypatch):
    monkeypatch.setattr(profiler, "FAVOURITES", 2)
    with co.autotune():
        case.run_and_check(LIBRARIES["cupy"].loaded())
    assert store.everything()


@pytest.mark.parametrize("case", [*CASES, Blocks(((5, 7), (9, 9))), replace(CASES[2], dtype=C64)])
@pytest.mark.parametrize("mode", ["torch", "checked", "reference"])
def test_other_modes(case, mode, monkeypatch):
    monkeypatch.setenv(settings.CHECK, str(int(mode == "checked")))
    monkeypatch.setenv(settings.BACKEND, "reference" if mode == "reference" else "cuda")
    case.run_and_check(LIBRARIES["torch" if mode == "torch" else "cupy"].loaded())


def test_arrays_past_2_to_the_31_elements():
    torch = LIBRARIES["torch"].loaded()
    big, last = torch.module.zeros(2**25 + 300, 64, dtype=torch.module.float16, device="cuda"), 2**25 + np.arange(300)
    big[-300:], square = torch.put(A), B[0, :, :64]
    grouped = co.grouped_gemm(big, torch.put(B[:, :, :64]), offsets=torch.put(np.array([5, 9, len(big)])))
    assert_exact(torch.get(grouped[-300:]), product(A, B[2, :, :64]))
    del grouped
    rows = {"a_rows": torch.put(last), "out_rows": torch.put(last - 300)}
    co.gather_gemm(big, torch.put(square), **rows, out=big, accumulate=True)
    assert_exact(torch.get(big[-600:-300]), product(A, square))
    co.block_update([big], torch.put(A[None]), [0], [2**25], [0])
    assert_exact(torch.get(big[-300:]), 2 * A)
    del big
    torch.module.cuda.empty_cache()
