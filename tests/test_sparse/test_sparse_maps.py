"""build_map against dense occupancy and a dictionary, and what it refuses."""

import itertools

import numpy as np
import pytest
from support.libraries import LIBRARIES
from support.sparse_cases import Case, random_geometry, random_sites

import cutlass_ops as co
from cutlass_ops import settings


@pytest.mark.parametrize("seed", range(40))
def test_the_outputs_are_the_sites_that_a_dense_convolution_touches(library, seed):
    case = random_geometry(seed)
    kmap, (sides, sites) = case.build_map(library.put(case.sites)), case.touched()
    assert library.owns(kmap.out_coords)
    assert (kmap.out_shape, kmap.out_count) == (sides, len(sites))
    assert sorted(library.get(kmap.out_coords).tolist()) == sites.tolist()


@pytest.mark.parametrize("inverse", [False, True])
def test_neighbours_order_and_masks(library, inverse):
    sites = Case().sites
    kmap, row_at = Case().build_map(library.put(sites)), {tuple(site): row for row, site in enumerate(sites.tolist())}
    kmap, shifts = kmap.inverse() if inverse else kmap, np.array(list(itertools.product([0], *[(-1, 0, 1)] * 3)))
    order, neighbours = library.get(kmap.order), library.get(kmap.neighbours)
    assert sorted(order) == list(range(len(sites)))
    moved = sites[order] + (-1) ** inverse * shifts[:, None]
    assert neighbours.tolist() == [[row_at.get(tuple(site), -1) for site in of_tap] for of_tap in moved.tolist()]
    masks = 2 ** np.arange(27)[:: (-1) ** inverse] @ (neighbours >= 0)
    assert library.get(kmap.masks).tolist() == np.bitwise_or.reduceat(masks, range(0, len(masks), 32)).tolist()
    assert len(set(masks)) == 1 + np.count_nonzero(np.diff(masks)), "equal masks are side by side"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        *map(random_geometry, range(8)),
        Case((50, 100, 130), density=0.3),
        Case((30, 60, 70), taps=5),
        Case((50, 100, 130), kind="regular", stride=2, padding=1),
    ],
)
def test_the_gpu_gives_the_references_rows_in_the_same_order(case, monkeypatch):
    def contents():
        kmap = case.build_map(case.sites)
        return [part for own in (kmap, kmap.inverse()) for part in (own.out_coords, own._forward.links)]

    on_the_gpu = contents()
    monkeypatch.setenv(settings.BACKEND, "reference")
    for actual, expected in zip(on_the_gpu, contents(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_coordinates_of_any_width_and_strides(library):
    sites, case = Case().sites, Case(kind="regular", stride=2)
    expected = case.build_map(sites)
    for coords in (
        library.put(sites.astype(np.int64)),
        library.put(sites.T).T,
        library.put(sites.repeat(2, 1))[:, ::2],
    ):
        kmap = case.build_map(coords)
        np.testing.assert_array_equal(library.get(kmap.out_coords), expected.out_coords)
        np.testing.assert_array_equal(library.get(kmap.neighbours), expected.neighbours)


def test_sites_of_a_huge_grid_do_not_collide(library):
    """Their numbers are equal in 32 bits, and the last site of a batch is next to the first of the next."""
    sites = np.int32([[0, 0, 0, 0], [0, 1024, 0, 0], [1, 0, 0, 0], [0, 2047, 2047, 2047], [1, 0, 0, 1]])
    kmap = co.sparse.build_map(library.put(sites), np.array([2048] * 3), 3)
    ones = library.put(np.ones((5, 1), np.float32)), library.put(np.ones((1, 3, 3, 3, 1), np.float32))
    assert library.get(co.sparse.conv(*ones, kmap))[:, 0].tolist() == [1, 1, 2, 1, 2]


@pytest.mark.parametrize("kind", ["submanifold", "regular"])
@pytest.mark.parametrize(
    ("site", "message"),
    [
        (None, r"coords\[3\] and coords\[500\] are both \[.*merge duplicate"),
        ((0, 30, 0), r"coords\[500\] is \[0, 30, 0\], which lies outside spatial_shape \(30, 40\)"),
        ((0, 0, -1), r"coords\[500\] is \[0, 0, -1\]"),
        ((-1, 0, 0), r"coords\[500\] is \[-1, 0, 0\]"),
        ((0, 2**32 + 1, 0), r"coords\[500\] is \[0, 4294967297, 0\]"),
    ],
)
def test_bad_sites_are_named(library, kind, site, message):
    sites = random_sites(np.random.default_rng(0), (30, 40), 0.4).astype(np.int64)
    sites[500] = sites[3] if site is None else site
    with pytest.raises(ValueError, match=message):
        co.sparse.build_map(library.put(sites), (30, 40), 3, kind=kind)
    assert co.sparse.build_map(library.put(sites[:500]), (30, 40), 3, kind=kind).in_count == 500


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"coords": np.zeros((1, 3))}, TypeError, "coords has dtype float64"),
        ({"coords": None}, TypeError, "coords is None"),
        ({"coords": np.zeros((1, 2), np.int32)}, ValueError, "must have 3 columns"),
        ({"spatial_shape": (4, 0)}, ValueError, r"spatial_shape is \(4, 0\)"),
        ({"kernel_size": 2}, ValueError, "needs odd sizes"),
        ({"kernel_size": 3.0}, TypeError, "kernel_size is .*3.0"),
        ({"kernel_size": (3, 3, 3)}, ValueError, "one for each of the 2 spatial axes"),
        ({"stride": 2}, ValueError, "pass kind='regular'"),
        ({"kind": "dense"}, ValueError, "kind is 'dense'"),
        ({"output_padding": 1}, ValueError, "only for kind='transposed'"),
        ({"kind": "regular", "kernel_size": 5}, ValueError, r"kernel_size \(5, 5\).* gives \(0, 1\)"),
    ],
)
def test_refusals(changes, error, message):
    arguments = {"coords": [[0, 1, 2]], "spatial_shape": (4, 5), "kernel_size": 3}
    assert co.sparse.build_map(**arguments).out_count == 1
    with pytest.raises(error, match=message):
        co.sparse.build_map(**arguments | changes)


@pytest.mark.gpu
def test_it_says_that_it_cannot_be_captured(device_library):
    coords, square = device_library.put(Case().sites), device_library.put(np.ones((8, 8), np.float16))
    with device_library.capture():
        with pytest.raises(ValueError, match="build_map must wait for the GPU"):
            Case().build_map(coords)
        co.gemm(square, square)


def test_jax_coordinates():
    jax, case = pytest.importorskip("jax"), Case(kind="regular", stride=2)
    kmap = case.build_map(jax.numpy.asarray(case.sites))
    assert isinstance(kmap.out_coords, jax.Array)
    np.testing.assert_array_equal(kmap.neighbours, LIBRARIES["numpy"].get(case.build_map(case.sites).neighbours))
