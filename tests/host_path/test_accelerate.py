"""Which calls `accelerate` takes. Its hooks go on torch's CPU kernels, and a double says how long a call took."""

import pytest
import torch
from support.fake_driver import gpu
from support.held_compiler import on_an_empty_cache

import cutlass_ops as co
from cutlass_ops.integrations.accelerate import blocks, hooks, torch_hooks, trials
from cutlass_ops.runtime.timing import Event

compiler = pytest.fixture(on_an_empty_cache, autouse=True, name="compiler")


class Watch:
    has_ended, theirs = True, 100e-6

    def __init__(self, stream):
        self._launches = len(gpu.launches)

    def stop(self):
        self._is_ours = len(gpu.launches) > self._launches

    def seconds(self):
        assert self.has_ended, "it would wait for the GPU"
        return self.ours if self._is_ours else self.theirs


@pytest.fixture(autouse=True)
def on_posing_tensors(monkeypatch):
    monkeypatch.setattr(torch_hooks, "DISPATCH_KEY", "CPU")
    monkeypatch.setattr(blocks, "LIBRARIES", ["torch"])  # the fake CuPy has no products
    monkeypatch.setattr(trials, "Stopwatch", Watch)
    monkeypatch.setattr(trials, "FEWEST_BYTES", 1 << 14)
    monkeypatch.setattr(Watch, "ours", 50e-6, raising=False)
    for hook in torch_hooks.HOOKS:
        monkeypatch.setattr(hook, "_routes", {})
        monkeypatch.setattr(hook, "_trials", {})


def are_ours(count, rows=64):
    """For each of some products, whether we launched it. Otherwise it must be torch's right result."""
    a, b, found = torch.ones(rows, 64), torch.ones(64, 64), []
    for _ in range(count):
        gpu.launches.clear()
        result = a @ b
        found.append(bool(gpu.launches))
        assert found[-1] or (result == 64).all()
    return found


def test_torch_runs_until_our_kernel_is_compiled_and_has_proved_quicker(compiler):
    with co.accelerate() as report:
        assert not any(are_ours(5))
        assert compiler.awaited == []
        compiler.release()
        found = are_ours(20)
    assert found[:6] == [True, False] * 3
    assert all(found[7:])
    assert [row.calls for row in report.taken] == [sum(found)]
    assert sum(row.calls for row in report.left) == 25 - sum(found)
    assert {row.reason for row in report.left} == {trials.COMPILING, trials.TIMING}


def test_a_slower_kernel_is_left_and_its_hook_comes_off(compiler, monkeypatch):
    monkeypatch.setattr(Watch, "ours", 99e-6)
    with co.accelerate() as report:
        are_ours(2)
        compiler.release()
        assert sum(are_ours(3 * hooks.CALLS_PER_REVIEW)) == trials.SAMPLES
        assert "torch_hooks" not in torch._C._dispatch_dump("aten::mm")
        with co.accelerate(always=True):
            assert all(are_ours(1))
    assert report.left[0].reason == "the library took 100 us, and we took 99"
    assert "torch.mm is not watched, as its hook cost more than it saved" in str(report)


@pytest.mark.parametrize(
    ("ours", "keeps_up", "stays"), [(60e-6, True, False), (60e-6, False, True), (20e-6, True, True)]
)
def test_a_small_gain_keeps_the_hook_only_while_the_gpu_hides_the_host_s_time(
    ours, keeps_up, stays, compiler, monkeypatch
):
    monkeypatch.setattr(Watch, "ours", ours)
    # As a call starts, even a GPU that keeps up is still busy with the kernel that was launched last.
    monkeypatch.setattr(Event, "is_complete", property(lambda event: keeps_up and bool(gpu.launches)))
    compiler.release()
    with co.accelerate():
        are_ours(2)
        compiler.release()
        assert are_ours(3 * hooks.CALLS_PER_REVIEW)[-1] == stays


@pytest.mark.parametrize(("seconds_per_call", "stays"), [(0.001, True), (0.01, False), (1, True)])
def test_a_seldom_called_hook_comes_off_once_it_has_cost_a_share_of_a_loop(seconds_per_call, stays, monkeypatch):
    monkeypatch.setattr(hooks.Tally, "seconds", property(lambda tally: tally.calls * seconds_per_call))
    monkeypatch.setattr(trials, "FEWEST_BYTES", 1 << 20)
    with co.accelerate() as report:
        are_ours(20)
    assert bool(report.unhooked) != stays


def test_timings_that_the_gpu_has_not_finished_are_not_waited_for(compiler, monkeypatch):
    monkeypatch.setattr(Watch, "has_ended", False)
    with co.accelerate():
        are_ours(2)
        compiler.release()
        assert sum(are_ours(20)) == trials.SAMPLES


def test_a_size_near_a_tried_one_needs_no_trial_and_a_small_call_compiles_nothing(compiler):
    with co.accelerate() as report:
        are_ours(2, rows=1000)
        compiler.release()
        are_ours(10, rows=1000)
        assert all(are_ours(2, rows=992))
        known = len(compiler.cache)
        torch.ones(2, 2) @ torch.ones(2, 2)
    assert "it is too small to gain" in str(report)
    assert len(compiler.cache) == known


def test_a_kernel_that_does_not_compile_leaves_the_call_to_torch(compiler):
    compiler.failing = True
    with co.accelerate() as report:
        are_ours(2)
        compiler.release()
        assert not any(are_ours(10))
    assert report.left[0].reason == "our kernel did not compile: the compiler is broken"
