"""Random calls of every op, on small integers, with what float64 expects."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

import cutlass_ops as co

from . import conv_cases, conv_oracle, sparse_cases
from .guarded import Guarded
from .indexed_cases import taken
from .oracle import BF16, C64, E4M3, F16, F32, F64, I8, integers, product, wide

_FLOATS = F16, F16, BF16, BF16, F32, F64
_LAYOUTS = {}, {}, {"align": 1, "pad": 0}, {"shift": 1}, {"order": "column"}, {"step": 2}


@dataclass(frozen=True)
class Case:
    title: str
    arrays: dict
    """The values of each, and the keywords of its Guarded."""
    call: Callable
    """Given those arrays in some library, and alpha."""
    expected: np.ndarray
    """Where alpha is 1."""
    gradient: tuple | None = None
    """An array's name, and its gradient of the result's sum where alpha is 1."""
    waits: bool = False
    """For the GPU, so that it cannot be captured."""
    _rounded: dict = field(default_factory=dict, init=False)

    def is_right(self, actual, alpha, is_gradient=False):
        """numpy compares 16-bit floats slowly, so equal bytes are tried first."""
        if (key := (alpha, is_gradient)) not in self._rounded:
            exact = self.gradient[1] if is_gradient else self.expected
            self._rounded[key] = (alpha * exact).astype(actual.dtype, order="C")
        expected = self._rounded[key]
        return actual.shape == expected.shape and (
            actual.tobytes() == expected.tobytes() or np.array_equal(actual, expected)
        )

    def placed(self, library):
        return {name: Guarded(library, values, **layout).array for name, (values, layout) in self.arrays.items()}


def copy_of(array):
    return array.clone() if isinstance(array, torch.Tensor) else array.copy()


class _Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, most):
        """Half of them are multiples of 8."""
        size = int(most ** self.random.uniform(0.3, 1))
        return size + self.pick(0, -size % 8)

    def values(self, dtype, *shape):
        return integers(self.random, shape, dtype)

    def laid_out(self, **arrays):
        return {name: (values, self.pick(*_LAYOUTS) if values.ndim > 1 else {}) for name, values in arrays.items()}


def _product(dice, dtype, batch, m, n, k):
    a, b = dice.values(dtype, *batch, m, k), dice.values(dtype, k, n)
    gradient = ("b", product(a.reshape(-1, k).T, np.ones((a.size // k, n)))) if dtype in _FLOATS else None
    return Case(f"gemm {a.shape} {b.shape} {dtype}", dice.laid_out(a=a, b=b), co.gemm, product(a, b), gradient)


def _gemm(dice):
    return _product(dice, dice.pick(*_FLOATS, C64, I8, E4M3), dice.pick((), (), (3,)), *map(dice.size, (200, 200, 900)))


def _long_sum(dice):
    return _product(dice, dice.pick(*_FLOATS), (), dice.size(64), dice.size(64), 20_000 + dice.size(999))


def _reduction(dice):
    dtype, (m, n, k) = dice.pick(*_FLOATS), dice.pick((9000, 300, dice.size(64)), map(dice.size, (200, 900, 64)))
    a, b, column = dice.values(dtype, m, k), dice.values(dtype, k, n), dice.values(F32, n)
    axis = dice.pick(-1, -2)

    def call(column, alpha, **given):
        function = lambda acc, column: alpha * abs(acc) * column  # noqa: E731
        return co.gemm(**given, epilogue=function, epilogue_args=[column], reduce="sum", axis=axis)

    expected = (abs(product(a, b)) * column).sum(axis)
    return Case(f"sum {a.shape} {b.shape} {dtype}", dice.laid_out(a=a, b=b, column=column), call, expected)


def _convolution(dice):
    axes, groups = dice.pick(1, 2, 2, 2, 3), dice.pick(1, 1, 1, 4)
    layer = conv_cases.Case(
        tuple(7 + dice.size(600 ** (1 / axes)) for _ in range(axes)),
        tuple(dice.pick(1, 2, 3, 3) for _ in range(axes)),
        *(dice.pick(1, 3, 16, 20, 64) for _ in range(2)),
        groups=groups,
        stride=dice.pick(1, 1, 2),
        padding=dice.pick(0, 1),
    )
    dtype, geometry = dice.pick(*_FLOATS), layer.geometry
    x, w, y = (dice.values(dtype, *shape) for shape in layer.shapes)
    name, arrays, shape = dice.pick(
        ("forward", {"x": x, "w": w}, {}),
        ("grad_input", {"w": w, "grad_out": y}, {"x_shape": x.shape}),
        ("grad_weight", {"x": x, "grad_out": y}, {"w_shape": w.shape}),
    )
    op = getattr(co, f"conv{axes}d" if name == "forward" else f"conv_{name}")
    layout = {"order": dice.pick([0, *range(2, axes + 2), 1], "row"), "align": 1, "pad": 0}
    return Case(
        f"{op.__name__} {x.shape} {w.shape} {geometry} {dtype}",
        {name: (values, layout) for name, values in arrays.items()},
        lambda **given: op(**given, **shape, **geometry),
        getattr(conv_oracle, name)(**arrays, **shape, **geometry),
        ("x", conv_oracle.grad_input(x_shape=x.shape, w=w, grad_out=np.ones_like(y), **geometry))
        if not shape
        else None,
    )


def _gather(dice):
    dtype, (m, n, k), checks = dice.pick(*_FLOATS), map(dice.size, (400, 128, 128)), dice.pick(True, False)
    a, b, rows = dice.values(dtype, 300, k), dice.values(dtype, k, n), dice.random.integers(-1, 300, m)
    return Case(
        f"gather_gemm {m} rows {b.shape} {dtype}",
        dice.laid_out(a=a, b=b, a_rows=rows),
        lambda **given: co.gather_gemm(**given, check_indices=checks),
        product(taken(a, rows), b),
        ("a", np.outer(np.bincount(rows[rows >= 0], minlength=300), wide(b).sum(axis=1))),
        checks,
    )


def _scatter(dice):
    dtype, (m, n, k) = dice.pick(*_FLOATS), map(dice.size, (900, 128, 128))
    a, b, rows = dice.values(dtype, m, k), dice.values(dtype, k, n), dice.random.integers(50, size=m)
    np.add.at(expected := np.zeros((50, n)), rows, product(a, b))

    def call(zeros, **given):
        return co.gather_gemm(**given, out=copy_of(zeros), accumulate=True, check_indices=False)

    arrays = dice.laid_out(a=a, b=b, out_rows=rows, zeros=np.zeros((50, n), dtype))
    return Case(f"scatter {m} rows {b.shape} {dtype}", arrays, call, expected)


def _groups(dice):
    dtype, (n, k), counts = dice.pick(*_FLOATS), map(dice.size, (128, 128)), dice.random.integers(0, 90, 5)
    a, b = dice.values(dtype, counts.sum(), k), dice.values(dtype, 5, k, n)
    return Case(
        f"grouped_gemm {counts} {b.shape} {dtype}",
        dice.laid_out(a=a, b=b, offsets=counts.cumsum()),
        co.grouped_gemm,
        np.concatenate(list(map(product, np.split(a, counts.cumsum()[:-1]), b))),
        ("b", np.stack([product(own.T, np.ones((len(own), n))) for own in np.split(a, counts.cumsum()[:-1])])),
    )


def _blocks(dice):
    dtype, side = dice.pick(F16, F32, F64), dice.size(64)
    blocks, (rows, cols) = dice.values(dtype, 20, side, side), dice.random.integers(0, 100 - side, (2, 20))
    expected = np.zeros((1, 100, 100))
    for block, row, col in zip(blocks, rows, cols, strict=True):
        expected[0, row : row + side, col : col + side] += block

    def call(zeros, **given):
        weights = copy_of(zeros)
        co.block_update(weights, **given)
        return weights

    arrays = dice.laid_out(blocks=blocks, weight_indices=0 * rows, rows=rows, cols=cols)
    arrays["zeros"] = np.zeros(expected.shape, dtype), {}
    return Case(f"block_update {side} {dtype}", arrays, call, expected, waits=True)


def _sparse(dice):
    dtype, (inputs, outputs) = dice.pick(*_FLOATS), (dice.pick(5, 16, 64) for _ in range(2))
    layer = sparse_cases.Case(density=dice.pick(0.05, 0.2), seed=dice.size(999))
    x, w = dice.values(dtype, len(layer.sites), inputs), dice.values(dtype, outputs, 3, 3, 3, inputs)
    forward, grad_input, _ = layer.expected(layer.sites, x, w, np.ones((len(x), outputs))).values()
    return Case(
        f"sparse.conv {x.shape} {w.shape} {dtype}",
        dice.laid_out(coords=layer.sites, features=x, weight=w),
        lambda coords, **given: co.sparse.conv(**given, kmap=layer.build_map(coords)),
        forward,
        ("features", grad_input),
        waits=True,
    )


def _through_the_pinned_pool(dice):
    return _product(dice, dice.pick(F16, F32), (), 2000 + dice.size(999), 192, 256)


_MAKERS = (
    *[_gemm, _convolution] * 5,
    *[_gather, _groups, _sparse] * 2,
    _long_sum,
    _reduction,
    _scatter,
    _blocks,
    _through_the_pinned_pool,
)


def random_cases(count, seed):
    return [_MAKERS[number % len(_MAKERS)](_Dice((seed, number))) for number in range(count)]
