"""Where a hash table keeps its items: on the host, or on a GPU. hash_table.py says what the methods do."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dispatch import backend
from ..dispatch.op import Op
from ..dispatch.operands import Operands
from ..frontends import transfers
from ..frontends.device_array import DeviceArray
from ..kernels.sparse import hash_table as programs
from ..kernels.sparse.hash_table import HashSpec
from ..kernels.sparse.tables import Status
from ..problems import dtypes
from ..problems.dtypes import DType
from ..runtime import device as devices
from ..runtime import memory, streams
from ..runtime.device import Device
from .hash_index import HashIndex
from .program_runner import Held, MixedProgramRunner, runner_for

_BOOL = dtypes.BY_NAME["bool"]


def _full(size: int, capacity: int) -> ValueError:
    return ValueError(
        f"the table is full: it holds {size} of at most {capacity} keys, and the new ones do not fit; "
        "none was inserted. Make one with a larger capacity"
    )


def gpu_named(ordinal: int | None) -> Device | None:
    """None on the reference back end."""
    if backend.uses_reference():
        backend.warn_if_unasked()
        return None
    return devices.current_device() if ordinal is None else devices.device(ordinal)


class HostStore:
    """A table in host memory. Its values lie in the order of the keys' numbers, with zeros to spare at the end."""

    def __init__(self, key_type: DType, value_type: DType, capacity: int | None) -> None:
        self._capacity, self._values, self.size = capacity, np.empty(0, value_type.numpy), 0
        self._index = HashIndex(key_type.numpy)

    @staticmethod
    def _read(operands: Operands, slot: int) -> np.ndarray:
        return transfers.to_host(operands.arrays[slot], operands.names[slot])

    @staticmethod
    def _result(values: np.ndarray, operands: Operands) -> Any:
        return transfers.like(values, operands.arrays[operands.lead])

    def _write(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        items = self._index.numbers_of(keys)
        written, last = np.unique(items[::-1], return_index=True)
        self._values[written[written >= 0]] = values[::-1][last[written >= 0]]
        return items < 0

    def insert(self, operands: Operands) -> None:
        keys = self._read(operands, 0)
        new, first = np.unique(keys[self._index.numbers_of(keys) < 0], return_index=True)
        if self._capacity is not None and self.size + len(new) > self._capacity:
            raise _full(self.size, self._capacity)
        if self.size + len(new) > len(self._values):
            self._values = np.pad(self._values, (0, max(len(new), self.size)))  # doubling keeps many inserts linear
        self._index.add(new[np.argsort(first)])
        self.size = self._index.size
        if operands.arrays[1] is not None:
            self._write(keys, self._read(operands, 1))

    def update(self, operands: Operands) -> Any:
        return self._result(self._write(self._read(operands, 0), self._read(operands, 1)), operands)

    def query(self, operands: Operands) -> tuple[Any, Any]:
        items = self._index.numbers_of(self._read(operands, 0))
        values = np.zeros(len(items), self._values.dtype)
        values[items >= 0] = self._values[items[items >= 0]]
        return self._result(values, operands), self._result(items < 0, operands)

    def number(self, model: Operands) -> None:
        self._values[: self.size] = np.arange(self.size)

    def items(self, model: Operands) -> tuple[Any, Any]:
        return self._result(self._index.keys.copy(), model), self._result(self._values[: self.size].copy(), model)


class DeviceStore:
    """A change has finished when it returns, so any stream may read the table."""

    def __init__(self, key_type: DType, value_type: DType, capacity: int, device: Device) -> None:
        self._types, self._device, self.size = (key_type, value_type), device, 0
        self._spec = HashSpec(capacity, key_type.size, value_type.size, not value_type.is_integer)
        self._memory = DeviceArray((self._spec.offsets[-1],), dtypes.int8, device.ordinal)
        self._address, self._readers = self._memory._address, self._memory._storage.readers
        self._is_in_a_graph = False
        with self._changing(Operands(Op.of_inputs(type(self), "memory"), [self._memory])) as runner:
            runner.run(programs.clearing, (self._spec,), [self._address])

    def _runner_for(self, operands: Operands) -> contextlib.AbstractContextManager[MixedProgramRunner]:
        if operands.device not in (None, self._device.ordinal):
            raise ValueError(f"the table is on GPU {self._device.ordinal}, but the arrays are on GPU {operands.device}")
        return runner_for(operands, self._device)

    @contextlib.contextmanager
    def _changing(self, operands: Operands) -> Iterator[MixedProgramRunner]:
        with self._runner_for(operands) as runner:
            runner.refuse_capture("a change to a hash table")
            if self._is_in_a_graph:  # which any stream may be replaying
                self._device.synchronise()
            self._readers.precede(runner.stream)
            yield runner
            streams.synchronise(runner.stream)

    def _write(self, runner: MixedProgramRunner, keys: Held, is_missing: int | None = None) -> None:
        values = runner.given(1)
        facts = self._spec, keys.rows, values.rows, is_missing is not None
        addresses = self._address, keys.address, values.address, is_missing or 0
        runner.run(programs.writing, facts, addresses, keys.spec.shape[0], self.size)

    def insert(self, operands: Operands) -> None:
        with self._changing(operands) as runner:
            keys, spec = runner.given(0), self._spec
            facts, addresses, counts = (
                (spec, keys.rows),
                (self._address, keys.address),
                (keys.spec.shape[0], self.size),
            )
            memory.fill(self._address, 0, ctypes.sizeof(Status), runner.stream)
            runner.run(programs.claiming, facts, addresses, *counts)
            try:
                new = runner.read(Status(), self._address).claimed
                if self.size + new > spec.capacity:
                    raise _full(self.size, spec.capacity)
                if new:
                    runner.run(programs.adding, facts, addresses, *counts)
                    self.size += new
            except BaseException:
                runner.run(programs.withdrawing, (spec,), addresses, 0, self.size)
                streams.synchronise(runner.stream)
                raise
            if operands.arrays[1] is not None:
                self._write(runner, keys)

    def update(self, operands: Operands) -> Any:
        with self._changing(operands) as runner:
            keys = runner.given(0)
            is_missing = runner.new(keys.spec.shape, _BOOL)
            self._write(runner, keys, is_missing.address)
            return runner.result(is_missing)

    def query(self, operands: Operands) -> tuple[Any, Any]:
        with self._runner_for(operands) as runner:
            keys = runner.given(0)
            values, is_missing = (runner.new(keys.spec.shape, dtype) for dtype in (self._types[1], _BOOL))
            addresses = self._address, keys.address, values.address, is_missing.address
            runner.run(programs.looking_up, (self._spec, keys.rows), addresses, keys.spec.shape[0], self.size)
            if streams.is_capturing(runner.stream):
                self._is_in_a_graph = True
            else:
                self._readers.add(runner.stream)
            return runner.result(values), runner.result(is_missing)

    def number(self, model: Operands) -> None:
        with self._changing(model) as runner:
            runner.run(programs.numbering, (self._spec,), [self._address], 0, self.size)

    def items(self, model: Operands) -> tuple[Any, Any]:
        with self._changing(model) as runner:
            keys, values = (runner.new((self.size,), dtype) for dtype in self._types)
            for copy, offset in zip((keys, values), self._spec.offsets, strict=False):
                if self.size:
                    memory.copy(copy.address, self._address + offset, len(copy.spec.span), runner.stream)
            return runner.result(keys), runner.result(values)
