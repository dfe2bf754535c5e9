"""einsum and its relatives, beside numpy's."""

import numpy as np
import opt_einsum
import pytest
from support.contraction_cases import INTEGERS, NUMPY_FLOATS, expected_of, random_einsum, shuffled, values
from support.guarded import poisoned
from support.oracle import BF16, C64, F16, F32, F64, assert_exact, integers, wide

import cutlass_ops as co

DTYPES = {
    "float32": [F32],
    "float16": [F16],
    "complex": [C64, F32],
    "integers": INTEGERS,
    "any": INTEGERS + NUMPY_FLOATS,
}


def assert_same(actual, expected, note=""):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), str(note), strict=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtypes", DTYPES)
def test_random_einsums_agree_with_numpy(dtypes, seed, strided_library):
    random = np.random.default_rng([seed, len(dtypes)])
    for turn in range(12):
        einsum = random_einsum(random, DTYPES[dtypes])
        expected, placed = expected_of(einsum), [shuffled(random, strided_library, own) for own in einsum.operands]
        arguments, optimize = (einsum.subscripts, *(own.array for own in placed)), (True, False, "optimal")[turn % 3]
        if turn % 4:
            assert_same(strided_library.get(co.einsum(*arguments, optimize=optimize)), expected, einsum)
        else:
            out = shuffled(random, strided_library, np.ones_like(expected))
            assert co.einsum(*arguments, optimize=optimize, out=out.array) is out.array
            assert_same(out.read(), expected, einsum)


def test_damaged_einsums_fail_where_numpy_s_do():
    random, failures = np.random.default_rng(0), 0
    for _ in range(400):
        subscripts, operands = random_einsum(random, [F64], sizes=(1, 2, 2, 3))
        at, new = random.integers(len(subscripts) + 1), random.choice([*"abz.,->1 ", "...", ""])
        subscripts = subscripts[:at] + new + subscripts[at + random.integers(2) :]
        try:
            expected = np.einsum(subscripts, *operands)
        except ValueError:
            failures += 1
            with pytest.raises(ValueError, match=r"subscript|operand"):
                co.einsum(subscripts, *operands)
        else:
            assert_same(co.einsum(subscripts, *operands), expected, subscripts)
    assert 100 < failures < 380


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk->ik", [(2, 3), (4, 5)], r"axes 'j' must be equally long: 3 is not 4"),
        ("ii", [(2, 3)], r"axes 'i' make a diagonal"),
        ("...i,...i", [(2, 3), (4, 3)], r"the axes that broadcast must be equally long: 2 is not 4"),
        ("ij,jk", [(2, 3)], r"for 2 operands, but 1 were passed"),
        ("ijk", [(2, 3)], r"operand 0 has 2 axes, but its subscripts 'ijk' name 3"),
        ("i1", [(2, 3)], r"hold '1'"),
        ("i\x1b", [(2, 3)], r"hold '\\x1b'"),
        ("ij->k", [(2, 3)], r"the subscript 'k', which no operand has"),
        ("ij->ii", [(2, 3)], r"the subscript 'i' more than once"),
        ("...j->j", [(2, 3)], r"the result needs '...' too"),
        ("," * 64, [()] * 65, r"65 operands, and the limit is 64"),
    ],
)
def test_a_bad_subscript_or_size_is_named(subscripts, shapes, message):
    with pytest.raises(ValueError, match=message):
        co.einsum(subscripts, *map(np.ones, shapes))


@pytest.mark.parametrize("optimize", ["quickest", 3, [(0, 3)], [(0, 1)], [(0, 0), (0, 1)]], ids=str)
def test_a_bad_path_is_named(optimize):
    with pytest.raises((TypeError, ValueError), match="optimize"):
        co.einsum("ij,jk,kl", *[np.ones((2, 2))] * 3, optimize=optimize)


