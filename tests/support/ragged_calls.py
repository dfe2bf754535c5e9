"""What test_sanitizer.py runs: every loader, epilogue and helper kernel, with no pool or padding to hide an overrun."""

import contextlib
import itertools
import sys
from dataclasses import replace

import numpy as np
import scipy.ndimage

import cutlass_ops as co
from cutlass_ops.planning import gram, residue_family
from support import filter_cases, sparse_cases
from support.conv_cases import Case
from support.epilogue_cases import reduced
from support.families import own_tile
from support.indexed_cases import Blocks, Gather, Listed, Ragged
from support.libraries import LIBRARIES
from support.oracle import C64, C128, E4M3, F16, F32, F64, I8, I32, assert_exact, integers, product, wide

SCALES = "scale_a scale_b"
# dtype, (m, n, k), which of a and b are column-major, tile, split_k, the epilogue's arrays
PRODUCTS = (
    (F16, (1, 13, 37), "", None, None, ""),
    (F16, (67, 45, 0), "", None, None, "c"),
    (F16, (259, 301, 203), "", "128x256_m2", 1, "bias"),
    (F16, (136, 200, 328), "ab", "192x96_n2_swap", 1, "c"),
    (F16, (2503, 2501, 72), "b", "128x128", 1, "c"),
    (F16, (5, 131, 1001), "", "64x8_k4_half_swap_inplace", 4, "bias"),
    (F16, (131, 67, 333), "b", "128x64_inplace", 1, ""),
    (F16, (70, 132, 250), "", "64x64_inplace", 3, "c"),
    (F16, (130, 72, 520), "a", "64x64_m2_k2", 4, "bias"),
    (I8, (3, 5, 20), "", None, None, SCALES),
    (E4M3, (3, 5, 20), "", None, None, SCALES),
    (E4M3, (257, 72, 136), "a", None, None, SCALES),
    (F32, (67, 45, 131), "", "64x64", None, SCALES),
    (F32, (67, 45, 131), "ab", "32x32_fma", None, SCALES),
    (F64, (1, 37, 131), "b", None, None, SCALES),
    (C64, (35, 21, 67), "a", "64x64_portable", None, SCALES),
    (F16, (67, 46, 130), "", "64x64_portable", None, SCALES),
)


# Im2col and the filter's taps by TMA, im2col by threads, copies of images, BF16x3, and the direct kernels.
CONVOLUTIONS = (
    Case((9, 11), (3, 2), 64, 72, stride=(2, 1), padding=((1, 0), (2, 1)), flip=True, epilogue=("bias", "c")),
    Case((13, 10), (3, 3), 3, 9, padding=1, memory="first"),
    Case((5, 4, 23), (2, 1, 3), 24, 16, groups=2, stride=(1, 1, 9), dilation=2, padding=1),
    Case((37,), (3,), 64, 56, dtype=F32, keywords={"tile": own_tile("64x64")}),
    Case((7, 9), (3, 3), 1, 1, groups=12, padding=1),
    Case((7, 9), (2, 5), 4, 4, groups=3, stride=2, padding=2),
)

INDEXED = (
    Gather((131, 72, 136), "ao", wild=True, epilogue=("c", "bias")),
    Gather((131, 72, 136), "abo", trans_a=True, wild=True, accumulate=True, keywords={"split_k": 2}),
    Gather((67, 45, 37), "abo", wild=True, accumulate=True),
    Gather((67, 45, 131), "abo", F32, wild=True, keywords={"tile": own_tile("64x64")}),
    Gather((35, 21, 67), "abo", F64, trans_a=True, wild=True),
    Ragged((70, 0, 131, 1), 72, 136, wild=True, epilogue=("bias", "scale_a", "scale_b")),
    Ragged((70, 0, 131, 1), 21, 35, C64, wild=True, epilogue=("bias",)),
    Listed(((70, 72, 136), (0, 8, 8), (131, 264, 8)), epilogue=("bias",)),
    Listed(((70, 45, 37), (3, 131, 67), (9, 9, 0))),
    Blocks(((5, 7),) * 20, wild=True),
    Blocks(((16, 24), (1, 1), (9, 33)), F32, wild=True),
    Blocks(((2, 3),) * 50, matrices=((4, 4), (4, 5)) * 169, wild=True),
)

SPARSE = (
    sparse_cases.Case(inputs=5, outputs=72, taps=5, epilogue=("bias", "c")),
    sparse_cases.Case(inputs=64, outputs=40, kind="regular", stride=2, dtype=F32, keywords={"tile": own_tile("64x64")}),
    sparse_cases.Case((9, 31), 3, 7, 2, "transposed", stride=2, dtype=F64),
    sparse_cases.Case(inputs=64, keywords={"split_k": 3}),
)


