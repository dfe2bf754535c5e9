"""Arrays that stay on the GPU, with no array library but numpy."""

import numpy as np
import pytest
from support.libraries import LIBRARIES
from support.numpy_chains import STEPS
from support.numpy_scripts import AsNumpyArray
from support.oracle import BF16, F32, assert_exact, integers, product
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops.problems import dtypes
from cutlass_ops.runtime import device, memory

VALUES = integers(np.random.default_rng(0), (6, 16, 24), BF16)


def test_without_a_gpu_to_device_gives_a_numpy_copy_and_warns():
    script = """
        import numpy as np, cutlass_ops as co
        copy = co.to_device(given := np.ones(3))
        print(type(copy).__name__, np.shares_memory(copy, given))
    """
    output, errors = run_script(script, CUDA_VISIBLE_DEVICES="", CUTLASS_OPS_BACKEND="auto")
    assert output == "ndarray False\n"
    assert "computing with NumPy on the CPU" in errors


@pytest.mark.gpu
class TestWithCupy(AsNumpyArray):
    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize("name", STEPS)
    def test_everyday_operations_stay_on_the_gpu(self, name, monkeypatch):
        monkeypatch.setattr("cutlass_ops.integrations.numpy.forwarding._warned", set())
        STEPS[name](co.to_device(np.eye(6)), co.to_device(np.ones((6, 6))), np.array([0, 0, 1, -1, 2, 3]))

    def test_products_run_on_our_kernels(self):
        x = co.to_device(np.ones((70, 70), F32))
        products = np.dot, np.matmul, np.inner, np.vdot, np.vecdot, np.tensordot, np.cov, lambda x, y: x.dot(y)
        for function in (*products, lambda x, y: np.einsum("ij,kj", x, y)):
            with co.profile() as report:
                function(x, x)
            assert any("gemm" in row.kernel for row in report.rows), function
            assert report.transfers == []

    def test_its_work_stays_on_the_legacy_stream_whichever_is_current_in_cupy(self):
        cupy, x = LIBRARIES["cupy"].loaded(), co.to_device(np.ones((512, 512), F32))
        y = x + 1
        with cupy.on(stream := cupy.new_stream()):
            cupy.stall()
            assert np.array_equal(np.asarray((y + 1) @ x), np.full((512, 512), 1536))
            assert cupy.module.cuda.get_current_stream() == stream

    def test_cupy_gets_back_an_exported_result_only_after_its_reader(self):
        torch, x = LIBRARIES["torch"].loaded(), co.to_device(np.ones((512, 512), F32))
        copy = torch.put(np.zeros((512, 512), F32))
        for _ in range(3):
            with torch.on(torch.new_stream()):
                shared = torch.module.from_dlpack(x + 1)
                torch.stall()
                copy[...] = shared
            del shared
            x + 7
            torch.synchronise()
            assert (torch.get(copy) == 2).all()


