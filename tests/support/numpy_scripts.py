"""Checks of DeviceArray as a numpy array, which hold both with CuPy and without it."""

import numpy as np
import pytest
from scipy import special

import cutlass_ops as co

from .numpy_chains import STEPS, run_chain

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.mark.filterwarnings("ignore:cutlass_ops runs")
class AsNumpyArray:
    @pytest.mark.parametrize("seed", range(len(STEPS)))
    def test_chains_of_operations_views_and_writes(self, seed):
        run_chain(seed)

    @pytest.mark.parametrize(
        "use",
        [
            lambda x, put: x[put([0, 3])],
            lambda x, put: x[..., put([-5])],
            lambda x, put: x[3, put([0])],
            lambda x, put: x.__setitem__((0, put([4])), 1),
            lambda x, put: np.take(x, put([12])),
            lambda x, put: np.take_along_axis(x, put([[4]] * 3), 1),
            lambda x, put: np.put(x, put([12]), 1),
            lambda x, put: np.add.at(x, put([3]), 1),
        ],
    )
    def test_an_index_out_of_bounds_is_numpy_s_error_and_writes_nothing(self, use):
        x = co.to_device(VALUES)
        for put in (np.array, co.to_device):
            with pytest.raises(IndexError, match="out of bounds for"):
                use(x, put)
        assert np.array_equal(x, VALUES)

    def test_large_results_keep_their_memory_while_a_view_lives(self):
        x = co.to_device(np.ones((1200, 8), "f4")) + 1
        views = [(alpha * x @ x.T)[1:].T for alpha in (1, 2, 3)]
        assert [float(np.max(own + 0)) for own in views] == [32, 64, 96]

    def test_linalg_has_numpy_s_names_and_errors(self):
        x = co.to_device(np.diag([3.0, 2.0]))
        assert np.linalg.svd(x).S.tolist() == [3, 2]
        assert np.linalg.eigh(x).eigenvalues.tolist() == [2, 3]
        with pytest.raises(np.linalg.LinAlgError):
            np.linalg.inv(x * 0)

    def test_scalars_print_format_and_index(self):
        x = co.to_device(VALUES)
        assert (f"{x.mean():.2f}", str(x[0]), round(x.sum()), "abc"[x[0, :3].argmax()]) == (
            "5.50",
            str(VALUES[0]),
            66,
            "c",
        )
        assert {x: 1}[x] == 1
        assert x not in (None, "x")
        with pytest.raises(ValueError, match="12 elements has no truth value"):
            bool(x)

    def test_scipy_sees_the_same_values(self):
        x = co.to_device(VALUES)[::-1, ::2]
        np.testing.assert_allclose(special.softmax(x), special.softmax(VALUES[::-1, ::2]))
        np.testing.assert_allclose(np.asarray(special.erf(x)), special.erf(VALUES[::-1, ::2]))

    def test_the_parts_of_complex_numbers_are_views(self):
        z = co.to_device(VALUES * 1j)
        z.real = 2
        z.imag *= 3
        assert np.array_equal(z, 2 + 3j * VALUES)
        np.testing.assert_allclose(np.asarray(np.cov(z * z)), np.cov((2 + 3j * VALUES) ** 2))

    def test_what_it_lacks_is_refused_by_name(self):
        x = co.to_device(VALUES)
        with pytest.raises(AttributeError, match="shape cannot be set"):
            x.shape = 4, 3
        with pytest.raises(AttributeError, match="has no attribute 'resize'"):
            x.resize(2, 2)

    def test_a_function_that_runs_in_numpy_warns_once_and_its_download_is_listed(self, monkeypatch):
        monkeypatch.setattr("cutlass_ops.integrations.numpy.forwarding._warned", set())
        x = co.to_device(VALUES)
        with pytest.warns(RuntimeWarning, match="in numpy, .* because CuPy cannot") as caught, co.profile() as report:
            results = [np.maximum.accumulate(x[::-1], axis=0) for _ in range(2)]
        assert [own.filename for own in caught] == [__file__]
        assert np.array_equal(results[1], np.maximum.accumulate(VALUES[::-1], axis=0))
        (download,) = (row for row in report.transfers if row.direction == "download")
        assert (download.line.partition(":")[0], download.calls, download.bytes_moved) == (__file__, 2, 192)
        assert f"download at {download.line}" in str(report)
