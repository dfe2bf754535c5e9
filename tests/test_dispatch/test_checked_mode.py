"""MemoryMap, and the faults that the checked mode catches."""

from dataclasses import replace

import numpy as np
import pytest
from support.conv_cases import ROLES, random_case
from support.indexed_cases import Blocks, Gather, Listed, Ragged
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, F16, F32, assert_exact, integers, product
from support.processes import run_script

import cutlass_ops as co
from cutlass_ops import settings
from cutlass_ops.kernels.common import primitives
from cutlass_ops.kernels.sm80 import loader
from cutlass_ops.problems import batching

VALUES = integers(np.random.default_rng(0), (40, 64), F32)


class TestMemoryMap:
    @pytest.mark.parametrize("dtype", [F32, BF16, C64], ids=str)
    def test_load_and_store(self, library, dtype):
        memory, values = co.debug.MemoryMap(), VALUES.astype(dtype)
        array, places = library.put(values), np.array([[5, 2559], [0, 64]])
        memory.add(library.put(values))
        pointers, mask = memory.add(array) + places * dtype.itemsize, np.array([[True, True], [False, True]])
        loaded = memory.load(library.put(pointers * mask), library.put(mask), other=9)
        assert library.owns(loaded)
        assert library.get(loaded).dtype == dtype
        assert_exact(library.get(loaded), np.where(mask, values.flat[places], 9))
        memory.store(pointers, [7, 8], mask)
        values.flat[[5, 2559, 64]] = 7, 8, 8
        assert_exact(library.get(array), values)

    def test_a_view_brings_its_whole_storage(self, library):
        memory, flat = co.debug.MemoryMap(), library.put(VALUES.ravel())
        address = memory.add(library.view(flat, 70, (2, 2), (64, 1)))
        assert memory.load([address - 4 * 70, address + 4]).tolist() == [VALUES[0, 0], VALUES[1, 7]]

    def test_bad_pointers_say_what_is_wrong(self, library):
        memory, arrays = co.debug.MemoryMap(), [library.put(VALUES), library.put(VALUES)]
        first, second = map(memory.add, arrays)
        faults = {"unknown": [first, 8], "misaligned": [first, first + 6], "span two storages": [first, second]}
        for message, pointers in faults.items():
            with pytest.raises(ValueError, match=message):
                memory.load(pointers)
            with pytest.raises(ValueError, match=message):
                memory.store(pointers, 99)
        assert_exact(library.get(arrays[0]), VALUES)
        with pytest.raises(TypeError, match="must be int64 or uint64"):
            memory.load(np.array([first], F32))

    @pytest.mark.parametrize("name", ["torch-cpu", pytest.param("torch", marks=pytest.mark.gpu)])
    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda x: x.resize_(99, 99), "resized to 39204 bytes"),
            (lambda x: x.untyped_storage().resize_(0), "resized to 0 bytes"),
            (lambda x: x.set_(x.clone()), "moved"),
        ],
    )
    def test_a_storage_that_changed(self, name, change, message):
        memory, tensor = co.debug.MemoryMap(), LIBRARIES[name].loaded().put(VALUES).clone()
        address = memory.add(tensor)
        change(tensor)
        with pytest.raises(ValueError, match=f"{message}.* since it was added"):
            memory.load(address)

    def test_numpy_arrays_that_are_resized_read_only_or_big_endian(self):
        memory, grown, frozen = co.debug.MemoryMap(), np.zeros(4), np.arange(4, dtype=">i4")
        frozen.flags.writeable = False
        first, second = memory.add(grown), memory.add(frozen)
        grown.resize(4000, refcheck=False)
        with pytest.raises(ValueError, match="resized"):
            memory.load(first)
        with pytest.raises(ValueError, match="read-only"):
            memory.store(second, 1)
        assert memory.load([second + 8]).tolist() == [2]


@pytest.mark.parametrize(
    "case",
    [
        Gather((67, 45, 131), "abo", F32, accumulate=True, epilogue=("c",), keywords={"split_k": 2}),
        Ragged((70, 0, 131), 72, 136, column_major=("a", "out"), epilogue=("bias",)),
        Listed(((70, 45, 37), (0, 8, 8), (9, 9, 0)), epilogue=("scale_a",)),
        Blocks(((5, 7), (9, 9))),
    ],
)
def test_sound_calls_pass(library, case):
    with co.checked():
        case.run_and_check(library)


