"""Calls of the indexed and grouped ops, on small integers between guard bands, with what float64 expects.

`results` yields pairs of an actual and an expected array. Each call is made twice, so that the second is warm.
"""

from dataclasses import dataclass, field

import numpy as np

import cutlass_ops as co

from .guarded import Guarded
from .oracle import F16, F32, assert_exact, integers, product, wide

WILD = (-2, -(2**31), 2**31 - 1, 2**32, 2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63))
"""Some would be valid if cut to 32 bits."""


@dataclass(frozen=True, kw_only=True)
class _Case:
    layout: dict = field(default_factory=dict)
    """For Guarded."""
    column_major: tuple = ()
    epilogue: tuple = ()
    index_type: type = np.int64
    wild: bool = False
    seed: int = 0
    keywords: dict = field(default_factory=dict)

    def guarded(self, library, name, values):
        order = "column" if name in self.column_major and values.ndim > 1 else "row"
        return Guarded(library, values, order=order, **self.layout)

    def spoiled(self, random, indices, limit):
        """With some wild ones, if the case asks for them."""
        bounds = np.iinfo(self.index_type)
        wild = [limit, limit + 1, *(index for index in WILD if bounds.min <= index <= bounds.max)]
        is_wild = self.wild & (random.random(len(indices)) < 0.3)
        return np.where(is_wild, random.choice(wild, len(indices)), indices).astype(self.index_type)

    def terms(self, random, dtype, shapes):
        """Arrays for the epilogue, and its other keywords."""
        arrays = {
            name: integers(random, shape, dtype if name == "c" else F32)
            for name, shape in shapes.items()
            if name in self.epilogue
        }
        others = {"alpha": 2, "beta": -1} if "c" in arrays else {}
        return arrays, others | ({"activation": "relu"} if "relu" in self.epilogue and dtype.kind != "c" else {})

    def run_and_check(self, library):
        for actual, expected in self.results(library):
            assert_exact(actual, expected)


def _result_type(dtype):
    return F32 if dtype.itemsize == 1 else dtype


def taken(values, indices):
    if indices is None:
        return wide(values)
    exists = (indices >= 0) & (indices < len(values))
    padded = np.concatenate([wide(values), np.zeros((1, values.shape[1]))])
    return padded[np.where(exists, indices, -1)]


@dataclass(frozen=True)
class Gather(_Case):
    """`picked` has a letter for each of a, b and out that takes indices."""

    sizes: tuple
    picked: str
    dtype: np.dtype = F16
    trans_a: bool = False
    accumulate: bool = False

    def _indices(self, random, letter, count):
        """And the number of stored rows."""
        if letter not in self.picked:
            return None, count
        limit = count + 7 if letter == "o" and not self.accumulate else count // 2 + 2
        indices = random.choice(limit, count, replace=limit < count + 7)
        return self.spoiled(random, np.where(random.random(count) < 0.1, -1, indices), limit), limit

    def results(self, library):
        random, (m, n, k) = np.random.default_rng(self.seed), self.sizes
        a_rows, a_limit = self._indices(random, "a", k if self.trans_a else m)
        (b_rows, b_limit), (out_rows, out_limit) = self._indices(random, "b", k), self._indices(random, "o", m)
        a = integers(random, (a_limit, m if self.trans_a else k), self.dtype)
        b = integers(random, (b_limit, n), self.dtype)
        before = integers(random, (out_limit, n), _result_type(self.dtype))
        terms, keywords = self.terms(random, before.dtype, {"c": before.shape, "bias": n})

        picked_terms = {**terms, **({"c": taken(terms["c"], out_rows)} if "c" in terms else {})}
        left = taken(a, a_rows).T if self.trans_a else taken(a, a_rows)
        rows, expected = product(left, taken(b, b_rows), **picked_terms, **keywords), wide(before)
        for row, target in zip(rows, range(m) if out_rows is None else out_rows.tolist(), strict=True):
            if 0 <= target < out_limit:
                expected[target] = row + expected[target] * self.accumulate

        indices = {"a_rows": a_rows, "b_rows": b_rows, "out_rows": out_rows}
        inputs = {name: self.guarded(library, name, values) for name, values in {"a": a, "b": b, **terms}.items()}
        keywords.update({name: library.put(own) for name, own in indices.items() if own is not None}, **self.keywords)
        keywords.update(trans_a=self.trans_a, accumulate=self.accumulate, check_indices=not self.wild)
        for _ in range(2):
            out = self.guarded(library, "out", before)
            co.gather_gemm(**{name: own.array for name, own in inputs.items()}, out=out.array, **keywords)
            yield out.read(), expected
        for own in inputs.values():
            own.assert_unchanged()