@pytest.mark.parametrize("optimize", [True, False, "greedy", ["einsum_path", (1, 0)]], ids=str)
@pytest.mark.parametrize(("subscripts", "shapes"), [("ij,jk", [(2, 1), (3, 2)]), ("ab,cd->ca", [(2, 3), (4, 5)])])
def test_a_summed_axis_may_broadcast_or_belong_to_one_operand(subscripts, shapes, optimize):
    operands = [integers(np.random.default_rng(0), shape, F32) for shape in shapes]
    assert_same(co.einsum(subscripts, *operands, optimize=optimize), np.einsum(subscripts, *operands))


def test_an_axis_of_one_operand_is_summed_before_the_product():
    a, b = np.ones((3, 100_000), F32), np.ones((2, 100_000), F32)
    assert_same(co.einsum("ab,cd->ca", a, b), np.full((2, 3), 1e10, F32))


def test_a_sum_on_the_way_is_not_rounded_to_16_bits():
    a, b = np.full((2, 5000), 100, F16), np.full(2, 2.0**-10, F16)
    assert_same(co.einsum("ab,a->", a, b), np.asarray(1e6 / 1024, F16))


def test_narrow_operands_among_wide_ones_are_multiplied_wide():
    a, b, c = np.float32([[1, 2**-30]]), np.ones((2, 1), F32), np.ones((1, 1))
    assert co.einsum("ij,jk,kl", a, b, c, optimize=False) == 1 + 2**-30


def test_lists_of_numbers_may_follow_the_operands():
    a, b = (integers(np.random.default_rng(0), shape, F32) for shape in [(4, 2, 3), (3, 5)])
    for lists in ([[..., 30, 1], [1, 2]], [[0, 1, 2], (2, 3), [3, 0]]):
        arguments = a, lists[0], b, *lists[1:]
        assert_same(co.einsum(*arguments), np.einsum(*arguments))
    with pytest.raises(ValueError, match="a subscript is 52"):
        co.einsum(a, [0, 1, 52])


def test_a_gate_on_a_permuted_tensor_of_many_axes_is_one_launch():
    random, labels = np.random.default_rng(0), "abcdefghijklmnopqrstuvwxyz"
    for count in (26, 14):
        state = np.empty((2,) * count, F32).transpose(random.permutation(count))
        subscripts, gate = f"{labels[:count]},Af->{labels[:count].replace('f', 'A')}", np.float32([[1, 2], [3, -1]])
        for out in (None, np.empty(state.shape, F32)):
            assert len(co.explain(co.einsum, subscripts, state, gate, out=out).launches) <= (1 if out is None else 2)
    state[...] = integers(random, state.shape, F32)
    assert_same(co.einsum(subscripts, state, gate), np.einsum(subscripts, state, gate))
    assert_same(co.einsum(subscripts, state, gate, out=out), np.einsum(subscripts, state, gate))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,kj->ik", [(512, 256), (384, 256)]),
        ("ki,kj->ji", [(256, 512), (256, 384)]),
        ("bqhd,bkhd->bhqk", [(4, 512, 8, 64)] * 2),
        ("bhqk,bkhd->bqhd", [(4, 8, 512, 512), (4, 512, 8, 64)]),
        ("abcd,cdef->abef", [(32, 32, 16, 16), (16, 16, 32, 32)]),
    ],
)
def test_common_contractions_copy_nothing_and_give_c_order(subscripts, shapes):
    operands = [np.zeros(shape, F16) for shape in shapes]
    assert co.explain(co.einsum, subscripts, *operands).copies == ()
    assert co.einsum(subscripts, *operands).flags.c_contiguous


def test_explain_takes_one_step_only():
    with pytest.raises(TypeError, match="takes 2 steps"):
        co.explain(co.einsum, "ij,jk,kl", *[np.ones((2, 2))] * 3)


def test_out_may_be_an_operand(strided_library):
    a = integers(np.random.default_rng(0), (6, 6, 6), F32)
    placed = strided_library.put(a)
    co.einsum("ijk,kjl->lij", placed, placed, out=placed)
    assert_same(strided_library.get(placed), np.einsum("ijk,kjl->lij", a, a))


