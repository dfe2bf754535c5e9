"""voxelize against a loop over the points, and what it refuses."""

import math

import numpy as np
import pytest
import torch
from support.guarded import Guarded
from support.tensors import DEVICES

import cutlass_ops as co

SIZE, BOUNDS = (0.3, 1, 2.5), ((-1, 0, 2), (2, 4.5, 7))
REDUCTIONS = {"mean": np.mean, "sum": np.sum, "max": np.max, "first": lambda rows, _: rows[0]}


def cloud(count, dtype="f4", seed=0):
    points = np.random.default_rng(seed).uniform([-1.5, -1, 1, 0, -9], [2.5, 5, 9, 1, 0], (max(count, 5), 5))
    points[:5, :3] = [[-1, 0, 2], [2, 1, 3], [np.nan, 1, 3], [0, np.inf, 3], [-50, 1, -np.inf]]
    return points[:count].astype(dtype)


def by_loop(points, size, bounds, batch, reduce):
    members, numbers = {}, []
    for point, sample in zip(points.tolist(), batch.tolist(), strict=True):
        axes = list(zip(point, size, *bounds, strict=False))
        if not all(low <= at < high for at, _, low, high in axes):
            numbers.append(-1)
            continue
        site = sample, *(math.floor((at - low) / step) for at, step, low, _ in axes)
        number, rows = members.setdefault(site, (len(members), []))
        numbers.append(number), rows.append(point)
    features = [REDUCTIONS[reduce](rows, 0) for _, rows in members.values()]
    return list(map(list, members)), np.reshape(features, (-1, points.shape[1])), numbers


def assert_as_loop(library, voxels, points, *arguments):
    coords, features, numbers = by_loop(points, *arguments)
    arrays = voxels.coords, voxels.features, voxels.point_to_voxel
    assert all(map(library.owns, arrays))
    assert [library.get(own).dtype for own in arrays] == [np.int32, points.dtype, np.int32]
    assert (library.get(voxels.coords).tolist(), library.get(voxels.point_to_voxel).tolist()) == (coords, numbers)
    np.testing.assert_allclose(library.get(voxels.features), features, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("count", "dtype", "order"), [(3000, "f4", "row"), (700, "f8", "column"), (1, "f4", "row")])
def test_within_bounds_with_an_empty_sample(library, reduce, count, dtype, order):
    points, batch = cloud(count, dtype), np.random.default_rng(1).choice([0, 2, 3], count)
    given = Guarded(library, points, order)
    voxels = co.sparse.voxelize(given.array, SIZE, bounds=BOUNDS, batch=library.put(batch), reduce=reduce)
    assert (voxels.spatial_shape, voxels.origin) == ((10, 5, 2), BOUNDS[0])
    assert_as_loop(library, voxels, points, SIZE, BOUNDS, batch, reduce)
    given.assert_unchanged()


@pytest.mark.parametrize(("count", "size"), [(20_000, 0.1), (20_000, 100), (40, 1e-5)])
def test_without_bounds_the_grid_just_holds_the_finite_points(library, count, size):
    points = cloud(count, seed=count)
    voxels, low = co.sparse.voxelize(library.put(points), size), np.delete(points, [2, 3, 4], 0).min(0)[:3].tolist()
    assert voxels.origin == tuple(low)
    assert_as_loop(library, voxels, points, [size] * 3, (low, [np.inf] * 3), np.zeros(count, int), "mean")
    assert voxels.spatial_shape == tuple(library.get(voxels.coords).max(0)[1:] + 1)
    assert co.sparse.build_map(voxels.coords, voxels.spatial_shape, 1).in_count == voxels.features.shape[0]


