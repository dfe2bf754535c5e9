"""Calls of every op on small integers, whose exact results NumPy gives without any of the library's lowering."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import ndimage, signal, sparse
from ..ops.block_update import block_update
from ..ops.conv import conv1d, conv2d, conv_grad_input, conv_grad_weight, conv_transpose1d
from ..ops.einsum import einsum
from ..ops.epilogues.reductions import TopK
from ..ops.gather_gemm import gather_gemm
from ..ops.gemm import gemm
from ..ops.grouped_gemm import grouped_gemm
from ..problems import dtypes
from ..sparse.segment_building import samples_of

_FLOATS = "float16", "bfloat16", "float32", "float64"
_PRODUCT_TYPES = [
    *((name, "full") for name in (*_FLOATS, "complex64", "complex128", "int8", "float8_e4m3fn", "float8_e5m2")),
    ("float32", "fma"),
    ("float32", "tf32"),
]
_PRODUCT_SIZES = {"large": (1024, 1024, 512), "ragged": (131, 77, 203), "long": (40, 24, 20000)}
_CONVERTING_TILES = (
    *((dtype, "32x32_convert") for dtype in ("float16", "float32", "complex64", "complex128")),
    ("int32", "32x32_convert_fma"),
)
_EINSUMS = {
    "matrix times vector": ("ik,k->i", (300, 1000), (1000,)),
    "tiny matrices": ("bik,bkj->bij", (500, 3, 3), (500, 3, 3)),
    "permuted axes": ("ikac,kbcj->ijab", (12, 8, 12, 16), (8, 12, 16, 12)),
}
_LAYERS = {"3x3": (64, 64, 1, 1), "stem": (3, 32, 2, 1), "depthwise": (32, 32, 1, 32)}
"""Channels in and out, stride and groups."""


class ExactCase(NamedTuple):
    title: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    exact: np.ndarray
    """In float64 or complex128. Every sum fits the accumulators, so a right result is this, rounded once."""

    def result(self) -> np.ndarray:
        """Makes the call. An array that it adds to is left as it was."""
        if self.function is block_update:
            block_update(weights := self.arguments[0].copy(), *self.arguments[1:])
            return weights
        keywords = {name: value.copy() if name == "out" else value for name, value in self.keywords.items()}
        result = self.function(*self.arguments, **keywords)
        result = result[0] if isinstance(result, tuple) else result
        return np.concatenate(result) if isinstance(result, list) else result


class _Integers:
    """Draws arrays of small integers."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def __call__(self, dtype: str, *shape: int) -> np.ndarray:
        real, imaginary = self.random.integers(-3, 4, (2, *shape))
        return (real + 1j * imaginary if "complex" in dtype else real).astype(dtypes.numpy_dtype(dtype))


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _products(draw: _Integers) -> Iterator[ExactCase]:
    for (dtype, precision), (name, (m, n, k)) in itertools.product(_PRODUCT_TYPES, _PRODUCT_SIZES.items()):
        a, b, keywords = draw(dtype, m, k), draw(dtype, n, k).T, dict[str, Any](precision=precision)
        if dtype == "float32" and precision != "tf32" and name == "large":  # bits that bfloat16 and tf32 would lose
            a = a * 2049
        exact = _wide(a) @ _wide(b)
        if name == "ragged":
            keywords |= {"bias": (bias := draw("float32", n)), "alpha": 2}
            b, exact = np.ascontiguousarray(b), 2 * exact + bias
        yield ExactCase(f"{name} product, {dtype}, {precision}", gemm, (a, b), keywords, exact)


def _contractions(draw: _Integers) -> Iterator[ExactCase]:
    for dtype, (name, (subscripts, *shapes)) in itertools.product(("float16", "complex64", "int32"), _EINSUMS.items()):
        a, b = (draw(dtype, *shape) for shape in shapes)
        yield ExactCase(f"{name}, {dtype}", einsum, (subscripts, a, b), {}, np.einsum(subscripts, _wide(a), _wide(b)))
    for dtype, tile in _CONVERTING_TILES:
        a, b = draw(dtype, 70, 90), draw("int8" if dtype == "float16" else dtype, 90, 52)
        yield ExactCase(f"converting tile, {dtype}", gemm, (a, b), {"tile": tile}, _wide(a) @ _wide(b))
    x = draw("complex128", 1100, 360)
    yield ExactCase("Gram product", gemm, (x.T, x), {"conj_a": True}, x.T.conj() @ x)


