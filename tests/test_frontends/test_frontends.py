"""What is particular to each array library."""

import gc
import weakref

import numpy as np
import pytest
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, C128, E4M3, E5M2, F16, F32, I8, I32, assert_exact, integers, product
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops.dispatch import dispatcher
from cutlass_ops.frontends import capsule, registry
from cutlass_ops.frontends.base import Frontend
from cutlass_ops.problems import dtypes

A, B = integers(np.random.default_rng(0), (20, 24)), integers(np.random.default_rng(1), (24, 16))


def unaligned(values):
    array = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    assert not array.flags.aligned
    return array


def record_field(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def frozen(values):
    array = values.copy()
    array.flags.writeable = False
    return array


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("odd", [big_endian, frozen, unaligned, record_field, np.asfortranarray, np.matrix])
def test_odd_numpy_inputs_act_as_clean_ones(odd):
    result = co.gemm(odd(A), odd(B), c=odd(A[:, :16]))
    assert type(result) is np.ndarray
    assert result.dtype == F16
    assert_exact(result, product(A, B, c=A[:, :16]))


@pytest.mark.parametrize("odd", [big_endian, unaligned, record_field, np.asfortranarray])
def test_odd_numpy_outputs(odd):
    out = odd(np.zeros((20, 16), F32))
    assert co.gemm(A, B, out=out) is out
    assert np.array_equal(out, product(A, B))


def test_two_vectors_give_a_numpy_scalar():
    assert type(co.gemm(A[0], A[1])) is np.float16


def test_the_first_host_operand_owns_the_result():
    torch = LIBRARIES["torch-cpu"].loaded()
    assert torch.owns(co.gemm(torch.put(A), B))
    assert type(co.gemm(A, torch.put(B))) is np.ndarray


def test_the_first_device_operand_owns_the_result(device_library):
    result = co.gemm(A, device_library.put(B), bias=B[0])
    assert device_library.owns(result)
    assert_exact(device_library.get(result), product(A, B, bias=B[0]))


def test_device_inputs_with_a_host_output(device_library):
    out = np.zeros((20, 32), F16)
    co.gemm(device_library.put(A), device_library.put(B), out=out[:, ::2])
    assert_exact(out[:, ::2], product(A, B))
    assert not out[:, 1::2].any()


def test_the_reference_can_be_forced_on_device_arrays(device_library, monkeypatch):
    monkeypatch.setenv("CUTLASS_OPS_BACKEND", "reference")
    with co.profile() as report:
        result = co.gemm(device_library.put(A), device_library.put(B.T).T)
    assert report.rows == []
    assert_exact(device_library.get(result), product(A, B))


@pytest.mark.gpu
def test_cupy_elements_at_odd_addresses():
    cupy = LIBRARIES["cupy"].loaded()

    def odd(values):
        raw = cupy.module.asarray(np.frombuffer(b"\0" + values.tobytes(), np.uint8))
        return cupy.module.ndarray(values.shape, values.dtype, raw.data + 1)

    assert_exact(cupy.get(co.gemm(odd(A), odd(B), bias=odd(B[0].astype(F32)))), product(A, B, bias=B[0]))
    with pytest.raises(ValueError, match="out has elements that are not aligned"):
        co.gemm(A, B, out=odd(np.zeros((20, 16), F16)))


@pytest.mark.gpu
def test_cupy_managed_memory():
    cupy = LIBRARIES["cupy"].loaded()
    a = cupy.module.ndarray(A.shape, F16, cupy.module.cuda.malloc_managed(A.nbytes))
    a.set(A)
    assert_exact(cupy.get(co.gemm(a, cupy.put(B))), product(A, B))


class TestTorch:
    @pytest.fixture(params=["torch-cpu", pytest.param("torch", marks=pytest.mark.gpu)])
    def library(self, request):
        return LIBRARIES[request.param].loaded()

    def test_a_negated_view_keeps_its_sign(self, library):
        a, b = library.put(A), library.put(B)
        for _ in range(3):
            assert_exact(library.get(co.gemm(a, b)), product(A, B))
            assert_exact(library.get(co.gemm(a._neg_view(), b)), product(-A, B))
        with pytest.raises(ValueError, match="negated"):
            co.gemm(a, b, out=co.gemm(a, b)._neg_view())

    def test_a_conjugated_view_keeps_its_sign(self, library):
        values = integers(np.random.default_rng(0), (12, 12), C64)
        z = library.put(values)
        for alpha in (1j, 2j, 3j):
            assert_exact(library.get(co.gemm(z.T, z, alpha=alpha)), product(values.T, values, alpha=alpha))
            assert_exact(library.get(co.gemm(z.mH, z)), product(values.conj().T, values))

    def test_gradients_are_never_dropped_in_silence(self, library):
        torch, b = library.module, library.put(B)
        weight = torch.nn.Parameter(library.put(A))
        with torch.no_grad():
            for _ in range(3):
                assert_exact(library.get(co.gemm(weight, b)), product(A, B))
        for _ in range(3):
            (gradient,) = torch.autograd.grad(co.gemm(weight, b).sum(), weight)
            assert_exact(library.get(gradient), product(np.ones((len(A), B.shape[1])), B.T))

    def test_autograd_notices_a_saved_tensor_being_overwritten(self, library):
        a, b, saved = library.put(A), library.put(B), library.put(np.ones((20, 16), F16))
        for _ in range(3):
            loss = (saved * library.module.ones_like(saved).requires_grad_()).sum()
            co.gemm(a, b, out=saved)
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()

    def test_inference_tensors_are_written_only_in_inference_mode(self, library):
        a, b = library.put(A), library.put(B)
        with library.module.inference_mode():
            out = library.put(np.zeros((20, 16), F16)).clone()
            for _ in range(3):
                co.gemm(a, b, out=out)
        with pytest.raises(ValueError, match="inference tensor"):
            co.gemm(a, b, alpha=2, out=out)
        assert_exact(library.get(out), product(A, B))

    def test_tensors_without_plain_memory_are_refused(self, library):
        a, b = library.put(A), library.put(B)
        with pytest.raises(ValueError, match="some tensors are on the device 'meta'"):
            co.gemm(a.to("meta"), b)
        with pytest.raises(TypeError, match="a is a sparse"):
            co.gemm(a.to_sparse(), b)

    def test_torch_dtypes_name_the_result(self, library):
        result = co.gemm(library.put(A), library.put(B), out_dtype=library.module.float32)
        assert result.dtype == library.module.float32


class TestJax:
    @pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
    def put(self, request):
        jax = pytest.importorskip("jax")
        if request.param == "gpu" and jax.default_backend() != "gpu":
            pytest.skip("this build of JAX has no CUDA")
        return lambda values: jax.device_put(values, jax.devices(request.param)[0])

    @pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
    def test_results_are_jax_arrays_on_the_same_device(self, put, dtype):
        a, b = put(A.astype(dtype)), put(B.astype(dtype))
        result = co.gemm(a * 2, b, bias=b[0])
        assert (type(result), result.dtype, result.devices()) == (type(a), dtype, a.devices())
        assert_exact(np.asarray(result + 0), product(A, B, bias=B[0], alpha=2))
        assert_exact(np.asarray(co.gemm(a[0], a[1])), product(A[0], A[1]))
        assert co.gemm(a[:0], b).shape == (0, 16)

    def test_results_are_never_reused(self, put):
        results = [co.gemm(put(A), put(B), alpha=i) for i in range(6)][::2]
        gc.collect()
        results.append(co.gemm(put(A), put(B), alpha=6))
        for i, result in enumerate(results):
            assert_exact(np.asarray(result), product(A, B, alpha=2 * i))

    def test_a_result_that_jax_would_narrow_is_refused(self, put):
        with pytest.raises(TypeError, match=r"the result is float64.*jax_enable_x64"):
            co.gemm(put(A), put(B), out_dtype="float64")
        table = co.sparse.HashTable("int32", "int64", device="cpu")
        with pytest.raises(TypeError, match=r"the result is int64.*jax_enable_x64"):
            table.query(put(np.int32([1])))

    def test_out_is_refused(self, put):
        with pytest.raises(ValueError, match="out is read-only: JAX arrays are immutable"):
            co.gemm(put(A), put(B), out=put(np.zeros((20, 16), F16)))


def test_a_jax_result_lies_on_its_operands_cpu_device():
    pytest.importorskip("jax")
    script = """
        import jax, numpy as np, cutlass_ops as co
        x = jax.device_put(np.ones((2, 2), "f4"), jax.devices()[1])
        print(co.gemm(x, x).device.id, co.sparse.build_map(x[:1].astype("i4"), [4], 3).order.device.id)
    """
    assert run_script(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2)[0] == "1 1\n"


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self._array = array

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, array, **changes):
        self._array, self.dtype = array, array.dtype
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class TestProtocols:
    @pytest.mark.parametrize("wrap", [OnlyDlpack, OldDlpack])
    def test_dlpack_inputs(self, library, wrap):
        result = co.gemm(wrap(library.put(A.T).T), wrap(library.put(B)[:, 3:]))
        assert type(result) is (co.DeviceArray if library.on_device else np.ndarray)
        assert_exact(np.asarray(result), product(A, B[:, 3:]))

    def test_a_dlpack_array_without_axes_counts_as_a_number(self, library):
        two = OnlyDlpack(library.put(np.array(2, F32)))
        assert_exact(np.asarray(co.gemm(A, B, bias=two, scale_a=two)), product(A, B, bias=2, alpha=2))

    def test_dlpack_output(self, library):
        out = library.put(np.zeros((20, 16), F16))
        co.gemm(library.put(A), library.put(B), out=OnlyDlpack(out))
        assert_exact(library.get(out), product(A, B))

    def test_an_output_not_known_to_be_writable_is_refused(self):
        for out in (OnlyDlpack(frozen(np.zeros((20, 16), F16))), OldDlpack(np.zeros((20, 16), F16))):
            with pytest.raises(ValueError, match="out is read-only"):
                co.gemm(A, B, out=out)

    def test_another_kind_of_gpu_is_refused(self):
        rocm = OnlyDlpack(A)
        rocm.__dlpack_device__ = lambda: (10, 0)
        with pytest.raises(ValueError, match="b is on a device of DLPack type 10"):
            co.gemm(B.T, rocm)

    def test_a_capsule_keeps_its_owner_alive_and_then_lets_it_go(self):
        owner = A.copy()
        alive = weakref.ref(owner)
        exported = capsule.export(
            owner, owner.ctypes.data, owner.shape, None, dtypes.bfloat16, (capsule.CUDA, 3), (1, 0)
        )
        del owner
        tensor, _ = capsule.open_capsule(exported)
        assert (tensor.dtype, tensor.device_type, tensor.device_id, tensor.extents[:2]) == ("bfloat16", 2, 3, [20, 24])
        assert alive() is not None
        del exported
        assert alive() is None

    @pytest.mark.gpu
    def test_the_array_interface_and_its_stream(self):
        cupy, torch = LIBRARIES["cupy"].loaded(), LIBRARIES["torch"].loaded()
        source, b = cupy.put(A), cupy.put(B.astype(BF16))
        for _ in range(2):
            a = cupy.put(np.zeros(A.shape, BF16))
            with cupy.new_stream():
                cupy.stall()
                a[...] = source.astype(BF16)
                result = co.gemm(OnlyInterface(a), OnlyInterface(b))
                assert_exact(np.asarray(result), product(A, B))
        assert_exact(torch.get(torch.module.from_dlpack(result)), product(A, B))
        again = co.gemm(result, OnlyInterface(b.T), out_dtype=F32)
        assert_exact(cupy.get(cupy.module.asarray(again)), product(np.asarray(result), B.T))

    @pytest.mark.gpu
    def test_array_interfaces_that_are_refused(self):
        cupy = LIBRARIES["cupy"].loaded()
        a, out = cupy.put(A), cupy.put(np.zeros((20, 16), F16))
        with pytest.raises(ValueError, match="out is read-only"):
            co.gemm(a, B, out=OnlyInterface(out, data=(out.data.ptr, True)))
        with pytest.raises(TypeError, match="a has a mask"):
            co.gemm(OnlyInterface(a, mask=a), B)
        with pytest.raises(ValueError, match="not GPU memory"):
            co.gemm(OnlyInterface(a, data=(A.ctypes.data, False)), B)