@pytest.mark.parametrize("bounds", [None, BOUNDS])
@pytest.mark.parametrize("count", [0, 3])
def test_no_point_that_counts(library, bounds, count):
    voxels = co.sparse.voxelize(library.put(np.full((count, 4), np.nan)), SIZE, bounds=bounds, batch=[0] * count)
    assert (voxels.coords.shape, voxels.features.shape) == ((0, 4), (0, 4))
    assert library.get(voxels.point_to_voxel).tolist() == [-1] * count
    assert co.sparse.build_map(voxels.coords, voxels.spatial_shape, 3).out_count == 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_in_the_bounds_adds_no_voxel_and_loses_no_point(library, dtype):
    size, bounds = np.array([0.05, 0.05, 0.1], dtype), np.array([[0, -40, -3], [70.4, 40, 1]], dtype)
    points = np.stack([np.nextafter(bounds[1].astype("f8"), -np.inf), bounds[1], bounds[0]])
    voxels = co.sparse.voxelize(library.put(points), library.put(size), bounds=bounds)
    assert voxels.spatial_shape == (1408, 1600, 40)
    assert library.get(voxels.coords).tolist() == [[0, 1407, 1599, 39], [0, 0, 0, 0]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: torch.compile(f, backend="aot_eager")], ids=["eager", "compiled"]
)
def test_the_features_are_differentiable(device, wrap):
    points = torch.tensor([[0.0, 0, 0, 1], [9, 0, 0, 1], [0.5, 0, 0, 1], [1, 1, 1, 1]], device=device).requires_grad_()
    features = wrap(lambda own: co.sparse.voxelize(own, 1, bounds=(0, 2)).features)(points)
    assert torch.autograd.grad(features.sum(), points)[0][:, 3].tolist() == [0.5, 0, 0.5, 1]


def test_jax_points():
    jax = pytest.importorskip("jax")
    voxels, expected = (co.sparse.voxelize(own, SIZE) for own in (jax.numpy.asarray(cloud(99)), cloud(99)))
    assert isinstance(voxels.coords, jax.Array)
    assert isinstance(voxels.features, jax.Array)
    np.testing.assert_array_equal(voxels.features, expected.features)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"voxel_size": 0}, ValueError, "voxel_size is .*must be positive"),
        ({"voxel_size": (1, np.nan, 1)}, ValueError, r"voxel_size is \(1, nan, 1\)"),
        ({"voxel_size": (1, 1)}, ValueError, r"voxel_size is \(1, 1\)"),
        ({"voxel_size": None}, TypeError, "voxel_size is None"),
        ({"voxel_size": 1e-320}, ValueError, r"voxel_size is .*at most 2\^30 voxels"),
        ({"points": [[0, 0, 0], [1e300, 0, 0]]}, ValueError, "the points reach from .* narrower bounds"),
        ({"bounds": (0, 0, 0, 1, 1, 1)}, ValueError, r"bounds is .*pass \(low, high\)"),
        ({"bounds": (0, (1, 0, 1))}, ValueError, "bounds is .*must lie below"),
        ({"bounds": (0, np.inf)}, ValueError, r"bounds\[1\] is inf"),
        ({"points": np.ones((2, 2))}, ValueError, r"points has shape \(2, 2\)"),
        ({"points": np.ones((2, 3), int)}, TypeError, "points has dtype int64"),
        ({"batch": [0]}, ValueError, "batch has 1 numbers, but there are 2 points"),
        ({"batch": [0, -1]}, ValueError, "row 1 has the batch index -1"),
        ({"batch": [0, 2**32]}, ValueError, "row 1 has the batch index 4294967296"),
        ({"batch": [0.0, 1]}, TypeError, "batch has dtype float64"),
        ({"reduce": "min"}, ValueError, "reduce is 'min'"),
    ],
)
def test_refusals(changes, error, message):
    arguments = {"points": [[0, 0, 0], [1, 2, 3]], "voxel_size": 1}
    assert co.sparse.voxelize(**arguments).spatial_shape == (2, 3, 4)
    with pytest.raises(error, match=message):
        co.sparse.voxelize(**arguments | changes)
