"""Sparse convolutions on small integers between guard bands, with what torch's dense float64 convolution gives."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

import cutlass_ops as co

from .guarded import Guarded, poisoned
from .oracle import F16, assert_exact, integers, wide

PASSES = ("forward", "grad_input", "grad_weight")


def random_sites(random, sides, density, batch=2):
    """In no order, and denser towards one end, so that tiles differ in their taps."""
    is_active = random.random((batch, *sides)) < density * np.linspace(0.1, 1.9, sides[-1])
    return random.permutation(np.argwhere(is_active)).astype(np.int32)


def densified(values, sites, sides, batch=2):
    grid = values.new_zeros(batch, *sides, values.shape[1])
    return grid.index_put(tuple(torch.as_tensor(sites).long().T), values).movedim(-1, 1)


def at_sites(grid, sites):
    return grid.movedim(1, -1)[tuple(torch.as_tensor(sites).long().T)]


@dataclass(frozen=True)
class Case:
    sides: tuple = (7, 11, 13)
    inputs: int = 16
    outputs: int = 24
    taps: tuple | int = 3
    kind: str = "submanifold"
    stride: tuple | int = 1
    padding: tuple | int = 0
    dilation: tuple | int = 1
    output_padding: tuple | int = 0
    inverse: bool = False
    density: float = 0.2
    dtype: np.dtype = F16
    epilogue: tuple = ()
    order: str = "row"
    layout: dict = field(default_factory=dict)
    keywords: dict = field(default_factory=dict)
    seed: int = 0

    def _each(self, value):
        return tuple(np.broadcast_to(value, len(self.sides)).tolist())

    @property
    def sites(self):
        return random_sites(np.random.default_rng(self.seed), self.sides, self.density)

    def build_map(self, coords):
        steps = {name: getattr(self, name) for name in ("stride", "padding", "dilation", "output_padding", "kind")}
        return co.sparse.build_map(coords, self.sides, self.taps, **steps)

    def dense(self, grid, weight):
        """The layer itself, never its inverse."""
        stride, padding, dilation, taps = map(self._each, (self.stride, self.padding, self.dilation, self.taps))
        if self.kind == "transposed":
            transposed = getattr(functional, f"conv_transpose{len(self.sides)}d")
            filters = weight.movedim(-1, 0)
            return transposed(grid, filters, None, stride, padding, self._each(self.output_padding), 1, dilation)
        if self.kind == "submanifold":
            padding = tuple(count // 2 * step for count, step in zip(taps, dilation, strict=True))
        return getattr(functional, f"conv{len(self.sides)}d")(
            grid, weight.movedim(-1, 1), None, stride, padding, dilation
        )

    def touched(self):
        """The output's sides, and its active sites in sorted order."""
        occupied = densified(torch.ones(len(self.sites), 1), self.sites, self.sides)
        counts = self.dense(occupied, torch.ones(1, *self._each(self.taps), 1))[:, 0]
        return tuple(counts.shape[1:]), (occupied[:, 0] if self.kind == "submanifold" else counts).nonzero().numpy()

    def expected(self, out_sites, features, weight, gradient):
        """For each pass. An inverse layer is the adjoint of the one with its filter's channels exchanged."""
        x, w, g = (torch.from_numpy(wide(values)) for values in (features, weight, gradient))
        if self.inverse:
            x, w, g = g, w.transpose(0, -1), x
        result = at_sites(
            self.dense(densified(x.requires_grad_(), self.sites, self.sides), w.requires_grad_()), out_sites
        )
        for_x, for_w = torch.autograd.grad(result, (x, w), g)
        found = (for_x, result, for_w.transpose(0, -1)) if self.inverse else (result, for_x, for_w)
        return dict(zip(PASSES, (tensor.detach().numpy() for tensor in found), strict=True))

    def results(self, library, passes=PASSES):
        """Pairs of an actual and an expected array: cold, warm, and into an array that is given."""
        random, kmap = np.random.default_rng(self.seed + 1), self.build_map(library.put(self.sites))
        out_sites = library.get(kmap.out_coords)
        kmap = kmap.inverse() if self.inverse else kmap
        shapes = (kmap.in_count, self.inputs), (self.outputs, *self._each(self.taps), self.inputs)
        values = [integers(random, shape, self.dtype) for shape in (*shapes, (kmap.out_count, self.outputs))]
        x, w, g = arrays = [Guarded(library, own, self.order, **self.layout) for own in values]
        expected = self.expected(out_sites, *values)
        calls = {
            "forward": (co.sparse.conv, x.array, w.array),
            "grad_input": (co.sparse.conv_grad_input, w.array, g.array),
            "grad_weight": (co.sparse.conv_grad_weight, x.array, g.array),
        }
        for name in passes:
            (op, *factors), keywords, total = calls[name], dict(self.keywords), expected[name]
            if "c" in self.epilogue:
                c = integers(random, total.shape, self.dtype)
                keywords.update(c=Guarded(library, c, self.order, **self.layout).array, alpha=2, beta=-1)
                total = 2 * total - wide(c)
            if "bias" in self.epilogue and name == "forward":
                bias = integers(random, self.outputs, self.dtype)
                keywords.update(bias=library.put(bias), activation="relu")
                total = np.maximum(total + wide(bias), 0)
            for _ in range(2):
                yield library.get(result := op(*factors, kmap, **keywords)), total
            out = poisoned(library, total.shape, library.get(result).dtype, order=self.order, **self.layout)
            op(*factors, kmap, **keywords, out=out.array)
            yield out.read(), total
        for array in arrays:
            array.assert_unchanged()

    def run_and_check(self, library, passes=PASSES):
        for actual, expected in self.results(library, passes):
            assert_exact(actual, expected)


def random_geometry(seed):
    random = np.random.default_rng(seed)
    axes, kind = random.choice([1, 2, 3, 3]), str(random.choice(["submanifold", "regular", "transposed"]))

    def each(*choices):
        return tuple(random.choice(choices, axes).tolist())

    sides, dilation = {1: (300,), 2: (23, 31), 3: (9, 11, 14)}[axes], each(1, 1, 2)
    common = {"sides": sides, "kind": kind, "dilation": dilation, "inverse": random.random() < 0.3, "seed": seed}
    common["density"] = random.choice([0.03, 0.2, 0.5])
    if kind == "submanifold":
        return Case(taps=each(1, 3, 3, 5), **common)
    stride = each(1, 2, 2, 3)
    added = tuple(int(random.integers(step)) * (kind == "transposed") for step in stride)
    return Case(taps=each(1, 2, 3, 4), stride=stride, padding=each(0, 1, 2), output_padding=added, **common)