def test_an_integration_can_take_a_call_over_and_call_back(monkeypatch):
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

    class LazyFrontend(Frontend):
        integration = "lazy"

    def take_over(call):
        arrays = call.array_arguments()
        return Lazy(lambda: call.op.function(**{**arrays, "b": arrays["b"].compute()}, **call.keywords())), None

    monkeypatch.setitem(registry.by_type, Lazy, LazyFrontend())
    monkeypatch.setitem(dispatcher.hooks, "lazy", take_over)
    result = co.gemm(A, Lazy(lambda: B), bias=B[0], alpha=2, activation="relu")
    assert_exact(result.compute(), product(A, B, bias=B[0], alpha=2, activation="relu"))


@pytest.mark.gpu
class TestDevicePointer:
    def test_a_device_array_is_not_copied(self, device_library):
        from cuda.bindings import driver

        array = device_library.put(A)[2:]
        with co.frontends.device_pointer(array) as pointer:
            assert isinstance(pointer, driver.CUdeviceptr)
            assert int(pointer) == array.__cuda_array_interface__["data"][0]

    @pytest.mark.parametrize("writable", [False, True])
    def test_a_host_array_goes_up_in_c_order_and_comes_back_if_writable(self, writable):
        from cuda.bindings import driver

        values = np.arange(24, dtype=np.int32).reshape(4, 6)
        array, seen = np.asfortranarray(values), np.zeros_like(values)
        with co.frontends.device_pointer(array, writable=writable) as pointer:
            driver.cuMemcpyDtoH(seen.ctypes.data, pointer, seen.nbytes)
            driver.cuMemsetD32(pointer, 99, 6)
        assert np.array_equal(seen, values)
        assert np.array_equal(array, [[99] * 6, *values[1:]] if writable else values)

    def test_nothing_comes_back_after_an_error(self):
        from cuda.bindings import driver

        def fail(array):
            with co.frontends.device_pointer(array, writable=True) as pointer:
                driver.cuMemsetD32(pointer, 99, 6)
                raise KeyError

        array = np.zeros(6, np.int32)
        with pytest.raises(KeyError):
            fail(array)
        assert not array.any()


@pytest.mark.parametrize(
    ("dtype", "result_type"), [(F32, F32), (C64, C64), (C128, C128), (I8, I32), (E4M3, E5M2)], ids=str
)
def test_other_dtypes_come_back_through_dlpack(dtype, result_type):
    jax = pytest.importorskip("jax")
    values = integers(np.random.default_rng(0), (8, 8), dtype)
    with jax.enable_x64(True):
        result = co.gemm(jax.numpy.asarray(values), jax.numpy.asarray(values), out_dtype=result_type)
        assert isinstance(result, jax.Array)
        assert result.dtype == result_type
        assert_exact(np.asarray(result), product(values, values))
