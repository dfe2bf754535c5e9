"""A product of two arrays as numpy and CuPy users write it, and its whole calls beside torch's and CuPy's."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .. import einsum, explain, gemm
from ..problems import dtypes
from .arrays import installed_cupy
from .measurements import OURS, Measurement
from .timing import Candidate, set_count, wall_microseconds

_MOST_SET_BYTES = 1 << 30
_MOST_CALLS, _FEWEST_CALLS, _SAMPLE_MICROSECONDS = 20, 2, 1000
_MULTIPLY_ADDS_PER_MICROSECOND, _BYTES_PER_MICROSECOND = 1e7, 2e6
"""Rough rates, which only decide how many calls make a sample."""


@dataclass(frozen=True)
class Array:
    """An operand of random values."""

    shape: tuple[int, ...]
    dtype: str
    is_transposed: bool = False
    """Whether its last two axes lie in memory the other way round."""
    is_conjugated: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * dtypes.BY_NAME[self.dtype].size

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + ".T" * self.is_transposed + ".conj" * self.is_conjugated

    def stored(self) -> Any:
        shape = (*self.shape[:-2], *self.shape[:-3:-1]) if self.is_transposed else self.shape
        if dtypes.BY_NAME[self.dtype].is_integer:
            return torch.randint(-9, 10, shape, dtype=getattr(torch, self.dtype), device="cuda")
        return torch.randn(shape, dtype=getattr(torch, self.dtype), device="cuda")

    def view(self, stored: Any) -> Any:
        """The operand, as a user writes it. torch's conjugate is lazy, and CuPy's is a copy."""
        own = stored.swapaxes(-1, -2) if self.is_transposed else stored
        return own.conj() if self.is_conjugated else own


@dataclass(frozen=True)
class Contraction:
    a: Array
    b: Array
    subscripts: str = ""
    """For einsum, or empty for `@`."""
    is_gram: bool = False
    """Whether both operands are views of one array."""

    def __str__(self) -> str:
        types = " by ".join(dict.fromkeys((self.a.dtype, self.b.dtype)))
        return f"{types} " + (f"{self.subscripts} of {self.a}, {self.b}" if self.subscripts else f"{self.a} @ {self.b}")

    def _stored(self) -> tuple[Any, Any]:
        return (first := self.a.stored()), first if self.is_gram else self.b.stored()

    def _by(self, module: Any) -> Callable[[Any, Any], Any]:
        return (lambda a, b: module.einsum(self.subscripts, a, b)) if self.subscripts else module.matmul

    def _is_right(self, result: Any, a: Any, b: Any) -> bool:
        """Within a rounding of the result, and a few of the accumulators on the sum of magnitudes."""
        wide = torch.complex128 if result.is_complex() else torch.float64
        exact = self._by(torch)(a.to(wide), b.to(wide))
        if not (result.is_floating_point() or result.is_complex()):
            return bool((result == exact).all())
        rounding = torch.finfo(result.dtype)
        magnitudes = self._by(torch)(a.abs().double(), b.abs().double())
        # Where the oracle is no wider, it errs as much.
        units = 64 + 4 * math.sqrt(a.shape[-1]) * (result.dtype == wide)
        allowed = rounding.eps * (exact.abs() + rounding.tiny) + units * min(rounding.eps, 2**-23) * magnitudes
        return bool(((result - exact).abs() <= allowed).all())

    def _peers(self, sets: list[tuple[Any, Any]], views: list[tuple[Any, Any]], dtype: Any) -> dict[str, Candidate]:
        peers: dict[str, Candidate] = {}
        if dtype.is_floating_point or dtype.is_complex:  # torch has no other products on the GPU, and none of two types
            in_torch = self._by(torch)
            if self.a.dtype == self.b.dtype:
                peers["torch"] = lambda i: in_torch(*views[i])
            else:
                peers["torch"] = lambda i: in_torch(views[i][0].to(dtype), views[i][1].to(dtype))
        if (cupy := installed_cupy()) and dtype != torch.bfloat16:
            arrays, in_cupy = [[cupy.asarray(own) for own in pair] for pair in sets], self._by(cupy)
            peers["CuPy"] = lambda i: in_cupy(self.a.view(arrays[i][0]), self.b.view(arrays[i][1]))
            if self.is_gram and len(self.a.shape) == 2 and dtype in (torch.float32, torch.float64):
                syrk = importlib.import_module("cupy.cublas").syrk
                peers["syrk"] = lambda i: syrk("T" if self.a.is_transposed else "N", arrays[i][0])
        return peers

    def measure(self, group: str) -> Measurement:
        size = self.a.size + self.b.size * (not self.is_gram)
        sets = [self._stored() for _ in range(min(set_count(size), 1 + _MOST_SET_BYTES // size))]
        views = [(self.a.view(a), self.b.view(b)) for a, b in sets]
        function: Callable[..., Any] = einsum if self.subscripts else gemm
        first = [self.subscripts] if self.subscripts else []
        result, plan = function(*first, *views[0]), explain(function, *first, *views[0])
        candidates = {OURS: lambda i: function(*first, *views[i]), **self._peers(sets, views, result.dtype)}
        work = math.sqrt(math.prod(self.a.shape) * math.prod(self.b.shape) * result.numel())
        expected = work / _MULTIPLY_ADDS_PER_MICROSECOND + (size + result.nbytes) / _BYTES_PER_MICROSECOND
        calls = int(min(_MOST_CALLS, _FEWEST_CALLS + _SAMPLE_MICROSECONDS / expected))
        is_right, note = self._is_right(result, *views[0]), f"{plan.tile} / {plan.split_k}, {len(plan.copies)} copies"
        return Measurement(str(self), "us", wall_microseconds(candidates, len(sets), calls), is_right, group, note)
