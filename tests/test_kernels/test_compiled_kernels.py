"""Real kernels, compiled without a GPU."""

import ctypes
import functools
from dataclasses import replace

import numpy as np
import pytest
from support import ptx_mode, tile_cases, typed_cases
from support.kernel_sample import complaints_in
from support.libraries import LIBRARIES

import cutlass_ops as co
from cutlass_ops import CudaError
from cutlass_ops.benchmarks.layer import Layer
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.diagnostics.explanation import intercept
from cutlass_ops.diagnostics.general_kernels import map_and_table_programs
from cutlass_ops.dispatch.op import IndexCheck
from cutlass_ops.kernels.architectures import typical_gpu
from cutlass_ops.kernels.program import INCLUDE_FOLDER, kernel_source
from cutlass_ops.kernels.sm90.catalogue import catalogue
from cutlass_ops.kernels.standalone import delay
from cutlass_ops.kernels.standalone.index_check import index_check_program
from cutlass_ops.ops import gemm
from cutlass_ops.ops.epilogues.activations import ACTIVATIONS
from cutlass_ops.planning.plan import make_plan
from cutlass_ops.problems.arrays import ArraySpec
from cutlass_ops.problems.gpu import H100
from cutlass_ops.runtime.arguments import Struct
from cutlass_ops.runtime.jit.compiler import compile_source
from cutlass_ops.sparse.segment_building import samples_of


@functools.cache
def complaints(source):
    return complaints_in(compile_source(source).log)


def assert_clean(plan):
    assert plan.launches
    for launch in plan.launches:
        assert complaints(launch.kernel.source) == [], launch.kernel.name


def pytest_generate_tests(metafunc):
    if "tile" in metafunc.fixturenames:
        largest = [tile for tile in catalogue() if tile.m * tile.n >= 128 * 256 and tile.cluster_m == 2]
        some = dict.fromkeys([*catalogue()[::11], *largest])
        tiles = catalogue() if metafunc.config.getoption("--every-kernel") else list(some)
        metafunc.parametrize("tile", tiles, ids=lambda tile: tile.name)
    if "pair" in metafunc.fixturenames:
        pairs = typed_cases.hopper_pairs(1 if metafunc.config.getoption("--every-kernel") else 77)
        metafunc.parametrize("pair", pairs, ids=lambda pair: f"{pair[0]}-{pair[1].name}")


def test_tile_compiles_cleanly(tile):
    assert_clean(tile_cases.plan_of(tile_cases.case_for(tile, LIBRARIES["numpy"], tile_cases.small_sizes(tile))))


@pytest.mark.parametrize(
    "sizes", [(4096, 4096, 4096), (4095, 4095, 4095), (128, 128, 65536), (16, 4096, 4096), (1, 4095, 4095)]
)
def test_what_the_model_picks_compiles_cleanly(sizes):
    lowered = Shape(*sizes).lowered("bfloat16")
    assert_clean(make_plan(lowered.problem, H100, lowered.request))


def test_hopper_tile_compiles_cleanly_in_another_arithmetic(pair):
    kind, tile = pair
    case = typed_cases.case_for(kind, tile.name, tile.cluster_k, LIBRARIES["numpy"], (21, 21, 2053))
    assert case or tile.half or tile.m * tile.n > 64 * 64
    if case:
        assert_clean(tile_cases.plan_of(case))


# The most that a block may ask for, from CUDA's table of compute capabilities.
SHARED_KILOBYTES = {(8, 0): 163, (8, 9): 99, (9, 0): 227, (10, 0): 227, (12, 0): 99}


@pytest.mark.parametrize("kind", typed_cases.KINDS)
@pytest.mark.parametrize("capability", SHARED_KILOBYTES, ids=lambda pair: f"sm_{pair[0]}{pair[1]}")
def test_the_portable_family_compiles_and_fits(request, capability, kind):
    gpu, plans = typical_gpu(capability), []
    for tile in typed_cases.portable_tiles(kind):
        if case := typed_cases.case_for(kind, tile, 1, LIBRARIES["numpy"], (21, 21, 2053), gpu):
            plans.append(tile_cases.plan_of(case, gpu))
    assert len(plans) >= 8
    assert max(launch.kernel.shared_bytes for p in plans for launch in p.launches) <= SHARED_KILOBYTES[capability] << 10
    for plan in plans if request.config.getoption("--every-kernel") else plans[-1:]:
        assert_clean(plan)