def test_opt_einsum_takes_this_library_as_its_back_end(library):
    random, subscripts = np.random.default_rng(0), "pi,qj,ijkl,rk,sl,pp->qprs"
    operands = [values(random, (3,) * len(term), F32, 1) for term in subscripts.partition("-")[0].split(",")]
    result = opt_einsum.contract(subscripts, *map(library.put, operands), backend="cutlass_ops")
    assert library.owns(result)
    assert_same(library.get(result), np.einsum(subscripts, *operands))


@pytest.mark.parametrize(
    ("name", "shapes", "keywords"),
    [
        *(("dot", pair, {}) for pair in [((5,), (5,)), ((2, 3, 5), (5,)), ((2, 5), (3, 5, 4)), ((), (2, 3))]),
        *(("tensordot", [(2, 3, 4), (3, 4, 2)], {"axes": axes}) for axes in (2, 0, (0, -1), [[2, 0], [1, 2]])),
        *(("vecdot", pair, {"axis": axis}) for pair, axis in [([(2, 1, 7), (3, 7)], -1), ([(7, 2, 3), (7, 3)], 0)]),
        ("matmul", [(2, 3, 5), (5,)], {}),
    ],
)
@pytest.mark.parametrize("dtype", [C64, np.dtype("int16")], ids=str)
def test_numpy_s_other_products(name, shapes, keywords, dtype, library):
    a, b = (values(np.random.default_rng(seed), shape, dtype) for seed, shape in enumerate(shapes))
    result = getattr(co, name)(library.put(a), library.put(b), **keywords)
    assert library.owns(result)
    assert_same(library.get(result), getattr(np, name)(a, b, **keywords))


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("dot", {}, "axis 1 of a and axis 0 of b are summed together, and must be equally long: 1 is not 3"),
        ("vecdot", {}, "must be equally long: 1 is not 4"),
        ("vecdot", {"axis": 2}, "axis holds 2, but a has 2 axes"),
        ("tensordot", {"axes": 3}, "axes holds -3, but a has 2 axes"),
        ("tensordot", {"axes": ([0, 0], [0, 1])}, "an axis of a more than once"),
        ("tensordot", {"axes": ([0], [0, 1])}, "1 axes of a and 2 of b"),
        ("tensordot", {"axes": "ij"}, "axes is 'ij'"),
    ],
)
def test_their_summed_axes_do_not_broadcast_and_bad_axes_are_named(name, keywords, message):
    with pytest.raises(ValueError, match=message):
        getattr(co, name)(np.ones((3, 1)), np.ones((3, 4)), **keywords)


def test_matmul_takes_what_numpy_s_takes(strided_library):
    class Table:
        def __array__(self, dtype=None, copy=None):
            return np.array([[1.5, 2], [3, 4]])

    assert_same(co.matmul([[1, 2], [3, 4]], (5, 6)), [17, 39])
    out = poisoned(strided_library, (2,), F64)
    assert co.matmul(Table(), [2, 1], out.array) is out.array
    assert_same(out.read(), [5.0, 10.0])
    assert_same(co.dot(2, [1.5, 2]), [3.0, 4.0])


def test_transpose_is_a_view(library):
    array = library.put(given := np.arange(24, dtype=F32).reshape(2, 3, 4))
    view = co.transpose(array, (-1, 0, 1))
    array[0, 1, 2] = given[0, 1, 2] = 99
    assert_same(library.get(view), given.transpose(2, 0, 1))
    assert_same(library.get(co.transpose(array)), given.T)
    with pytest.raises(ValueError, match="must name each of a's 3 axes"):
        co.transpose(array, (0, 1))


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_a_long_dot_product_stays_accurate(dtype):
    a, b = np.random.default_rng(0).random((2, 2_000_003)).astype(dtype)
    assert abs(co.dot(a, b, out_dtype=F32) / (wide(a) @ wide(b)) - 1) < 2e-6
    assert_exact(np.asarray(co.einsum("i->", np.ones(1 << 21, dtype), out_dtype=F32)), np.float64(1 << 21))
