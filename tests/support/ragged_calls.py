"""What test_sanitizer.py runs: every loader, writer and helper kernel, with no pool or padding to hide an overrun."""

import sys

import cupy
import numpy as np

import cutlass_ops as co
from support.families import own_tile
from support.libraries import LIBRARIES
from support.oracle import C64, E4M3, F16, F32, F64, I8, assert_exact, integers, product

# (m, n, k), which of a and b are column-major, tile, split_k, epilogue
CALLS = (
    ((1, 13, 37), "", None, None, ""),
    ((67, 45, 0), "", None, None, "c"),
    ((259, 301, 203), "", "128x256_m2", 1, "bias"),
    ((136, 200, 328), "ab", "192x96_n2_swap", 1, "c"),
    ((2503, 2501, 72), "b", "128x128", 1, "c"),
    ((5, 131, 1001), "", "64x8_k4_half_swap_inplace", 4, "bias"),
    ((131, 67, 333), "b", "128x64_inplace", 1, ""),
    ((70, 132, 250), "", "64x64_inplace", 3, "c"),
    ((130, 72, 520), "a", "64x64_m2_k2", 4, "bias"),
)

# dtype, (m, n, k), which of a and b are column-major, tile. All have row and column scales.
OTHER_TYPES = (
    (I8, (3, 5, 20), "", None),
    (E4M3, (3, 5, 20), "", None),
    (E4M3, (257, 72, 136), "a", None),
    (F32, (67, 45, 131), "", "64x64"),
    (F32, (67, 45, 131), "ab", "32x32_fma"),
    (F64, (1, 37, 131), "b", None),
    (C64, (35, 21, 67), "a", "64x64_portable"),
    (F16, (67, 46, 130), "", "64x64_portable"),
)


def main():
    cupy.cuda.set_allocator(None)
    library, random = LIBRARIES["cupy"].loaded(), np.random.default_rng(0)
    if sys.argv[1:] == ["overrun"]:
        a, short = library.put(np.ones((8, 8), F16)), library.put(np.ones(63, F16))
        co.gemm(a, a, out=library.view(short, 0, (8, 8), (8, 1)), tile=own_tile("64x8"))
        library.synchronise()
        return
    for (m, n, k), column_major, tile, split_k, addend in CALLS:
        values = {"a": integers(random, (m, k)), "b": integers(random, (k, n))}
        if addend:
            values[addend] = integers(random, (m, n) if addend == "c" else n, F32)
        arrays = {
            name: library.put(x.T).T if name in set(column_major) else library.put(x) for name, x in values.items()
        }
        assert_exact(library.get(co.gemm(**arrays, tile=own_tile(tile), split_k=split_k)), product(**values))
    for dtype, (m, n, k), column_major, tile in OTHER_TYPES:
        values = {"a": integers(random, (m, k), dtype), "b": integers(random, (k, n), dtype)}
        values.update(scale_a=integers(random, m, F32), scale_b=integers(random, n, F32))
        arrays = {
            name: library.put(x.T).T if name in set(column_major) else library.put(x) for name, x in values.items()
        }
        assert_exact(library.get(co.gemm(**arrays, tile=own_tile(tile))), product(**values))
    print(f"{len(CALLS) + len(OTHER_TYPES)} calls were right")


main()