LAYERS = {
    "im2col": Layer.square(64, 28, 128, 128, 3, stride=2),
    "gathered": Layer.square(64, 224, 3, 64, 7, stride=2),
    "depthwise": Layer.square(64, 28, 192, 192, 7, groups=192),
    "thin groups": Layer.square(32, 56, 128, 128, 3, groups=32),
}


@pytest.mark.parametrize("which_pass", ["fused", "grad_input", "grad_weight"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), "bfloat16"), ((9, 0), "float32"), ((8, 0), "float16")])
def test_convolutions_compile_cleanly(capability, dtype, name, which_pass):
    lowered = replace(LAYERS[name], which_pass=which_pass).lowered(dtype)
    assert_clean(make_plan(lowered.problem, typical_gpu(capability), lowered.request))


def indexed_calls(dtype):
    """Their arrays are never touched, so they take no memory."""
    a, out, b, rows = *np.empty((2, 100_000, 128), dtype), np.empty((64, 128, 128), dtype), np.empty(50_000, np.int64)
    return {
        "scatter-add": (co.gather_gemm, (a, b[0]), {"a_rows": rows, "out_rows": rows, "out": out, "accumulate": True}),
        "weight gradient": (co.gather_gemm, (a, out), {"a_rows": rows, "b_rows": rows, "trans_a": True}),
        "offsets": (co.grouped_gemm, (a, b), {"offsets": rows[:64]}),
        "lists": (co.grouped_gemm, ([a[: 99 * m] for m in range(64)], list(b)), {}),
        "blocks": (co.block_update, ([a, out], b, *[rows[:64]] * 3), {}),
        "blocks, many weights": (co.block_update, (np.split(a, 400), b, *[rows[:64]] * 3), {}),
    }


@pytest.mark.parametrize("name", indexed_calls("float16"))
@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), "float16"), ((9, 0), "float32"), ((8, 0), "float16")])
def test_indexed_ops_compile_cleanly(capability, dtype, name):
    (op, arrays, keywords), gpu = indexed_calls(dtype)[name], typical_gpu(capability)
    lowered = intercept(op, *arrays, **keywords).lower()
    assert_clean(make_plan(lowered.problem, gpu, lowered.request))
    if lowered.index_check is IndexCheck.ALWAYS:
        assert_clean(index_check_program(lowered.problem, gpu))


@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), "float16"), ((9, 0), "float32"), ((8, 0), "float16")])
def test_sparse_convolutions_compile_cleanly(capability, dtype):
    kmap = co.sparse.build_map(np.argwhere(np.ones((1, 200, 200))), (200, 200), 3)
    x, w = np.empty((40_000, 128), dtype), np.empty((128, 3, 3, 128), dtype)
    for op, *operands in (
        (co.sparse.conv, x, w),
        (co.sparse.conv_grad_input, w, x),
        (co.sparse.conv_grad_weight, x, x),
    ):
        lowered = intercept(op, *operands, kmap).lower()
        assert_clean(make_plan(lowered.problem, typical_gpu(capability), lowered.request))


@pytest.mark.parametrize(("dtype", "channels"), [("float16", 64), ("float32", 5), ("float64", 2)])
def test_pooling_compiles_cleanly(dtype, channels):
    coords, x = np.argwhere(np.ones((1, 99))), np.empty((99, channels), dtype)
    for kmap in (co.sparse.build_map(coords, [99], 3), samples_of(coords[:, 1], 99)):
        lowered = intercept(co.sparse.pool_grad, x, kmap, features=x).lower()
        assert_clean(make_plan(lowered.problem, H100, lowered.request))


def test_maps_and_hash_tables_compile_cleanly():
    for program in map_and_table_programs(H100):
        assert_clean(program)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_compiles_cleanly_in_the_largest_tile(activation):
    square, wide = (
        ArraySpec((512, 512), (512 * size, size), name, size) for name, size in (("float16", 2), ("float32", 4))
    )
    lowered = gemm.lower(
        (square, square, wide, wide, None, None, None), activation=activation, tile="128x256_m2", split_k=1
    )
    assert_clean(make_plan(lowered.problem, H100, lowered.request))


FUNCTIONS = {
    "distance": lambda acc, row, column, matrix: column - 2 * acc,
    "Gaussian": lambda acc, row, column, matrix: np.exp(-np.sqrt(row + column - 2 * acc) / 3),
    "masked": lambda acc, row, column, matrix: np.where(matrix, np.log1p(acc) ** 1.5, row),
}


