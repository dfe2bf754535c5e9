"""explain, bench, and the table of profile."""

import time

import numpy as np
import pytest
from support.families import own_tile
from support.oracle import F16

import cutlass_ops as co
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.diagnostics.profiling import Report
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.gpu import H100


def empty(*shape):
    return np.zeros(shape, F16)


def test_explain_names_the_kernel_and_writes_nothing():
    a, out = np.ones((16, 4096), F16), empty(16, 4096)
    explanation = co.explain(co.gemm, a, empty(4096, 4096), bias=a[0], out=out, activation="relu", split_k=1)
    assert explanation.kernel in explanation.source
    assert explanation.tile in explanation.kernel
    assert "ufunc::maximum" in explanation.source
    assert f"tile         {explanation.tile}" in str(explanation)
    assert not out.any()


def test_what_explain_reports_can_be_pinned():
    a, b = empty(128, 65536), empty(65536, 128)
    free = co.explain(co.gemm, a, b)
    pinned = co.explain(co.gemm, a, b, tile=free.tile, split_k=free.split_k)
    assert (pinned.launches, pinned.split_k, pinned.chosen_by) == (free.launches, free.split_k, "pin")


@pytest.mark.hopper
def test_explain_lists_copies_with_their_reasons():
    explanation = co.explain(co.gemm, empty(4095, 4095), empty(4095, 4096), tile="128x128")
    assert explanation.copies == ("a: its address or a stride is no multiple of 16 bytes",)
    assert explanation.scratch_bytes == 4095 * 4096 * 2


def test_explain_with_nothing_to_multiply():
    assert co.explain(co.gemm, empty(0, 4), empty(4, 4)).kernel is None
    assert co.explain(co.gemm, empty(4, 0), empty(0, 4)).kernel.startswith("reduce")


def test_a_shared_matrix_makes_a_batch_one_product():
    flat, batched = (
        co.explain(co.gemm, empty(*shape), empty(64, 64), tile=own_tile("64x64"))
        for shape in ((3000, 64), (30, 100, 1, 64))
    )
    assert flat == batched
    problem = intercept(co.gemm, empty(30, 100, 1, 64), empty(64, 32)).lower().problem
    assert problem.sizes == (1, 3000, 32, 64)


@pytest.mark.parametrize(
    ("op", "arch", "error", "message"),
    [
        (np.matmul, None, TypeError, "one of this library's functions"),
        (co.gemm, "hopper", ValueError, "arch is 'hopper'"),
        (co.gemm, "sm_75", co.NoDeviceError, r"the kernels need 8\.0"),
    ],
)
def test_explain_refuses(op, arch, error, message):
    with pytest.raises(error, match=message):
        co.explain(op, empty(4, 4), empty(4, 4), arch=arch)


@pytest.mark.parametrize(
    ("arch", "card"), [("sm_80", "A100"), ("sm_89", "L40S"), ("sm_100", "B200"), ("sm_121", "sm_121")]
)
def test_other_architectures_get_the_portable_family(arch, card):
    explanation = co.explain(co.gemm, empty(512, 512), empty(512, 512), arch=arch)
    assert explanation.kernel.startswith("sm80_gemm_float16")
    assert card in explanation.gpu or explanation.gpu == co.explain(co.gemm, empty(1, 1), empty(1, 1)).gpu


def test_a_setting_forces_the_portable_family_on_hopper(monkeypatch):
    def kernel(family):
        monkeypatch.setenv("CUTLASS_OPS_FAMILY", family)
        return co.explain(co.gemm, empty(512, 512), empty(512, 512), arch="sm_90").kernel

    assert (kernel("")[:4], kernel("portable")[:4]) == ("sm90", "sm80")
    with pytest.raises(ValueError, match="CUTLASS_OPS_FAMILY is 'ampere'; set it to 'portable'"):
        kernel("ampere")


def test_bench_reports_milliseconds(monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_BACKEND", "reference")
    timing = co.bench(lambda: time.sleep(0.005))
    assert 5 <= timing.p20 <= timing.median <= timing.p80 < 5000


@pytest.fixture
def report():
    report = Report()
    for size, seconds in ((4096, 200e-6), (4096, 200e-6), (256, 1e-3)):
        lowered = Shape(size, size, size).lowered("bfloat16", tile=f"128x{size // 16}", split_k=1)
        report.add(make_plan(lowered.problem, H100, lowered.request).launches[0], H100, seconds)
    return report


def test_profile_s_figures(report):
    slow, fast = report.rows
    assert (slow.calls, fast.calls, fast.milliseconds) == (1, 2, pytest.approx(0.4))
    assert fast.tflops == pytest.approx(687.2, abs=0.1)
    assert fast.gbps == pytest.approx(503.3, abs=0.1)
    assert fast.share == pytest.approx(0.642, abs=0.001)


def test_slow_lines_are_red_only_on_a_terminal(report, monkeypatch, capsys):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in str(report)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    _, slow, fast = str(report).splitlines()
    assert "\x1b[31m" in slow
    assert "\x1b" not in fast