@dataclass(frozen=True)
class Ragged(_Case):
    """`spare` rows follow the last group."""

    group_rows: tuple
    n: int
    k: int
    dtype: np.dtype = F16
    spare: int = 0

    def results(self, library):
        random, groups = np.random.default_rng(self.seed), len(self.group_rows)
        m, ends = sum(self.group_rows) + self.spare, np.cumsum(self.group_rows).astype(self.index_type)
        a, b = integers(random, (m, self.k), self.dtype), integers(random, (groups, self.k, self.n), self.dtype)
        shapes = {"c": (m, self.n), "bias": (groups, self.n), "scale_a": m, "scale_b": (groups, self.n)}
        terms, keywords = self.terms(random, _result_type(self.dtype), shapes)

        group_of_row = np.searchsorted(ends, np.arange(m), side="right")
        expected = np.zeros((m, self.n), wide(a).dtype)
        for group in range(groups + 1):
            rows, own = group_of_row == group, min(group, groups - 1)
            own_terms = {name: x[own] if name in ("bias", "scale_b") else x[rows] for name, x in terms.items()}
            expected[rows] = product(wide(a)[rows] * (group < groups), b[own], **own_terms, **keywords)
        if self.wild:
            ends[[0, -1]], expected[:] = (np.iinfo(self.index_type).min, np.iinfo(self.index_type).max), np.nan

        inputs = {name: self.guarded(library, name, values) for name, values in {"a": a, "b": b, **terms}.items()}
        keywords.update({name: own.array for name, own in inputs.items()}, offsets=library.put(ends), **self.keywords)
        result = library.get(co.grouped_gemm(**keywords))
        yield result, expected
        for _ in range(2):
            out = self.guarded(library, "out", np.full_like(result, 77))
            co.grouped_gemm(**keywords, out=out.array)
            yield out.read(), expected
        for own in inputs.values():
            own.assert_unchanged()


@dataclass(frozen=True)
class Listed(_Case):
    """`members` has m, n and k of each."""

    members: tuple
    dtype: np.dtype = F16

    def results(self, library):
        random, lists, expected = np.random.default_rng(self.seed), {}, []
        for m, n, k in self.members:
            shapes = {"c": (m, n), "bias": n, "scale_a": m, "scale_b": n}
            terms, keywords = self.terms(random, _result_type(self.dtype), shapes)
            values = {"a": integers(random, (m, k), self.dtype), "b": integers(random, (k, n), self.dtype), **terms}
            expected.append(product(**values, **keywords))
            for name, own in values.items():
                lists.setdefault(name, []).append(self.guarded(library, name, own))

        keywords.update({name: [own.array for own in column] for name, column in lists.items()}, **self.keywords)
        for _ in range(2):
            results = co.grouped_gemm(**keywords)
            assert all(map(library.owns, results))
            yield from zip(map(library.get, results), expected, strict=True)
            outs = [self.guarded(library, "out", np.full_like(library.get(result), 77)) for result in results]
            co.grouped_gemm(**keywords, out=[out.array for out in outs])
            yield from zip((out.read() for out in outs), expected, strict=True)
        for column in lists.values():
            for own in column:
                own.assert_unchanged()


@dataclass(frozen=True)
class Blocks(_Case):
    """Blocks of one shape go in one array, and so do matrices; others in a list. Many of the blocks overlap."""

    shapes: tuple
    dtype: np.dtype = F16
    block_dtype: np.dtype | None = None
    matrices: tuple = ((70, 90), (131, 67), (64, 64))
    step: int = 1
    """Blocks start on a multiple of it."""

    def _given(self, library, name, matrices):
        if len({matrix.shape for matrix in matrices}) == 1:
            stack = self.guarded(library, name, np.stack(matrices))
            return stack.array, lambda: list(stack.read())
        each = [self.guarded(library, name, matrix) for matrix in matrices]
        return [own.array for own in each], lambda: [own.read() for own in each]

    def results(self, library):
        random = np.random.default_rng(self.seed)
        before = [integers(random, shape, self.dtype) for shape in self.matrices]
        blocks = [integers(random, shape, self.block_dtype or self.dtype) for shape in self.shapes]
        which = random.integers(len(before), size=len(blocks))
        room = np.array(self.matrices)[which] - self.shapes
        rows, cols = (random.integers(room + 1) // self.step * self.step).T
        which, rows, cols = (
            self.spoiled(random, own, limit) for own, limit in ((which, len(before)), (rows, 131), (cols, 90))
        )
        expected, alpha = list(map(wide, before)), self.keywords.get("alpha", -2)
        for block, index, row, col in zip(blocks, which.tolist(), rows.tolist(), cols.tolist(), strict=True):
            (height, width), matrix = block.shape, expected[index % len(before)]
            if 0 <= index < len(before) and 0 <= row <= len(matrix) - height and 0 <= col <= matrix.shape[1] - width:
                matrix[row : row + height, col : col + width] += alpha * wide(block)

        added, read_blocks = self._given(library, "blocks", blocks)
        for _ in range(2):
            weights, read = self._given(library, "weights", before)
            indices = map(library.put, (which, rows, cols))
            co.block_update(weights, added, *indices, alpha=alpha, check_indices=not self.wild)
            yield from zip(read(), expected, strict=True)
        yield from zip(read_blocks(), map(wide, blocks), strict=True)


def random_traits(random, names):
    """What all kinds of case have, drawn at random; and a function that draws one of its arguments."""

    def pick(*options):
        return options[random.integers(len(options))]

    traits = {
        "layout": pick({}, {}, {}, {"align": 1, "pad": 0}, {"shift": 1}, {"shift": 2, "pad": 2}, {"step": 2}),
        "column_major": tuple(name for name in names if random.random() < 0.25),
        "index_type": pick(np.int32, np.int64),
        "seed": int(random.integers(1000)),
    }
    return traits, pick
