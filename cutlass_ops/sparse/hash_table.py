"""A hash table for arrays of any library."""

import numbers
import threading
from typing import Any, Protocol

import numpy as np

from ..dispatch import backend
from ..dispatch.call_keys import plain
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import DeviceArray, transfers
from ..ops import checks
from ..problems import dtypes
from ..problems.dtypes import DType
from ..problems.sparse_maps import MOST_ROWS

_KEY_TYPES = ("int32", "int64")
_VALUE_TYPES = (*_KEY_TYPES, "float32", "float64")


class _Store(Protocol):
    """Its operands are the keys, and any values. They have been checked."""

    size: int

    def insert(self, operands: Operands) -> None: ...
    def update(self, operands: Operands) -> Any: ...
    def query(self, operands: Operands) -> tuple[Any, Any]: ...
    def number(self, model: Operands) -> None: ...
    def items(self, model: Operands) -> tuple[Any, Any]: ...


def _dtype(name: str, given: Any, allowed: tuple[str, ...]) -> DType:
    if (own := dtypes.name_of(given)) not in allowed:
        raise TypeError(f"{name} is {own}, and must be {', '.join(allowed[:-1])} or {allowed[-1]}")
    return dtypes.BY_NAME[own]


def _as_array(given: Any, dtype: DType) -> Any:
    """A Python sequence becomes an array: of this dtype, unless that would drop fractions."""
    if not isinstance(given, list | tuple | range):
        return given
    has_fractions = len(given) and np.array(given).dtype.kind == "f"
    return np.array(given, None if has_fractions and dtype.is_integer else dtype.numpy)


def _new_store(key_type: DType, value_type: DType, capacity: Any, device: str) -> tuple[_Store, str]:
    """An empty store, and its device, with the number of the GPU if it is on one."""
    from .hash_stores import DeviceStore, HostStore, gpu_named  # only now, which keeps importing the package quick

    if capacity is not None and not (isinstance(capacity, numbers.Integral) and 0 < int(capacity) <= MOST_ROWS):
        raise ValueError(f"capacity is {capacity!r}, and must be a whole number from 1 to 2^29")
    if device == "cpu":
        return HostStore(key_type, value_type, None), device
    kind, _, ordinal = device.partition(":")
    if kind != "cuda" or not (ordinal or "0").isdecimal():
        raise ValueError(f"device is {device!r}, and must be 'cpu', 'cuda' or a name such as 'cuda:1'")
    if capacity is None:
        raise ValueError("a table on the GPU cannot grow; pass a capacity, or device='cpu'")
    if gpu := gpu_named(int(ordinal) if ordinal else None):
        return DeviceStore(key_type, value_type, int(capacity), gpu), f"cuda:{gpu.ordinal}"
    return HostStore(key_type, value_type, int(capacity)), device


class HashTable:
    """Maps int32 or int64 keys to int32, int64, float32 or float64 values.

    On "cuda" it holds up to `capacity` keys, and on "cpu" it grows. Either takes vectors of any library and device,
    and gives results like its keys. Items stay in the order in which their keys first came. A copy or a pickle is an
    independent table.
    """

    def __init__(self, key_dtype: Any, value_dtype: Any, capacity: int | None = None, *, device: Any = "cuda") -> None:
        self._types = {"keys": _dtype("key_dtype", key_dtype, _KEY_TYPES)}
        self._types["values"] = _dtype("value_dtype", value_dtype, _VALUE_TYPES)
        self._capacity = plain(capacity)
        self._store, self._device = _new_store(self._types["keys"], self._types["values"], self._capacity, str(device))
        self._lock = threading.Lock()
        self._model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """For pickles and copies: the items as numpy arrays, and what it takes to make the table again."""
        with self._lock:
            state = {name: value for name, value in vars(self).items() if name not in ("_store", "_lock")}
            state["items"] = self._store.items(Operands(_OP, [np.zeros(1, np.int32), None]))
        state["_types"] = [dtype.name for dtype in self._types.values()]
        if isinstance(state["_model"], DeviceArray):  # only its GPU matters
            state["model_gpu"] = state.pop("_model").__dlpack_device__()[1]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        (key_type, value_type), items, gpu = state.pop("_types"), state.pop("items"), state.pop("model_gpu", None)
        HashTable.__init__(self, key_type, value_type, state.pop("_capacity"), device=state.pop("_device"))
        self._store.insert(self._operands(*items))
        vars(self).update(state)
        if gpu is not None and not backend.uses_reference():
            self._model = DeviceArray((1,), dtypes.int32, gpu)

    def __len__(self) -> int:
        return self._store.size

    def _operands(self, keys: Any, values: Any = None) -> Operands:
        arrays = list(map(_as_array, (keys, values), self._types.values()))
        operands = Operands(_OP, arrays)
        key_spec, value_spec = operands.specs()
        if key_spec is None:
            raise TypeError("keys is None, not an array")
        for (name, dtype), spec in zip(self._types.items(), filter(None, (key_spec, value_spec)), strict=False):
            if spec.dtype != dtype.name:
                raise TypeError(
                    f"{name} has dtype {spec.dtype}, but the table's are {dtype}; {checks.cast(name, dtype)}"
                )
            if len(spec.shape) != 1 or spec.shape[0] > MOST_ROWS:
                raise ValueError(f"{name} has shape {spec.shape}, and must have one axis, of up to 2^29")
            if spec.shape != key_spec.shape:
                raise ValueError(f"keys has shape {key_spec.shape} but values has shape {spec.shape}")
            checks.aligned_elements(name, spec)
        return operands

    def insert(self, keys: Any, values: Any = None) -> None:
        """Of repeated keys the last wins. Without values, new keys get 0. A full table raises, and is unchanged."""
        with self._lock:
            self._store.insert(operands := self._operands(keys, values))
            if self._model is None:
                self._model = transfers.like(np.zeros(1, np.int32), operands.arrays[operands.lead])

    def insert_exist_keys(self, keys: Any, values: Any) -> Any:
        """Changes the values of the keys that are present. Returns which are missing."""
        if values is None:
            raise TypeError("values is None, not an array")
        with self._lock:
            return self._store.update(self._operands(keys, values))

    def query(self, keys: Any) -> tuple[Any, Any]:
        """The values, which are 0 for missing keys, and which are missing. It does not wait for the GPU."""
        with self._lock:
            return self._store.query(self._operands(keys))

    def _like_first_insert(self) -> Operands:
        return Operands(_OP, [np.zeros(1, np.int32) if self._model is None else self._model, None])

    def assign_arange_(self) -> int:
        """Makes the values 0, 1, 2 and so on, in the order of the items. Returns their number."""
        with self._lock:
            self._store.number(self._like_first_insert())
            return len(self)

    def items(self) -> tuple[Any, Any, int]:
        """Copies of the keys and values, of the library and device of the first keys inserted, and their number."""
        with self._lock:
            return *self._store.items(self._like_first_insert()), len(self)


_OP = Op.of_inputs(HashTable, "keys", "values")
