"""Kernel arguments, packed once, with the places of the values that each call patches in."""

import ctypes
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from ..problems.symbolic import Symbol
from .tensor_map import TensorMap

_ANY_ADDRESS = 1 << 12


class Struct(ctypes.Structure):
    """Mirrors the C++ struct `cpp_name`, field for field. The tests compare the two layouts."""

    cpp_name: ClassVar[str]


@dataclass(frozen=True)
class Address:
    """A pointer: the call's address number `slot`, plus `offset`."""

    slot: int
    offset: int
    reach: tuple[int, int] = 0, 0
    """The start and the stop of the offsets from there that a kernel may touch, for the checked mode."""


@dataclass(frozen=True)
class Scalar:
    """The call's scalar number `slot`: a float, or if `wide` two doubles, its real and imaginary parts."""

    slot: int
    wide: bool = False


@dataclass(frozen=True)
class Count:
    """The call's scalar number `slot`, as an int: a size that changes from call to call without a new plan."""

    slot: int


@dataclass(frozen=True)
class MappedTensor:
    """A TMA descriptor for the tensor at `address`."""

    address: Address
    tensor_map: TensorMap


@dataclass(frozen=True)
class SymbolicField:
    """An integer that depends on symbolic sizes. A template fills it in, before any launch."""

    format: str
    """As the struct module names its type."""
    value: Symbol


PatchedArgument = Address | Scalar | Count | MappedTensor | SymbolicField


@functools.lru_cache(1024)
def _encoded(tensor_map: TensorMap) -> bytes:
    """A weight's is the same for every number of rows."""
    return tensor_map.encode(_ANY_ADDRESS)


@dataclass(frozen=True)
class Argument:
    data: bytes
    patched: tuple[tuple[int, PatchedArgument], ...]
    """Each with its offset into the data."""

    def with_tensor_maps(self) -> "Argument":
        """Encodes the tensor maps, after which each is patched like any pointer. It needs an active device."""
        data, patched = bytearray(self.data), []
        for offset, patch in self.patched:
            if isinstance(patch, MappedTensor):
                encoded = _encoded(patch.tensor_map)
                data[offset : offset + len(encoded)] = encoded
            patched.append((offset, patch.address if isinstance(patch, MappedTensor) else patch))
        return Argument(bytes(data), tuple(patched))


def counts(slots: Iterable[int]) -> Argument:
    """An array of ints, each of which is one of the call's scalars."""
    return joined(Argument(bytes(ctypes.sizeof(ctypes.c_int)), ((0, Count(slot)),)) for slot in slots)


def joined(parts: Iterable[Argument], alignment: int = 1) -> Argument:
    """One after the other, as in an array or a struct, each padded to a multiple of `alignment`."""
    data, patched = bytearray(), []
    for part in parts:
        patched += [(len(data) + offset, patch) for offset, patch in part.patched]
        data += part.data + bytes(-len(part.data) % alignment)
    return Argument(bytes(data), tuple(patched))


def pack(struct: type[Struct], **fields: Any) -> Argument:
    """A field's value may be a number, a PatchedArgument, or the packed Argument of a nested struct."""
    packed = struct()
    patched: list[tuple[int, PatchedArgument]] = []
    for name, value in fields.items():
        offset = getattr(struct, name).offset
        if isinstance(value, Argument):
            assert len(value.data) <= getattr(struct, name).size
            ctypes.memmove(ctypes.addressof(packed) + offset, value.data, len(value.data))
            patched += [(offset + inner, patch) for inner, patch in value.patched]
        elif isinstance(value, PatchedArgument):
            patched.append((offset, value))
        elif isinstance(value, Symbol):
            types: Any = struct._fields_
            patched.append((offset, SymbolicField(dict(types)[name]._type_, value)))
        else:
            setattr(packed, name, value)
            if isinstance(value, int) and getattr(packed, name) != value:  # ctypes wraps silently
                raise ValueError(f"the problem is too large: {struct.__name__}.{name} cannot hold {value}")
    return Argument(bytes(packed), tuple(patched))
