"""Host arrays on their way through pinned memory, and in panels."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.every_op import DENSE, INDICES
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, F16, F32, I8, assert_exact, integers, product
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.dispatch import execution, host_panels

CUT = [name for name in DENSE if not name.startswith(("gather", "groups"))]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def room_for(monkeypatch):
    """Makes the GPU seem to hold only panels of that many bytes. Returns the sizes of the calls that then run."""

    def shrink(size):
        sizes, execute = [], execution.execute
        monkeypatch.setattr(host_panels, "_SMALLEST_CALL", 0)
        monkeypatch.setattr(host_panels, "_room", lambda: size * host_panels._LANES * host_panels._MEMORY_PER_BYTE)
        monkeypatch.setattr(execution, "execute", lambda *call: sizes.append(call[1].problem.sizes) or execute(*call))
        return sizes

    return shrink


@pytest.mark.parametrize("name", CUT)
@pytest.mark.parametrize("host", ["numpy", "torch-cpu"])
def test_panels_of_every_op_that_has_them(name, host, room_for, random):
    form, library, calls = DENSE[name], LIBRARIES[host].loaded(), room_for(60)
    values = form.values()
    expected = form.expected(values)
    c, bias = integers(random, expected.shape), integers(random, form.bias_shape)
    terms = {"c": library.put(c)} | ({"bias": library.put(bias.ravel())} if form.bias_shape else {})
    result = form.ours(*map(library.put, values), INDICES, **terms, alpha=2, beta=3, activation="relu")
    assert library.owns(result)
    assert_exact(library.get(result), np.maximum(2 * expected + 3 * c + (bias if form.bias_shape else 0), 0))
    assert len(calls) > 1 or name == "conv1d"  # it has no batch


@pytest.mark.parametrize("seed", range(12))
def test_random_panels(seed, room_for):
    random = np.random.default_rng(seed)
    (m, n, k), dtype, calls = random.choice([3, 40, 200], 3), (F16, F32, I8, C64)[seed % 4], room_for(3000)
    a, b = integers(random, (2, m, k), dtype)[:, ::-1], integers(random, (n, k), dtype).T
    keywords = {"scale_a": integers(random, m, F32), "scale_b": integers(random, (1, n), F32)} if seed % 3 else {}
    assert_exact(co.gemm(a, b, **keywords), product(a, b, **keywords))
    assert sum(np.prod(sizes) for sizes in calls) == 2 * m * n * k


def test_a_sum_in_panels_is_rounded_once(room_for):
    b, calls = np.array([32] * 4096 + [-32] * 4095 + [-31], F16)[:, None], room_for(4096)
    assert co.gemm(np.ones((1, 8192), F16), b, bias=np.ones(1, F16)).item() == 2
    assert len(calls) > 8


@pytest.mark.filterwarnings("error")
def test_infinities_in_a_sum_of_panels_raise_no_warning(room_for):
    a, sizes = np.ones((2, 4096), F32), room_for(4096)
    a[:, 0], a[0, -1] = np.inf, -np.inf
    np.testing.assert_array_equal(co.gemm(a, np.ones(4096, F32), precision="fma"), [np.nan, np.inf])
    assert len(sizes) > 2


def test_out_may_be_a_factor_or_c(room_for, random):
    a, b, _ = integers(random, (64, 64), F32), integers(random, (64, 64), F32), room_for(4096)
    expected = product(a, b, c=a)
    assert co.gemm(a, b, c=a, out=a) is a
    assert_exact(a, expected)
    expected = product(b, b.T, c=a[::-1])
    co.gemm(b, b.T, c=a[::-1], out=a[::-1])
    assert_exact(a[::-1], expected)


def test_no_panel_is_still_running_when_ctrl_c_has_stopped_a_call(room_for, monkeypatch):
    calls, once, execute = room_for(200), threading.Lock(), execution.execute

    def interrupt(*call):
        if len(calls) > 3 and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return execute(*call)

    monkeypatch.setattr(execution, "execute", interrupt)
    x, out = np.ones((2000, 4), F16), np.zeros((2000, 4), F16)
    with pytest.raises(KeyboardInterrupt):
        co.gemm(x, x[:4], out=out)
    written = out.sum()
    assert (co.gemm(x, x[:4]) == 4).all()
    assert out.sum() == written
    assert not out[-1].any()


LARGE_RESULT = """
    import os, threading, numpy as np, cutlass_ops as co
    x = np.ones((4096, 8), "f4")
    co.gemm(x, x.T)