@pytest.mark.parametrize("seed", range(12))
def test_sound_convolutions_pass(strided_library, seed):
    with co.checked():
        random_case(seed).run_and_check(ROLES[seed % 3], strided_library)


@pytest.mark.parametrize("name", ["b", "out"])
def test_a_planted_bad_stride_is_caught(name, strided_library):
    library = strided_library
    flat = library.put(np.zeros(64 * 64, F32))
    arrays = {key: library.put(np.ones((64, 64), F32)) for key in ("a", "b", "out")}
    co.gemm(**arrays)
    if library.on_device:
        bad = library.module.lib.stride_tricks.as_strided(flat, (64, 64), (4 * 99, 4))
    else:
        bad = library.view(flat, 0, (64, 64), (99, 1))
    with co.checked(), pytest.raises(ValueError, match=f"gemm: {name} has a storage of 16384 bytes.*0 to 25204"):
        co.gemm(**{**arrays, name: bad})
    assert not library.get(flat).any()


def test_a_bad_stride_planted_in_the_lowering_is_caught(library, monkeypatch):
    def doubled(problem):
        return replace(problem, a=replace(problem.a, strides=(2 * problem.a.strides[0], problem.a.strides[1])))

    a = library.put(VALUES)
    monkeypatch.setattr(batching, "simplify", doubled)
    monkeypatch.setenv(settings.CHECK, "1")
    with pytest.raises(ValueError, match=r"gemm: a has a storage of 10240 bytes, but the lowered strides \(512, 4\)"):
        co.gemm(a, a.T)


def test_indices_are_checked_though_the_call_does_not_ask(library):
    a, b = library.put(VALUES), library.put(np.stack([VALUES.T] * 2))
    with co.checked():
        with pytest.raises(IndexError, match=r"a_rows\[1\] is 40"):
            co.gather_gemm(a, b[0], a_rows=library.put(np.array([0, 40])), check_indices=False)
        with pytest.raises(IndexError, match=r"offsets\[1\] is 41"):
            co.grouped_gemm(a, b, offsets=library.put(np.array([0, 41])))


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.fixture
    def a(self):
        return LIBRARIES["torch"].loaded().put(np.tile(VALUES, 8).astype(F16))

    def test_a_bad_stride_planted_in_a_launch_is_caught(self, a, monkeypatch):
        strided = loader.strided
        monkeypatch.setattr(loader, "strided", lambda x: strided(replace(x, strides=(0, 0, 2048, 2))))
        with co.checked(), pytest.raises(ValueError, match=r"gemm: a has .* the kernel sm80_gemm\w+ would reach"):
            co.gemm(a, a.T, tile="64x64_portable")

    def test_a_planted_overrun_of_scratch_memory_is_caught(self, a, monkeypatch):
        def shifted(address):
            return replace(address, offset=address.offset + 1024, reach=(0, 0)) if address.slot < 0 else address

        address_of = primitives.address_of
        monkeypatch.setattr(primitives, "address_of", lambda *given: shifted(address_of(*given)))
        with co.checked(), pytest.raises(co.CudaError, match=r"gemm: the kernel \w+ wrote after its scratch memory"):
            co.gemm(a, a.T, tile="64x64_portable", split_k=2)

    def test_a_fault_names_its_call(self):
        script = """
            import torch, cutlass_ops as co
            from cutlass_ops.kernels.common import primitives
            from cutlass_ops.runtime.arguments import Address
            primitives.address_of = lambda operand, *_: Address(operand.slot, 1 << 50)
            a = torch.ones(64, 64, dtype=torch.float16, device="cuda")
            try:
                with co.checked():
                    co.gemm(a, a, tile="64x64_portable")
            except co.CudaError as error:
                print(error)
        """
        assert run_script(script)[0].startswith("gemm: the kernel sm80_gemm_float16")

    def test_it_cannot_be_captured_and_ends_with_its_block(self, a):
        torch = LIBRARIES["torch"].loaded()
        with torch.capture() as replay:
            with co.checked(), pytest.raises(ValueError, match=r"checked mode .* cannot be captured"):
                co.gemm(a, a.T)
            result = co.gemm(a, a.T)
        replay()
        assert_exact(torch.get(result), product(torch.get(a), torch.get(a).T))
