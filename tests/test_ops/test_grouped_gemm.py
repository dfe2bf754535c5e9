"""grouped_gemm against float64, in both forms, and what it refuses."""

import numpy as np
import pytest
from support.families import own_tile
from support.indexed_cases import Listed, Ragged, random_traits
from support.libraries import LIBRARIES
from support.oracle import BF16, C64, C128, E4M3, F16, F32, F64, I8, assert_exact, integers, product

import cutlass_ops as co

DTYPES = (F16, F16, F16, BF16, BF16, F32, F32, F64, C64, C128, E4M3, I8)
EPILOGUES = ((), (), ("bias", "relu"), ("c", "bias"), ("scale_a", "scale_b"))


@pytest.mark.parametrize("seed", range(50))
def test_random_offsets(strided_library, seed):
    traits, pick = random_traits(np.random.default_rng(seed), ("a", "b", "c", "out"))
    Ragged(
        tuple(pick(0, 0, 1, 5, 64, 131, 300) for _ in range(pick(1, 3, 9))),
        pick(1, 21, 64, 264),
        pick(0, 1, 37, 64, 200, 200),
        pick(*DTYPES),
        spare=pick(0, 0, 70),
        epilogue=pick(*EPILOGUES),
        keywords={"precision": pick("full", "full", "fma", "tf32"), "split_k": pick(None, 3)},
        **traits,
    ).run_and_check(strided_library)


@pytest.mark.parametrize("seed", range(50))
def test_random_lists(strided_library, seed):
    traits, pick = random_traits(np.random.default_rng(seed), ("a", "b", "c", "out"))
    sides = pick((8, 64, 136, 264), (2, 6, 64, 130), (0, 1, 21, 64, 131))
    Listed(
        tuple((pick(0, 1, 5, 64, 131, 300), pick(*sides), pick(*sides)) for _ in range(pick(1, 3, 12))),
        pick(*DTYPES),
        epilogue=pick(*EPILOGUES),
        keywords={"precision": pick("full", "full", "tf32")},
        **traits,
    ).run_and_check(strided_library)


@pytest.mark.parametrize("tile", ["64x8", "128x128_n2", "128x256_m2", "64x64_half", "192x96", "128x64_portable"])
def test_tiles_over_many_waves(strided_library, tile):
    rows, traits = (2500, 0, 0, 7, 4500, 131) * 2, {"epilogue": ("bias",), "keywords": {"tile": own_tile(tile)}}
    Ragged(rows, 520, 136, spare=300, **traits).run_and_check(strided_library)
    members = tuple((m, 520 - 40 * i, 72 + 32 * i) for i, m in enumerate(rows))
    Listed(members, **traits).run_and_check(strided_library)


def test_float32_planes_with_offsets(strided_library):
    Ragged((200, 0, 77), 72, 200, F32, spare=5, keywords={"tile": own_tile("128x64")}).run_and_check(strided_library)


def test_a_list_longer_than_a_table(strided_library):
    Listed(tuple((i % 19, 8 + i % 3 * 8, 16) for i in range(250))).run_and_check(strided_library)


def test_a_group_without_k_gives_zeros_or_c(library):
    a, b, c = ([library.put(np.ones(shape, F16)) for shape in shapes] for shapes in (
        [(2, 0), (0, 4), (2, 4)], [(0, 3), (4, 3), (4, 3)], [(2, 3), (0, 3), (2, 3)]
    ))  # fmt: skip
    assert [library.get(x).tolist() for x in co.grouped_gemm(a, b)] == [[[0] * 3] * 2, [], [[4] * 3] * 2]
    assert library.get(co.grouped_gemm(a, b, c=c, beta=3)[0]).tolist() == [[3] * 3] * 2
    assert co.grouped_gemm([], []) == []


def test_members_of_different_dtypes_with_one_bias(library):
    random = np.random.default_rng(0)
    a, bias = [integers(random, (9, 16), dtype) for dtype in (F16, F64, BF16, F16)], integers(random, 9, F32)
    results = co.grouped_gemm([*map(library.put, a)], [library.put(x).T for x in a], bias=library.put(bias), scale_a=2)
    for x, result in zip(a, map(library.get, results), strict=True):
        assert result.dtype == x.dtype
        assert_exact(result, product(x, x.T, bias=bias, alpha=2))


