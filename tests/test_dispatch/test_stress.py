"""The stress script, in small, and whether it notices faults."""

from dataclasses import replace

import numpy as np
import pytest
from support.stress import stress
from support.stress_cases import random_cases

import cutlass_ops as co
from cutlass_ops.runtime import streams


def test_every_op_is_right_from_several_threads():
    assert stress(random_cases(20, seed=0), least_calls=1, threads=3) == []


def test_a_wrong_result_is_noticed():
    (case,) = random_cases(1, seed=0)
    faults = stress([replace(case, call=lambda alpha, **arrays: case.call(**arrays, alpha=3))], 1, threads=1)
    assert f"numpy, plain: {case.title}" in faults


def test_a_leak_is_noticed():
    (case,), kept = random_cases(1, seed=0), []
    leaking = replace(case, call=lambda **given: kept.append(np.ones(32 << 20, np.uint8)) or case.call(**given))
    assert "host memory grew" in stress([leaking], 1, threads=1)


@pytest.mark.gpu
def test_a_leak_on_the_gpu_is_noticed():
    (case,), kept, large = random_cases(1, seed=0), [], np.ones(8 << 20, np.float32)

    def leaking(**given):
        with streams.outside_any_capture():
            kept.append(co.to_device(large))
        return case.call(**given)

    assert "GPU memory grew" in stress([replace(case, call=leaking)], 1, threads=1)
