"""Bad input gets an error that names the cause, and nothing is written."""

import numpy as np
import pytest
from support.guarded import poisoned
from support.libraries import LIBRARIES
from support.oracle import F16, F32, assert_exact

import cutlass_ops as co


def ones(*shape, dtype=F16):
    return np.ones(shape, dtype)


CASES = {
    "inner sizes": ({"b": ones(7, 6)}, ValueError, r"a has shape \(4, 8\) and b has shape \(7, 6\).*8 is not 7"),
    "k never broadcasts": ({"b": ones(1, 6)}, ValueError, "8 is not 1"),
    "batches": ({"a": ones(2, 4, 8), "b": ones(3, 8, 6)}, ValueError, "batch axes do not broadcast"),
    "no axes": ({"a": ones()}, ValueError, "a has no axes"),
    "out shape": ({"b": ones(8, 5)}, ValueError, r"out has shape \(4, 6\), but the result has shape \(4, 5\)"),
    "bias shape": ({"bias": ones(4)}, ValueError, r"bias has shape \(4,\), which does not broadcast"),
    "c shape": ({"c": ones(2, 4, 6)}, ValueError, "c has shape"),
    "unread c shape": ({"c": ones(5, 6), "beta": 0}, ValueError, "c has shape"),
    "complex factor": ({"b": ones(8, 6, dtype="c8")}, TypeError, "the product is complex but the result is float16"),
    "complex bias": ({"bias": ones(6, dtype="c8")}, TypeError, "bias is complex but the result is float16"),
    "scale along k": ({"scale_a": ones(1, 8)}, ValueError, r"scale_a has shape \(1, 8\).*each row of a: shape \(4,\)"),
    "scale as a matrix": ({"scale_b": ones(4, 6)}, ValueError, r"scale_b has shape \(4, 6\).*each column of b"),
    "tile of another precision": ({"tile": "64x64_fma"}, ValueError, "tile '64x64_fma' cannot compute.*such as"),
    "portable tile size": ({"tile": "48x48_portable"}, ValueError, "none of the portable sizes, 16x128"),
    "out_dtype": ({"out_dtype": "int8"}, TypeError, "out_dtype is int8"),
    "out_dtype nonsense": ({"out_dtype": "halfish"}, TypeError, "out_dtype is halfish"),
    "out_dtype against out": ({"out_dtype": F32}, TypeError, "out has dtype float16 but out_dtype is float32"),
    "list": ({"a": [[1.0] * 8] * 4}, TypeError, "a is of type list"),
    "none": ({"b": None}, TypeError, "b is None"),
    "number as bias": ({"bias": 1.0}, TypeError, "bias is of type float"),
    "activation": ({"activation": "swish"}, ValueError, "activation is 'swish', and must be 'relu'"),
    "unhashable activation": ({"activation": ["relu"]}, ValueError, "activation is"),
    "precision": ({"precision": "high"}, ValueError, "precision is 'high'"),
    "alpha": ({"alpha": "2"}, TypeError, "alpha is of type str"),
    "complex beta": ({"c": ones(6), "beta": 1j}, TypeError, "alpha, beta or a scale is complex"),
    "scale": ({"scale_a": [2]}, TypeError, "scale_a is of type list"),
    "hint": ({"hint": "forward"}, TypeError, "hint is 'forward'"),
    "tile name": ({"tile": "big"}, ValueError, "tile 'big' is not a tile name"),
    "tile type": ({"tile": (64, 64)}, TypeError, r"tile is \(64, 64\)"),
    "tile size": ({"tile": "256x256"}, ValueError, "tile '256x256' cannot.*registers"),
    "tile width": ({"tile": "64x60"}, ValueError, "multiple of 8 columns"),
    "split_k": ({"split_k": 0}, ValueError, "split_k is 0"),
    "split_k type": ({"split_k": 1.5}, TypeError, "split_k is 1.5"),
    "stream": ({"stream": "default"}, TypeError, "stream is 'default'"),
}


OF_HOPPER_TILES = ("tile name", "tile size", "tile width")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.hopper] * (name in OF_HOPPER_TILES))
        for name, case in CASES.items()
    ],
)
def test_bad_arguments(library, changes, error, message):
    def put(arguments):
        return {name: library.put(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}

    good, out = put({"a": ones(4, 8), "b": ones(8, 6)}), poisoned(library, (4, 6), F16)
    for _ in range(2):
        co.gemm(**good, out=poisoned(library, (4, 6), F16).array)
    with pytest.raises(error, match=message):
        co.gemm(**{**good, **put(changes)}, out=out.array)
    out.assert_unchanged()
    assert_exact(library.get(co.gemm(**good)), np.full((4, 6), 8))


def test_a_read_only_output():
    out = np.zeros((4, 6), F16)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        co.gemm(ones(4, 8), ones(8, 6), out=out)
    assert not out.any()


@pytest.mark.parametrize("strides", [(0, 1), (3, 1)])
def test_an_output_that_overlaps_itself(library, strides):
    flat = library.put(np.zeros(24, F16))
    with pytest.raises(ValueError, match="out has elements that share memory"):
        co.gemm(library.put(ones(4, 8)), library.put(ones(8, 6)), out=library.view(flat, 0, (4, 6), strides))
    assert not library.get(flat).any()


def test_a_masked_array():
    with pytest.raises(TypeError, match=r"a is a masked array.*a\.filled\(0\)"):
        co.gemm(np.ma.masked_equal(ones(4, 8), 0), ones(8, 6))


@pytest.mark.parametrize("dtype", [object, "U3", np.longdouble, "datetime64[s]", [("x", "f2")]], ids=str)
def test_numpy_dtypes_without_a_kernel(dtype):
    with pytest.raises(TypeError, match=r"a has dtype.*a\.astype"):
        co.gemm(np.zeros((4, 8), dtype), ones(8, 6))


def test_an_axis_too_long_for_the_kernels():
    long = np.broadcast_to(F16.type(1), (1, 2**31))
    with pytest.raises(ValueError, match=r"a has shape \(1, 2147483648\), and an axis may have at most"):
        co.gemm(long, long.T)


def test_operands_on_two_gpus(monkeypatch):
    from cutlass_ops.frontends import registry
    from cutlass_ops.frontends.base import DeviceBuffer, Frontend, spec_of

    class OnGpu(int):
        pass

    class OnGpuFrontend(Frontend):
        def describe(self, array, name, writable):
            return DeviceBuffer(256, spec_of(256, (4, 4), None, "float16", 2), int(array), 1, array)

    monkeypatch.setitem(registry.by_type, OnGpu, OnGpuFrontend())
    with pytest.raises(ValueError, match="a is on GPU 0 but b is on GPU 1"):
        co.gemm(OnGpu(0), OnGpu(1))


@pytest.mark.gpu
def test_running_out_of_memory_leaves_the_gpu_usable():
    torch = LIBRARIES["torch"].loaded()
    column = torch.put(ones(1, 1)).expand(2**20, 1)
    wrapped = type("Foreign", (), {"__cuda_array_interface__": column.__cuda_array_interface__})()
    with pytest.raises(co.OutOfMemoryError, match="MiB are needed"):
        co.gemm(wrapped, column.T)
    assert_exact(co.gemm(ones(4, 8), ones(8, 6)), np.full((4, 6), 8))