def products(library):
    """Each result, with what it should be."""
    random = np.random.default_rng(0)

    for dtype, (m, n, k), column_major, tile, split_k, terms in PRODUCTS:
        values = {"a": integers(random, (m, k), dtype), "b": integers(random, (k, n), dtype)}
        shapes = {"c": (m, n), "bias": n, "scale_a": m, "scale_b": n}
        values.update({name: integers(random, shapes[name], F32) for name in terms.split()})
        arrays = {
            name: library.put(x.T).T if name in set(column_major) else library.put(x) for name, x in values.items()
        }
        yield library.get(co.gemm(**arrays, tile=own_tile(tile), split_k=split_k)), product(**values)


def convolutions(library):
    for case, role in itertools.product(CONVOLUTIONS, ("forward", "grad_input", "grad_weight")):
        op, arguments, keywords, _, expected = replace(case, band=0).call(role, library)
        yield library.get(op(*arguments, **keywords)), expected


def indexed(library):
    """Wild indices and offsets, of which no kernel may follow one."""
    for case in INDEXED:
        yield from replace(case, layout={**case.layout, "band": 0, "align": 1, "pad": 0}).results(library)


def sparse(library):
    for case in SPARSE:
        yield from replace(case, layout={"band": 0, "align": 1, "pad": 0}).results(library)
    table, keys = co.sparse.HashTable("int64", "int64", 301), np.arange(-1, 300)
    table.insert(library.put(keys), library.put(keys))
    with contextlib.suppress(ValueError):
        table.insert(library.put(keys + 7))
    table.insert_exist_keys(library.put(keys + 7), library.put(keys)), table.assign_arange_()
    yield library.get(table.query(library.put(keys))[0]), keys + 1