@pytest.mark.gpu
class TestOnTheGpu:
    def test_it_is_a_copy_of_any_librarys_array(self, library):
        given = library.put(VALUES)[1:, :, ::2]
        copy = co.to_device(given)
        given[...] = library.put(np.zeros_like(VALUES[1:, :, ::2]))
        assert co.to_device(copy) is copy
        assert (copy.shape, copy.dtype, len(copy), copy.size) == ((5, 16, 12), BF16, 5, 960)
        assert_exact(np.asarray(copy), VALUES[1:, :, ::2])

    @pytest.mark.parametrize(
        "key",
        [2, -1, (1, 2, 3), np.s_[1:4], np.s_[..., ::-2], np.s_[None, 3, :, 5:], np.s_[:, 9:2], np.s_[::-1, 4]],
        ids=str,
    )
    def test_views(self, key):
        view = co.to_device(VALUES)[key]
        co.to_device(VALUES + VALUES)  # it would get the memory, if the view did not hold it
        assert_exact(np.asarray(view), VALUES[key])
        assert_exact(np.asarray(view.T), VALUES[key].T)

    def test_products_stay_on_the_gpu(self):
        x = co.to_device(VALUES)
        for result in (x[0] @ x[1].T, VALUES[0] @ x[1].T, x[0] @ VALUES[1].T):
            assert isinstance(result, co.DeviceArray)
            assert_exact(np.asarray(result), product(VALUES[0], VALUES[1].T))
        co.gemm(x[0, :, :16], x[0], out=x[0])
        assert_exact(np.asarray(x[0]), product(VALUES[0, :, :16], VALUES[0]))

    def test_other_libraries_share_a_view(self):
        torch, cupy, values = LIBRARIES["torch"].loaded(), LIBRARIES["cupy"].loaded(), VALUES.astype(F32)
        view = co.to_device(values)[1:, ::2].T
        assert_exact(torch.get(torch.module.from_dlpack(view)), values[1:, ::2].T)
        assert_exact(cupy.get(cupy.module.asarray(view[::-1])), values[1:, ::2].T[::-1])

    def test_refusals(self):
        x = co.to_device(VALUES)
        with pytest.raises(IndexError, match="index 6 is out of bounds"):
            x[6]
        with pytest.raises(BufferError, match="runs backwards"):
            x[::-1].__dlpack__()
        with pytest.raises(TypeError, match="x has dtype object"):
            co.to_device(np.array([None]))

    def test_a_loop_reuses_its_memory(self):
        x, used = co.to_device(np.eye(256, dtype=F32)), []
        for _ in range(20):
            x = x @ x.T
            with (gpu := device.current_device()).active():
                used.append(memory.pool_bytes(gpu)[1])
        assert used[-1] <= used[2]
        assert_exact(np.asarray(x), np.eye(256))

    @pytest.mark.parametrize("key", [np.s_[:, 0], np.s_[::-1, 7:10], np.s_[::1000, ::-700], np.s_[::300]], ids=str)
    @pytest.mark.parametrize("dtype", ["int8", "float32"])
    def test_thin_views_come_back(self, key, dtype):
        values = np.random.default_rng(0).integers(100, size=(3001, 2003)).astype(dtype)
        assert_exact(np.asarray(co.to_device(values)[key]), values[key])
        assert_exact(np.asarray(co.to_device(LIBRARIES["cupy"].loaded().put(values)[key])), values[key])

    def test_dropping_an_exported_array_waits_for_its_reader_and_leaves_a_capture_whole(self, device_library):
        library, torch, ones = device_library, LIBRARIES["torch"].loaded(), np.ones((512, 512), F32)
        copy, other = library.put(0 * ones), torch.put(ones)
        for _ in range(3):
            with library.on(library.new_stream()):
                shared = library.module.from_dlpack(co.to_device(ones))
                library.stall()
                copy[...] = shared
            del shared
            co.to_device(7 * ones)
            library.synchronise()
            assert (library.get(copy) == 1).all()
        shared = library.module.from_dlpack(co.to_device(ones))
        with torch.capture() as replay:
            del shared
            co.DeviceArray((8,), dtypes.int8, 0)
            sums = co.gemm(other, other[0])
        replay()
        assert (torch.get(sums) == 512).all()

    def test_a_large_array_that_is_dropped_goes_back_to_other_libraries(self):
        with (gpu := device.current_device()).active():
            array, held = co.DeviceArray((3 << 30,), dtypes.int8, gpu.ordinal), memory.pool_bytes(gpu)[0]
            del array
            assert memory.pool_bytes(gpu)[0] <= held - (3 << 30) + (64 << 20)

    def test_it_needs_neither_cupy_nor_torch(self):
        script = """
            import sys
            sys.modules.update(torch=None, cupy=None)
            import numpy as np, cutlass_ops as co
            x = co.to_device(np.ones((8, 8), "f2"))
            print(np.asarray((x @ x.T)[0, :2]))
        """
        assert run_script(script)[0] == "[8. 8.]\n"