def _fused(draw: _Integers) -> Iterator[ExactCase]:
    """The float16 products have enough tiles to be reduced inside their kernels, and the others are stored."""
    for dtype, m in ("float16", 6000), ("float32", 70):
        a, b, norms = draw(dtype, m, 32), draw(dtype, 700, 32).T, draw("float32", 700)
        exact = norms - 2 * _wide(a) @ _wide(b)
        keywords = {"epilogue": lambda acc, norms: norms - 2 * acc, "epilogue_args": (norms,), "out_dtype": "float32"}
        results = {None: exact, "sum": exact.sum(1), "argmin": exact.argmin(1), TopK(5, False): np.sort(exact)[:, :5]}
        for reduce, own in results.items():
            yield ExactCase(f"function, reduce={reduce}, {dtype}", gemm, (a, b), keywords | {"reduce": reduce}, own)


def _convolutions(draw: _Integers) -> Iterator[ExactCase]:
    for dtype, (name, (inputs, outputs, stride, groups)) in itertools.product(_FLOATS, _LAYERS.items()):
        side = 17 // stride + 17 % stride
        x, w = draw(dtype, 4, 17, 17, inputs), draw(dtype, outputs, 3, 3, inputs // groups)
        dy = draw(dtype, 4, side, side, outputs)
        # A grouped filter is a dense one that is zero between the groups.
        group_of = [np.arange(channels) * groups // channels for channels in (outputs, inputs)]
        is_linked = (group_of[0][:, None] == group_of[1])[:, None, None]
        dense, padded = np.tile(_wide(w), groups) * is_linked, np.pad(_wide(x), [(0, 0), (1, 1), (1, 1), (0, 0)])
        y, dx, dw = np.zeros(dy.shape), np.zeros(padded.shape), np.zeros(dense.shape)
        for i, j in np.ndindex(3, 3):
            window = np.s_[:, i : i + 17 : stride, j : j + 17 : stride]
            y += padded[window] @ dense[:, i, j].T
            dx[window] += _wide(dy) @ dense[:, i, j]
            dw[:, i, j] = np.tensordot(_wide(dy), padded[window], ((0, 1, 2), (0, 1, 2)))
        dw = dw[np.broadcast_to(is_linked, dw.shape)].reshape(w.shape)
        keywords, title = {"stride": stride, "padding": 1, "groups": groups, "layout": "NHWC"}, f"{name} layer, {dtype}"
        yield ExactCase(f"{title}, forward", conv2d, (x, w), keywords | {"activation": "relu"}, y.clip(0))
        yield ExactCase(f"{title}, input gradient", conv_grad_input, (x.shape, w, dy), keywords, dx[:, 1:-1, 1:-1])
        yield ExactCase(f"{title}, weight gradient", conv_grad_weight, (x, w.shape, dy), keywords, dw)


def _long_strides_and_padding(draw: _Integers) -> Iterator[ExactCase]:
    x, w = draw("float16", 1, 64, 50), draw("float16", 64, 1, 128)
    exact = (_wide(x[0]).T @ _wide(w[:, 0])).reshape(1, 1, -1)
    yield ExactCase("transposed layer with a long stride", conv_transpose1d, (x, w), {"stride": 128}, exact)
    x, w, keywords = draw("float16", 1, 1, 99), draw("float16", 1, 1, 3), {"padding": 1, "padding_mode": "circular"}
    exact = sum(np.roll(_wide(x), 1 - tap) * own for tap, own in enumerate(w.flat))
    yield ExactCase("circular padding, forward", conv1d, (x, w), keywords, np.asarray(exact))
    yield ExactCase(
        "circular padding, input gradient", conv_grad_input, (x.shape, w[..., ::-1], x), keywords, np.asarray(exact)
    )


def _filters(draw: _Integers) -> Iterator[ExactCase]:
    for dtype, taps in ("float32", 5), ("float32", 700), ("float64", 5), ("complex64", 5), ("int32", 5):
        x, w = draw(dtype, 20000), draw(dtype, taps)
        yield ExactCase(
            f"filter of {taps} taps, {dtype}", signal.convolve, (x, w), {"method": "direct"}, np.convolve(_wide(x), w)
        )
    x, w = draw("float32", 300), draw("float32", 20)
    yield ExactCase(
        "resampling", signal.upfirdn, (w, x, 3, 2), {}, np.convolve(np.kron(_wide(x), [1, 0, 0])[:-2], w)[::2]
    )
    x = np.tile(x, (40, 1))
    yield ExactCase("Gaussian along constant columns", ndimage.gaussian_filter1d, (x, 1, 0), {}, _wide(x))


def _indexed(draw: _Integers) -> Iterator[ExactCase]:
    rows, ends = draw.random.integers(300, size=500), np.array([90, 90, 300])
    for dtype in ("float16", "float32"):
        a, b, out = draw(dtype, 300, 64), draw(dtype, 3, 64, 48), draw(dtype, 300, 48)
        np.add.at(exact := _wide(out), rows[::-1], _wide(a)[rows] @ _wide(b[0]))
        keywords = {"a_rows": rows, "out_rows": rows[::-1], "out": out, "accumulate": True}
        yield ExactCase(f"gather and scatter-add, {dtype}", gather_gemm, (a, b[0]), keywords, exact)
        groups = np.split(a, ends[:-1])
        exact = np.concatenate([_wide(group) @ _wide(weight) for group, weight in zip(groups, b, strict=True)])
        yield ExactCase(f"groups with offsets, {dtype}", grouped_gemm, (a, b), {"offsets": ends}, exact)
        yield ExactCase(f"list of products, {dtype}", grouped_gemm, (groups, list(b)), {}, exact)
        blocks, corners, exact = draw(dtype, 20, 8, 8), draw.random.integers((3, 56, 40), size=(20, 3)), _wide(b)
        for block, (weight, row, column) in zip(blocks, corners, strict=True):
            exact[weight, row : row + 8, column : column + 8] += block
        yield ExactCase(f"block update, {dtype}", block_update, (b, blocks, *corners.T), {}, exact)


def _sparse_layers(draw: _Integers) -> Iterator[ExactCase]:
    sites = np.argwhere(draw.random.random((1, 12, 12, 12)) < 0.3).astype(np.int32)
    for kind, stride, names in (("submanifold", 1, _FLOATS), ("regular", 2, ["float16"])):
        kmap = sparse.build_map(sites, (12, 12, 12), 3, stride=stride, padding=1, kind=kind)
        taps = sites[None, :, 1:] - stride * np.asarray(kmap.out_coords)[:, None, 1:] + 1
        targets, sources = np.nonzero(((taps >= 0) & (taps < 3)).all(axis=-1))
        tap_of_pair = np.ravel_multi_index(tuple(taps[targets, sources].T), (3, 3, 3))
        for dtype in names:
            x, w, dy = draw(dtype, len(sites), 32), draw(dtype, 16, 3, 3, 3, 32), draw(dtype, kmap.out_count, 16)
            y, dx, dw = np.zeros(dy.shape), np.zeros(x.shape), np.zeros((27, 16, 32))
            for tap, matrix in enumerate(_wide(w).reshape(16, 27, 32).swapaxes(0, 1)):
                to, of = targets[tap_of_pair == tap], sources[tap_of_pair == tap]
                y[to] += _wide(x[of]) @ matrix.T
                dx[of] += _wide(dy[to]) @ matrix
                dw[tap] = _wide(dy[to]).T @ _wide(x[of])
            title, by_filter = f"sparse {kind} layer, {dtype}", dw.swapaxes(0, 1).reshape(w.shape)
            yield ExactCase(f"{title}, forward", sparse.conv, (x, w, kmap), {}, y)
            if stride == 1 and dtype == "float16":
                yield ExactCase(f"{title}, taps in groups", sparse.conv, (x, w, kmap), {"split_k": 3}, y)
            yield ExactCase(f"{title}, input gradient", sparse.conv_grad_input, (w, dy, kmap), {}, dx)
            yield ExactCase(f"{title}, weight gradient", sparse.conv_grad_weight, (x, dy, kmap), {}, by_filter)


def _sparse_pooling(draw: _Integers) -> Iterator[ExactCase]:
    """Over windows of two sites, and over samples that are long enough to be tallied in chunks."""
    sites, batch = np.argwhere(np.ones((1, 5000))), draw.random.integers(3, size=5000)
    windows = sparse.build_map(sites, [5000], 2, stride=2, kind="regular")
    for name, kmap, groups in (("windows", windows, sites[:, 1] // 2), ("samples", samples_of(batch, 3), batch)):
        x, dy = draw("float16", 5000, 8), draw("float16", kmap.out_count, 8)
        sums, peaks = np.zeros(dy.shape), np.full(dy.shape, -np.inf)
        np.add.at(sums, groups, x)
        np.maximum.at(peaks, groups, x)
        yield ExactCase(f"sums of {name}", sparse.pool, (x, kmap, "sum"), {}, sums)
        yield ExactCase(f"maxima of {name}", sparse.pool, (x, kmap, "max"), {}, peaks)
        yield ExactCase(f"sums of {name}, gradient", sparse.pool_grad, (dy, kmap, "sum"), {}, _wide(dy)[groups])


def exact_cases() -> list[ExactCase]:
    """The same cases on every run. It builds the sparse layers' maps, on the GPU if there is one."""
    draw = _Integers()
    kinds = (
        _products,
        _contractions,
        _fused,
        _convolutions,
        _long_strides_and_padding,
        _filters,
        _indexed,
        _sparse_layers,
        _sparse_pooling,
    )
    return [case for kind in kinds for case in kind(draw)]