def test_an_output_may_be_another_groups_input_or_its_own_c(library):
    values = [integers(np.random.default_rng(seed), (200, 200), F32) for seed in range(3)]
    for apart in (True, False, False, True):
        x, outs = [*map(library.put, values)], [*map(library.put, values[::-1])]
        outs = outs if apart else x[::-1]
        co.grouped_gemm(x, x, c=outs, out=outs)
        for own, before, out in zip(values, values[::-1], outs, strict=True):
            assert_exact(library.get(out), product(own, own, c=before))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_64_ragged_groups_take_one_launch_and_offsets_a_second_that_checks_them(arch):
    rows = np.random.default_rng(0).integers(0, 400, 64)
    a, b = np.ones((rows.sum(), 256), F16), np.ones((64, 256, 512), F16)
    plans = (
        co.explain(co.grouped_gemm, a, b, offsets=rows.cumsum(), bias=b[:, 0], arch=arch),
        co.explain(co.grouped_gemm, np.split(a, rows.cumsum()[:-1]), list(b), bias=list(b[:, 0]), arch=arch),
    )
    assert [(len(plan.launches), plan.copies, plan.scratch_bytes) for plan in plans] == [(2, (), 0), (1, (), 0)]


A, B = np.ones((6, 4), F16), np.ones((2, 4, 3), F16)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"offsets": None}, TypeError, "a is of type ndarray; pass lists of matrices, or offsets"),
        ({"offsets": [0, 2, 6]}, ValueError, "offsets has 3 numbers and b has 2 groups.*no leading 0"),
        ({"offsets": [4, 3]}, IndexError, r"offsets\[1\] is 3, and must lie between 4"),
        ({"offsets": [4, 7]}, IndexError, r"offsets\[1\] is 7.*the 6 rows of a"),
        ({"b": B[0]}, ValueError, "must have three axes"),
        ({"b": B[:, :3]}, ValueError, "inner sizes must be equal"),
        ({"bias": A[:, :3]}, ValueError, r"bias has shape \(6, 3\), and must have shape \(3,\) or \(2, 3\)"),
        ({"a": [A], "b": list(B), "offsets": None}, ValueError, "a has 1 groups but b has 2"),
        ({"a": [A, A.T], "b": list(B), "offsets": None}, ValueError, "group 1: a has shape .4, 6. and b"),
        ({"a": [A, B], "b": list(B), "offsets": None}, ValueError, "group 1: a has shape .* must be a matrix"),
        ({"a": [A, 3], "b": list(B), "offsets": None}, TypeError, r"a\[1\] is of type int"),
        ({"a": [A, A], "b": list(B), "offsets": None, "out": [A[:, :3]] * 2}, ValueError, "share memory"),
    ],
)
def test_refusals(keywords, error, message):
    with pytest.raises(error, match=message):
        co.grouped_gemm(**{"a": A, "b": B, "offsets": [2, 6], **keywords})


def test_a_bad_group_leaves_every_output_unwritten(library):
    a, b, outs = library.put(A), library.put(B[0]), [library.put(np.zeros((6, n), F16)) for n in (3, 4)]
    with pytest.raises(ValueError, match="group 1: out has shape"):
        co.grouped_gemm([a, a], [b, b], out=outs)
    assert not library.get(outs[0]).any()


@pytest.mark.parametrize("seed", range(24))
def test_members_with_single_rows_and_repeated_elements(strided_library, seed):
    random, library = np.random.default_rng(seed), strided_library
    values = integers(random, 4096)
    flat, factors, expected = library.put(values), ([], []), []
    for m, n, k in random.choice([1, 1, 3, 16], (3, 3)):
        layouts = [
            (int(random.integers(2)), shape, random.choice([0, 0, 1, 1, 16, 17], 2).tolist())
            for shape in ((m, k), (k, n))
        ]
        for column, layout in zip(factors, layouts, strict=True):
            column.append(library.view(flat, *layout))
        expected.append(product(*(LIBRARIES["numpy"].view(values, *layout) for layout in layouts)))
    for _ in ("cold", "warm"):
        for result, own in zip(co.grouped_gemm(*factors), expected, strict=True):
            assert_exact(library.get(result), own)