"""


def test_a_large_result_from_a_thread_that_outlives_the_main_one():
    script = "threading.Thread(target=lambda: threading.main_thread().join() or print(co.gemm(x, x.T).min())).start()"
    assert run_script(LARGE_RESULT, script)[0] == "8.0\n"


def test_a_large_result_in_a_forked_child_on_the_reference():
    script = """
        if not os.fork():
            __import__("signal").alarm(30)
            os._exit(int(co.gemm(x, x.T).min()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(LARGE_RESULT, script, CUTLASS_OPS_BACKEND="reference")[0] == "8\n"


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.mark.parametrize("host", ["numpy", "torch-cpu"])
    def test_a_result_may_be_sent_on_without_blocking_and_dropped(self, host):
        torch, library = LIBRARIES["torch"].loaded(), LIBRARIES[host].loaded()
        column = library.put(np.ones((2048, 8), F32))
        for _ in range(3):
            result = co.gemm(column, column.T)
            with torch.on(torch.new_stream()):
                torch.stall()
                sent = torch.module.as_tensor(result).to("cuda", non_blocking=True)
            del result
            co.gemm(column, column.T, alpha=2)
            torch.synchronise()
            assert sent.unique().item() == 8

    @pytest.mark.parametrize("dtype", [BF16, F32, F32.newbyteorder()], ids=str)
    @pytest.mark.parametrize("megabytes", ["0", ""])
    def test_any_layout_crosses_the_bus_both_ways(self, dtype, megabytes, random, monkeypatch):
        monkeypatch.setenv(settings.PINNED_MB, megabytes)
        values, turn = integers(random, (2, 300_001, 9), dtype), np.roll(np.eye(8), 1, axis=0).astype(dtype)
        for take in (lambda x: x[..., :8].copy(), lambda x: x[:, ::-1, 1:], lambda x: np.asfortranarray(x[..., 1:])):
            a, out = take(values), take(np.zeros_like(values))
            assert np.array_equal(np.asarray(co.to_device(a)), a)
            assert np.array_equal(co.gemm(a, turn, out=out), np.roll(a, -1, axis=-1))

    def test_overlapping_panels_from_several_threads(self, random):
        a, b = integers(random, (20_000, 64), F32), integers(random, (64, 1024), F32)
        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(lambda shift: co.gemm(a + shift, b), range(4)))
        for shift, result in enumerate(results):
            assert np.array_equal(result, (a + shift) @ b)

    def test_panels_do_not_warn_of_a_missing_gpu(self):
        script = "import numpy as np, cutlass_ops as co; x = np.ones((4096, 8), 'f4'); print(co.gemm(x, x.T).min())"
        assert run_script(script, CUTLASS_OPS_BACKEND=None, PYTHONWARNINGS="error::RuntimeWarning")[0] == "8.0\n"

    def test_an_array_is_read_anew_by_every_call(self):
        x = np.ones((1024, 1024), F32)
        result = co.gemm(x, x.T)
        x[5], result[5] = 2, 0
        assert (co.gemm(x, x.T)[5, 5], co.gemm(result, x)[5, 5], result[4, 4]) == (4096, 0, 1024)

    def test_a_forked_child_reads_a_result(self):
        script = """
            import os, numpy as np, cutlass_ops as co
            x = np.ones((1024, 8), "f4")
            result = co.gemm(x, x.T)
            if not os.fork():
                os._exit(int(result[-1, -1]))
            del result
            print(os.waitstatus_to_exitcode(os.wait()[1]), np.unique(co.gemm(x, 2 * x.T)))
        """
        assert run_script(script)[0] == "8 [16.]\n"


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_repeated_small_calls_follow_their_arrays_and_scalars(dtype):
    random = np.random.default_rng(0)
    for alpha in (1, 2, 3, 2):
        a, b, bias = (integers(random, shape, dtype) for shape in ((40, 300), (300, 40), 40))
        for left, right in (a, b), (b.T, a.T), (a, a.T), (a[::2], b), (a[::-1], b), (np.broadcast_to(a[0], a.shape), b):
            assert_exact(co.gemm(left, right, bias=bias, alpha=alpha), product(left, right, bias=bias, alpha=alpha))
        assert type(co.dot(a[0], a[1])) is a.dtype.type
        assert_exact(co.einsum("ik,kj->ji", a, b), product(a, b).T)