@pytest.mark.parametrize(
    ("name", "reduce", "dtype", "capability"),
    [
        ("distance", "argmin", "f2", (9, 0)),
        ("distance", co.TopK(64), "f4", (9, 0)),
        ("Gaussian", "logsumexp", "f2", (9, 0)),
        ("Gaussian", None, "f2", (9, 0)),
        ("masked", "sum", "f2", (9, 0)),
        ("masked", None, "f2", (9, 0)),
        ("Gaussian", "max", "f2", (8, 0)),
        ("distance", co.TopK(10), "f8", (8, 9)),
    ],
    ids=str,
)
def test_functions_and_reductions_compile_cleanly(name, reduce, dtype, capability):
    a, b = np.empty((2, 8192, 2048), dtype)
    arguments = np.empty((8192, 1), "f4"), np.empty(8192, "f4"), np.empty((8192, 8192), bool)
    lowered = intercept(co.gemm, a, b.T, epilogue=FUNCTIONS[name], epilogue_args=arguments, reduce=reduce).lower()
    assert_clean(make_plan(lowered.problem, typical_gpu(capability), lowered.request))


def test_the_delay_kernel_compiles_cleanly():
    assert complaints(delay.delay(1e-6, H100).kernel.source) == []


def edited_kernel(old, new, activation=None):
    square = ArraySpec((512, 512), (1024, 2), "float16", 2)
    lowered = gemm.lower((square, square, *[None] * 5), activation=activation, tile="128x256", split_k=1)
    source = make_plan(lowered.problem, H100, lowered.request).launches[0].kernel.source
    assert old in source.text
    return replace(source, text=source.text.replace(old, new))


def test_a_planted_spill_is_noticed():
    assert any("spill" in line for line in complaints(edited_kernel("Registers<40, 232>", "Registers<40, 184>")))


def test_planted_serialised_wgmma_is_noticed():
    source = edited_kernel("ufunc::expit(", 'printf("%f", ', activation="silu")
    assert any("C7510" in line for line in complaints(source))


def layout_check(structs):
    headers = sorted(INCLUDE_FOLDER.rglob("*.cuh"))
    lines = ['#include "sm90/kernel.cuh"', *(f'#include "{path.relative_to(INCLUDE_FOLDER)}"' for path in headers)]
    for struct in structs:
        name = struct.cpp_name
        lines.append(f'static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "size of {name}");')
        for field, kind in struct._fields_:
            if not field.startswith("_"):
                member, place = f"decltype({name}::{field})", getattr(struct, field)
                facts = (
                    f"__INTADDR__(&static_cast<{name}*>(nullptr)->{field}) == {place.offset}",
                    f"sizeof({member}) == {place.size}",
                    f"cute::is_same_v<{member}, float> == {int(kind is ctypes.c_float)}",
                )
                lines.append(f'static_assert({" && ".join(facts)}, "{name}::{field}");')
    return kernel_source("layouts", "\n".join([*lines, 'extern "C" __global__ void layouts() {}']), H100)


def test_python_and_cpp_lay_out_every_parameter_struct_alike():
    structs = [struct for struct in Struct.__subclasses__() if struct.__module__.startswith("cutlass_ops.")]
    assert len(structs) >= 10
    assert compile_source(layout_check(structs)).cubin


def test_planted_layout_mismatch_is_noticed():
    class Exchanged(Struct):
        cpp_name = "cutlass_ops::Divisor"
        _fields_ = (("multiplier", ctypes.c_uint32), ("value", ctypes.c_uint32), ("shift", ctypes.c_uint32))

    with pytest.raises(CudaError, match="Divisor::multiplier"):
        compile_source(layout_check([Exchanged]))


@pytest.mark.parametrize(
    ("arch", "dtype", "instruction"),
    [
        ("sm_80", "float64", "m8n8k4"),
        ("sm_80", "float8_e4m3fn", "f32.f16.f16"),
        ("sm_89", "float8_e4m3fn", "f32.e4m3.e4m3"),
    ],
)
def test_the_ptx_mode_gets_the_older_architectures_own_instructions(arch, dtype, instruction):
    lowered = Shape(256, 256, 256).lowered(dtype)
    plan = make_plan(lowered.problem, typical_gpu(ptx_mode.ARCHITECTURES[arch]), lowered.request)
    ptx = compile_source(ptx_mode.as_ptx(max(plan.launches, key=lambda own: own.flops).kernel.source)).cubin.decode()
    assert f".target {arch}" in ptx
    assert instruction in ptx
    assert "griddepcontrol" not in ptx
