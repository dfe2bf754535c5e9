import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test fails on any fault that the fake driver has seen, also while its arrays are dropped."""
    if not item.config.getoption("--fake-driver"):
        return (yield)
    from support.fake_driver import gpu

    gpu.cuCtxSynchronize()
    gpu.select(0)
    gpu.forget()
    result = yield
    gc.collect(1)
    assert gpu.faults == []
    return result
