"""block_update against float64, and what it refuses."""

import ml_dtypes
import numpy as np
import pytest
from support.indexed_cases import Blocks, random_traits
from support.oracle import BF16, C64, C128, E4M3, F16, F32, F64, I8, assert_exact, integers, wide

import cutlass_ops as co


@pytest.mark.parametrize("seed", range(40))
def test_random_calls(strided_library, seed):
    traits, pick = random_traits(np.random.default_rng(seed), ("weights", "blocks"))
    shapes = pick([(64, 64)], [(1, 1)], [(3, 37)], [(40, 1)], [(64, 64), (0, 5), (5, 9), (33, 16)])
    dtype, block_dtype = pick(*((own, own) for own in (F16, BF16, F32, F64, C64, C128)), (F32, BF16), (F16, E4M3))
    Blocks(
        tuple(pick(*shapes) for _ in range(pick(1, 7, 24))),
        dtype,
        block_dtype,
        pick(((70, 90), (131, 67), (64, 64)), ((72, 88),) * 3),
        step=pick(1, 8),
        wild=pick(False, True),
        keywords={"alpha": 1j if dtype.kind == "c" else -2},
        **traits,
    ).run_and_check(strided_library)


@pytest.mark.parametrize(("dtype", "wild"), [(F32, False), (F16, True)])
def test_lists_longer_than_a_table(strided_library, dtype, wild):
    shapes, matrices = tuple((2, 1 + i % 3) for i in range(500)), tuple((4, 4 + i % 2) for i in range(400))
    Blocks(shapes, dtype, matrices=matrices, wild=wild, layout={"band": 8}).run_and_check(strided_library)


def test_one_large_block_and_python_lists(library):
    values = integers(np.random.default_rng(0), (1, 1500, 1111), F32)
    weight = library.put(np.zeros((1501, 1113), F32))
    assert co.block_update([weight], library.put(values), [0], [1], [2]) is None
    assert_exact(library.get(weight), np.pad(wide(values[0]), ((1, 0), (2, 0))))


def test_blocks_may_be_part_of_the_weights(library):
    values = integers(np.random.default_rng(0), (300, 64, 64), F32)
    for _ in range(2):
        weights, corner = library.put(values), library.put(np.zeros(300, np.int64))
        co.block_update(weights, weights, library.put(np.arange(300)[::-1]), corner, corner)
        assert_exact(library.get(weights), wide(values) + values[::-1])


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
def test_the_neighbours_of_a_block_keep_their_bits(library, dtype):
    odd = np.array([0.0, -0.0, np.inf, ml_dtypes.finfo(dtype).smallest_subnormal, -np.inf], dtype)
    expected = np.resize(odd, (6, 32))
    expected[1:4, 3:13] = 1
    weight = library.put(expected)
    co.block_update([weight], library.put(np.ones((1, 3, 10), dtype)), [0], [1], [3])
    expected[1:4, 3:13] = 2
    assert library.get(weight).tobytes() == expected.tobytes()


def test_no_blocks(library):
    weight = library.put(np.ones((4, 4), F16))
    co.block_update([weight], [], [], [], [])
    co.block_update([weight], library.put(np.ones((0, 2, 2), F16)), [], [], [])
    assert_exact(library.get(weight), np.ones((4, 4)))


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ((2, 0, 0), r"weight_indices\[1\] is 2, but there are 2 weights"),
        ((-1, 0, 0), r"weight_indices\[1\] is -1"),
        (
            (1, 3, 0),
            r"blocks\[1\] has shape \(4, 4\) and starts at row 3, column 0, but weights\[1\] has shape \(6, 9\)",
        ),
        ((0, 0, 5), "column 5"),
        ((0, -1, 0), "row -1"),
        ((0, 0, 2**63 - 1), "column 9223372036854775807"),
    ],
)
def test_a_block_outside_is_refused_before_anything_is_written(library, place, message):
    weights, blocks = [library.put(np.zeros(shape, F32)) for shape in ((8, 8), (6, 9))], np.ones((2, 4, 4), F32)

    def call(second):
        co.block_update(weights, library.put(blocks), *(library.put(np.array([0, index])) for index in second))

    for calls in range(2):
        with pytest.raises(IndexError, match=message):
            call(place)
        assert [library.get(weight).sum() for weight in weights] == [16 * calls] * 2
        call((1, 2, 5))


W, BLOCKS = np.zeros((8, 8), F16), np.ones((1, 2, 2), F16)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"weights": W}, ValueError, "pass a list of matrices, or an array with three axes"),
        ({"weights": [W, W.astype(F32)]}, TypeError, "a list needs one dtype"),
        ({"weights": [W, W[4:]]}, ValueError, r"weights\[.\] and weights\[.\] share memory"),
        ({"weights": [np.broadcast_to(W, (8, 8))]}, ValueError, r"weights\[0\] is read-only"),
        ({"weights": [W.astype(I8)]}, TypeError, "must have a float or complex one"),
        ({"weights": [W.astype(E4M3)]}, TypeError, "cannot add to atomically"),
        ({"blocks": BLOCKS.astype(C64)}, TypeError, "blocks is complex but weights.0. is float16"),
        ({"alpha": 1j}, TypeError, "alpha is complex"),
        ({"rows": [0, 1]}, ValueError, "rows has 2 numbers, but there are 1 blocks"),
        ({"cols": None}, TypeError, "cols is None"),
    ],
)
def test_refusals(keywords, error, message):
    with pytest.raises(error, match=message):
        co.block_update(
            **{"weights": [W], "blocks": BLOCKS, "weight_indices": [0], "rows": [0], "cols": [0], **keywords}
        )
    assert not W.any()


def test_4096_blocks_take_one_launch():
    weights, indices = [np.zeros((256, 256), F32) for _ in range(100)], np.zeros(4096, np.int32)
    plan = co.explain(co.block_update, weights, np.zeros((4096, 64, 64), F32), indices, indices, indices)
    assert (plan.launches, plan.scratch_bytes) == (("block_update_float32_to_float32",), 0)
