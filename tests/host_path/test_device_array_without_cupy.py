"""The fake CuPy has no functions, so these run in numpy on copies of the fake driver's memory."""

import pytest
from support.numpy_scripts import AsNumpyArray

from cutlass_ops import settings


class TestWithoutCupy(AsNumpyArray):
    @pytest.fixture(autouse=True)
    def products_that_compute(self, monkeypatch):
        monkeypatch.setenv(settings.BACKEND, "reference")
