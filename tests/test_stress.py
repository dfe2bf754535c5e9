"""The stress script, in small, and whether it notices faults."""

import numpy as np
from support.stress import stress
from support.stress_cases import random_cases


def wrong_results(faults):
    """Other tests may share the GPU, so its memory says nothing here."""
    return [fault for fault in faults if "memory" not in fault]


def test_every_op_is_right_from_several_threads():
    assert wrong_results(stress(random_cases(19, seed=0), least_calls=1, threads=3)) == []


def test_a_wrong_result_is_noticed():
    (case,) = random_cases(1, seed=0)
    faults = stress([case._replace(call=lambda alpha, **arrays: case.call(**arrays, alpha=3))], 1, threads=1)
    assert f"numpy: {case.title}" in faults


def test_a_leak_is_noticed():
    (case,), kept = random_cases(1, seed=0), []
    leaking = case._replace(call=lambda **given: kept.append(np.ones(32 << 20, np.uint8)) or case.call(**given))
    assert "host memory grew" in stress([leaking], 1, threads=1)
