"""ndarray's operators, methods and protocols for DeviceArray. Each names a numpy callable, and hands the call on."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

_ON_THE_HOST = "item", "tolist", "tobytes", "tofile"
"""The methods whose result belongs on the host."""
_REFUSED = "resize", "setflags", "to_device"
_IN_PLACE = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "xor", "or"


class NumpyProtocols(np.lib.mixins.NDArrayOperatorsMixin):
    _forward: ClassVar[Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]]
    """Runs a numpy callable for one of its arrays. The package sets it, since this layer cannot import the ops."""

    shape: tuple[int, ...]
    dtype: np.dtype
    _is_view = False
    """An array without axes stands for one of numpy's scalars, which never change, unless it is a view."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        return self._forward(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if not all(issubclass(own, (NumpyProtocols, np.ndarray)) for own in types):
            return NotImplemented
        return self._forward(function, arguments, keywords)

    def _call_method(self, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return self._forward(method, (self, *arguments), keywords)

    def __getattr__(self, name: str) -> Any:
        method = None if name.startswith("_") or name in _REFUSED else getattr(np.ndarray, name, None)
        if not callable(method):
            raise AttributeError(f"a DeviceArray has no attribute {name!r}; np.asarray(x) gives a numpy array")
        if name in _ON_THE_HOST:
            return lambda *arguments, **keywords: method(np.asarray(self), *arguments, **keywords)
        return functools.partial(self._call_method, method)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            raise AttributeError(f"a DeviceArray's {name} cannot be set; use reshape or astype, or assign to x[...]")

    @property
    def real(self) -> Any:
        return np.real(self)

    @property
    def imag(self) -> Any:
        return np.imag(self)

    def __getitem__(self, key: Any) -> Any:
        return self._forward(np.ndarray.__getitem__, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self._forward(np.ndarray.__setitem__, (self, key, value), {})

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a DeviceArray without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __eq__(self, other: object) -> Any:
        """What is no array and no number is compared by identity, as a key of a dict must be."""
        return super().__eq__(other) if _is_array_like(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other) if _is_array_like(other) else NotImplemented

    __hash__ = object.__hash__

    def _as_scalar(self, purpose: str) -> Any:
        if self.shape:
            raise TypeError(f"a DeviceArray of shape {self.shape} cannot be {purpose}; only one without axes can")
        return np.asarray(self)[()]

    def __bool__(self) -> bool:
        if (size := np.prod(self.shape, dtype=int)) != 1:
            raise ValueError(f"a DeviceArray of {size} elements has no truth value; use x.any() or x.all()")
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(self._as_scalar("an int"))

    def __float__(self) -> float:
        return float(self._as_scalar("a float"))

    def __complex__(self) -> complex:
        return complex(self._as_scalar("a complex number"))

    def __index__(self) -> int:
        return operator.index(self._as_scalar("an index"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._as_scalar("rounded by round()"), digits)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self)[()], specification)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")


def _is_array_like(other: object) -> bool:
    return isinstance(other, numbers.Number | np.generic | list | tuple) or hasattr(other, "shape")


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    plain, in_place = (getattr(np.lib.mixins.NDArrayOperatorsMixin, f"__{prefix}{name}__") for prefix in ("", "i"))
    return lambda self, other: (in_place if self.shape or self._is_view else plain)(self, other)


for _name in _IN_PLACE:
    setattr(NumpyProtocols, f"__i{_name}__", _in_place(_name))
