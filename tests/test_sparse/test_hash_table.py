"""HashTable against a dictionary."""

import copy
import pickle

import numpy as np
import pytest
import torch

import cutlass_ops as co

TYPES = [("int32", "int32"), ("int64", "float32"), ("int32", "float64"), ("int64", "int64")]


def contents(library, table):
    keys, values, count = table.items()
    return list(zip(library.get(keys).tolist()[:count], library.get(values).tolist()[:count], strict=True))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("key_type", "value_type"), TYPES)
def test_random_calls(library, device, key_type, value_type):
    random, bounds, model = np.random.default_rng(0), np.iinfo(key_type), {}
    pool = np.append(random.integers(bounds.min, bounds.max, 3000), [-1, 0, bounds.min, bounds.max] * 30).astype(
        key_type
    )
    table = co.sparse.HashTable(key_type, np.dtype(value_type), 3004, device=device)
    for count, action in zip([700, 0, 1, 1500, 300] * 3, ["insert", "update", "keys alone"] * 5, strict=True):
        keys, values = random.choice(pool, count), random.integers(-1000, 1000, count).astype(value_type)
        given, items = (
            [library.put(x.repeat(2))[::2] for x in (keys, values)],
            zip(keys.tolist(), values.tolist(), strict=True),
        )
        if action == "insert":
            table.insert(*given)
            model.update(items)
        elif action == "update":
            assert library.get(table.insert_exist_keys(*given)).tolist() == [key not in model for key in keys.tolist()]
            model.update((key, value) for key, value in items if key in model)
        else:
            table.insert(given[0])
            model.update((key, model.get(key, 0)) for key, _ in items)
        found, is_missing = table.query(library.put(pool))
        assert library.owns(found)
        assert library.get(found).tolist() == [model.get(key, 0) for key in pool.tolist()]
        assert library.get(is_missing).tolist() == [key not in model for key in pool.tolist()]
        assert contents(library, table) == list(model.items())
    assert table.assign_arange_() == len(table) == len(model)
    assert contents(library, table) == [(key, index) for index, key in enumerate(model)]


@pytest.mark.parametrize("excess", [1, 100_000])
def test_a_full_table_keeps_what_it_held(library, excess):
    table, keys = co.sparse.HashTable("int64", "int64", 1000), np.arange(1000 + excess)[::-1] - 1
    table.insert(library.put(keys[:600]), library.put(keys[:600]))
    with pytest.raises(ValueError, match="holds 600 of at most 1000 keys"):
        table.insert(library.put(keys), library.put(0 * keys))
    assert contents(library, table) == list(zip(keys[:600], keys[:600], strict=True))
    assert library.get(table.query(library.put(keys))[1]).tolist() == [False] * 600 + [True] * (400 + excess)
    table.insert(library.put(keys[:1000].repeat(3)))
    assert len(table) == 1000


DUPLICATES = [copy.deepcopy, lambda held: pickle.loads(pickle.dumps(held))]


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("key_type", "value_type"), TYPES[1:3])
def test_a_copy_is_an_independent_table(library, duplicate, device, key_type, value_type):
    def put(table, items):
        table.insert(library.put(np.array([*items], key_type)), library.put(np.array([*items.values()], value_type)))

    module, items = torch.nn.Module(), {9: 0.5, -1: 2, 4: -3}
    module.table = module.again = co.sparse.HashTable(key_type, value_type, 4, device=device)
    unused = duplicate(module).table
    put(module.table, items)
    other = duplicate(module)
    assert other.table is other.again
    assert all(map(library.owns, other.table.items()[:2]))
    put(other.table, {2: 1, 9: 7})
    put(unused, {5: 6})
    assert contents(library, other.table) == [(9, 7), (-1, 2), (4, -3), (2, 1)]
    assert contents(library, module.table) == list(items.items())
    assert contents(library, unused) == [(5, 6)]
    if device == "cuda":
        with pytest.raises(ValueError, match="holds 4 of at most 4 keys"):
            put(duplicate(other.table), {3: 0})
    else:
        put(other.table, {3: 0})
        assert len(other.table) == 5


@pytest.mark.gpu
@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_of_a_table_that_was_filled_from_a_device_array(duplicate):
    table = co.sparse.HashTable("int32", "int32", 4)
    table.insert(co.to_device(np.int32([7, 3])), np.int32([1, 2]))
    keys, values, _ = duplicate(table).items()
    assert isinstance(keys, co.DeviceArray)
    assert (np.asarray(keys).tolist(), np.asarray(values).tolist()) == ([7, 3], [1, 2])


@pytest.mark.parametrize("number", [torch.tensor, np.array])
def test_a_capacity_may_be_an_array_without_axes(number):
    with pytest.raises(ValueError, match="holds 0 of at most 2 keys"):
        co.sparse.HashTable("int32", "int32", number(2)).insert(range(3))


def test_a_table_on_the_cpu_grows():
    table = co.sparse.HashTable("int32", "float32", 2, device="cpu")
    table.insert(range(100), range(100, 200))
    assert table.query([99, 100])[0].tolist() == [199, 0]


@pytest.mark.gpu
def test_a_query_does_not_wait_and_a_change_waits_for_it(device_library):
    table, keys = co.sparse.HashTable("int64", "int64", 10), device_library.put(np.arange(3))
    others, stream = device_library.put(np.full(3, 7)), device_library.new_stream()
    table.insert(keys, keys), table.insert_exist_keys(keys, keys)
    with device_library.on(stream):
        table.query(keys), device_library.stall()
        found, _ = table.query(keys)
        assert device_library.is_busy(stream)
    table.insert(keys, others)
    assert device_library.get(found).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: co.sparse.HashTable("float32", "int32", 4), TypeError, "key_dtype is float32"),
        (lambda _: co.sparse.HashTable("int32", "float16", 4), TypeError, "value_dtype is float16"),
        (lambda _: co.sparse.HashTable("int32", "int32"), ValueError, "pass a capacity"),
        (lambda _: co.sparse.HashTable("int32", "int32", 0), ValueError, "capacity is 0"),
        (lambda _: co.sparse.HashTable("int32", "int32", 4, device="tpu"), ValueError, "device is 'tpu'"),
        (lambda table: table.insert(np.arange(3)), TypeError, "keys has dtype int64, but the table's are int32"),
        (lambda table: table.insert([1.5]), TypeError, "keys has dtype float64"),
        (lambda table: table.insert([1, 2], [1]), ValueError, r"keys has shape \(2,\) but values"),
        (lambda table: table.query(np.zeros((2, 2), np.int32)), ValueError, "must have one axis"),
    ],
)
def test_refusals(call, error, message):
    table = co.sparse.HashTable("int32", "int32", 4)
    with pytest.raises(error, match=message):
        call(table)
    assert len(table) == 0