def voxels_and_pooling(library):
    """Points outside the bounds, voxels of one point and of thousands, and maps of four axes."""
    random = np.random.default_rng(0)
    for count, size in ((1, 1), (777, 1), (9001, 8)):
        points = random.integers(0, 10, (count, 5)).astype(F32)
        points[0, :3] = 0
        voxels = co.sparse.voxelize(library.put(points), size, bounds=(0, 8), reduce="sum")
        numbers, sums = library.get(voxels.point_to_voxel), np.zeros(voxels.features.shape)
        yield numbers < 0, (points[:, :3] >= 8).any(axis=1)
        np.add.at(sums, numbers[numbers >= 0], points[numbers >= 0])
        yield library.get(voxels.features), sums
        yield np.array(co.sparse.voxelize(library.put(points), size).origin), np.zeros(3)
    for axes, channels, dtype in ((1, 3, F32), (4, 8, F16)):
        coords = np.argwhere(random.random((2, *[6] * axes)) < 0.4)
        kmap = co.sparse.build_map(library.put(coords), [6] * axes, 2, stride=2, kind="regular")
        x = integers(random, (len(coords), channels), dtype)
        is_member = (library.get(kmap.out_coords)[:, None] == coords // [1, *[2] * axes]).all(axis=2)
        peaks = co.sparse.pool(library.put(x), kmap)
        yield library.get(peaks), (expected := np.where(is_member[..., None], x, -np.inf).max(axis=1))
        yield library.get(co.sparse.pool_grad(peaks, kmap, "sum")), is_member.T @ expected
        zeros = co.sparse.pool_grad(0 * peaks, kmap, features=library.put(x))
        yield library.get(zeros), np.zeros(x.shape)


# Thin tiles with and without a split, folds along k, sums, and copies with and without a transposition.
CONTRACTIONS = (
    (F16, "k,k->", (70_001,), (70_001,)),
    (F32, "ik,k->i", (131, 333), (333,)),
    (F16, "k,kj->j", (2001,), (2001, 136)),
    (C64, "bik,bkj->bij", (301, 3, 5), (301, 5, 7)),
    (np.dtype("int64"), "ik,kj->ij", (67, 45), (45, 37)),
    (F64, "aibj,ja->bi", (3, 5, 7, 9), (9, 3)),
    (F32, "iji->j", (9, 67, 9)),
    (F16, "akbl,lckd->dbca", (7, 10, 25, 12), (12, 9, 10, 17)),
    (F64, "ikb,kjb->ijb", (70, 72, 5), (72, 66, 5)),
)


CONVERTING = (F32, "16x16_short_convert"), (C64, "64x64_convert"), (C128, "32x64_convert"), (I32, "64x32_convert_fma")
TRIANGLES = (F16, "128x64_inplace"), (F32, "128x160"), (C64, "32x64_convert"), (F64, "128x64_portable")
REDUCTIONS = (
    (F16, None, None),
    (F16, "128x96_inplace", None),
    (F16, "128x128_reduce", "argmin"),
    (F32, "64x64_reduce", co.TopK(7)),
    (F64, "64x64_portable_reduce", "sum"),
    (F32, "32x32_fma", co.TopK(40)),
)


def contractions(library):
    random = np.random.default_rng(0)
    for dtype, subscripts, *shapes in CONTRACTIONS:
        given = [integers(random, shape, dtype) for shape in shapes]
        expected = np.einsum(subscripts, *map(wide, given), optimize=True)
        yield library.get(co.einsum(subscripts, *map(library.put, given))), expected
        out = library.put(np.zeros(expected.shape, dtype))
        yield library.get(co.einsum(subscripts, *map(library.put, given), out=out)), expected
    for dtype, tile in CONVERTING:
        a, b = integers(random, (37, 131), dtype), integers(random, (131, 71), dtype)
        a[0], a[0, 0] = 0, 2.0**-130 * (np.dtype(dtype).kind != "i")  # which the split leaves to its fallback
        yield library.get(co.gemm(library.put(a), library.put(b), tile=tile)), product(a, b)
    gram.LEAST_WORK = gram.LEAST_DEPTH = 1
    for dtype, tile in TRIANGLES:
        x = library.put(given := integers(random, (101, 533), dtype))
        yield library.get(co.gemm(x.T, x, conj_a=True, tile=own_tile(tile))), product(given.T.conj(), given)


def residues(library):
    residue_family._SHORTEST_SIDE_PER_RATE, random = 0, np.random.default_rng(0)
    for dtype in F64, C128:
        a, b = integers(random, (645, 131), dtype), integers(random, (131, 259), dtype)
        a[-1], a[-1, :2], b[0] = 0, (2.0**100, 1), 0  # which the guard leaves to the native kernel
        yield library.get(co.gemm(library.put(a), library.put(b), tile="residues")), product(a, b)


def stream_k(library):
    random = np.random.default_rng(0)
    a, b = integers(random, (901, 37), F64), integers(random, (37, 1003), F64)
    yield library.get(co.gemm(library.put(a), library.put(b), tile="64x64_streamk_portable")), product(a, b)


def reductions(library):
    random = np.random.default_rng(0)
    for dtype, tile, reduce in REDUCTIONS:
        a, b, row, column, c = (
            integers(random, own, dtype) for own in ((131, 40), (40, 523), (131, 1), 523, (131, 523))
        )
        keywords = {"epilogue_args": [library.put(row), library.put(column)], "reduce": reduce}
        if reduce or not tile:
            keywords["c"] = library.put(c)
        found = co.gemm(
            *map(library.put, (a, b)), epilogue=lambda acc, x, y: acc * x + y, tile=own_tile(tile), **keywords
        )
        whole = (product(a, b) + c * ("c" in keywords)) * row + column
        expected = reduced(whole, reduce) if reduce else whole
        yield from (
            zip(map(library.get, found), expected, strict=True)
            if isinstance(found, tuple)
            else [(library.get(found), expected)]
        )


def filters(library):
    for case in map(filter_cases.random_case, range(25)):
        function = getattr(getattr(co, case.module), case.name)
        yield library.get(function(*map(library.put, case.arrays), **case.keywords)), case.expected()
    x, w = (integers(np.random.default_rng(0), own, F32) for own in ((70, 301), (19, 23)))
    x[5, 5] = 2.0**-130  # which tensor cores leave to their fallback
    for tile in "64x128_toeplitz", "1x8192_toeplitz":
        with filter_cases.pinned(tile):
            found = co.ndimage.convolve(library.put(x), library.put(w), output=F16)
        yield library.get(found), scipy.ndimage.convolve(wide(x), w)
    long_stride = Case((5, 70), (3, 19), 3, 40, stride=(2, 16), padding=(1, 7), band=0)
    for case in long_stride, *(replace(long_stride, padding_mode=own) for own in ("reflect", "replicate", "circular")):
        for role in "forward", "grad_input":
            op, arguments, keywords, _, expected = case.call(role, library)
            yield library.get(op(*arguments, **keywords)), expected


def main():
    import cupy

    cupy.cuda.set_allocator(None)
    library = LIBRARIES["cupy"].loaded()
    if sys.argv[1:] == ["overrun"]:
        a, short = library.put(np.ones((8, 8), F16)), library.put(np.ones(63, F16))
        co.gemm(a, a, out=library.view(short, 0, (8, 8), (8, 1)), tile=own_tile("64x8"))
        library.synchronise()
        return
    checked = [assert_exact(result, expected) for result, expected in CALLERS[sys.argv[1]](library)]
    print(f"{len(checked)} calls were right")


CALLERS = {
    caller.__name__: caller
    for caller in (
        products,
        contractions,
        residues,
        stream_k,
        reductions,
        convolutions,
        filters,
        indexed,
        sparse,
        voxels_and_pooling,
    )
}

if __name__ == "__main__":
    main()
