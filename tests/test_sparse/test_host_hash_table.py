"""A hash table on the host, as it grows."""

import tracemalloc

import numpy as np
import pytest

from cutlass_ops.sparse import HashTable


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_many_inserts_give_what_a_dict_holds(dtype):
    random, table, expected = np.random.default_rng(0), HashTable(dtype, np.int64, device="cpu"), {}
    pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(-(1 << 30), 1 << 30, 1 << 20)], dtype)
    for count in [0, *[1] * 300, *random.integers(0, 100, 50)]:
        keys, values = random.choice(pool, count), random.integers(1, 1000, count)
        table.insert(keys, values)
        expected.update(zip(keys.tolist(), values.tolist(), strict=True))
    assert [part.tolist() for part in table.items()[:2]] == [list(expected), list(expected.values())]
    assert table.query(pool)[0].tolist() == [expected.get(key, 0) for key in pool.tolist()]


def test_a_small_insert_does_not_copy_the_table():
    table = HashTable(np.int64, np.int64, device="cpu")
    table.insert(np.arange(100_000))
    table.insert([-1])
    tracemalloc.start()
    try:
        table.insert([-2])
        assert tracemalloc.get_traced_memory()[1] < 50_000
    finally:
        tracemalloc.stop()
