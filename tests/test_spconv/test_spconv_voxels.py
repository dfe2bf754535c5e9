"""The voxel generators against a loop over the points, and what they refuse."""

import numpy as np
import pytest
import torch
from support.tensors import DEVICES

from cutlass_ops.spconv import tensorview
from cutlass_ops.spconv.utils import PointToVoxel, gather_features_by_pc_voxel_id
from cutlass_ops.spconv.voxel_generators import Point2VoxelCPU3d

GRID = {"vsize_xyz": [0.5, 1, 2], "coors_range_xyz": [-1, 0, 2, 1.5, 4, 8], "num_point_features": 4}
CAPS = {"max_num_voxels": 40, "max_num_points_per_voxel": 3}


def cloud(count, dtype):
    points = np.random.default_rng(0).uniform([-1.5, -1, 1, 0], [2, 5, 9, 1], (400, 4))
    points[:6, :3] = [[-1, 0, 2], [1.5, 1, 3], [np.nan, 1, 3], [0, np.inf, 3], [0, 1, -np.inf], [3e38, 1, 3]]
    return points[:count].astype(dtype)


def by_loop(points, empty_mean):
    members, ids = {}, []
    for point in points:
        x, y, z = point[:3].tolist()
        is_inside = -1 <= x < 1.5 and 0 <= y < 4 and 2 <= z < 8
        site = (int((z - 2) / 2), int(y), int((x + 1) * 2)) if is_inside else None
        if site and (site in members or len(members) < 40):
            members.setdefault(site, []).append(point)
        ids.append(list(members).index(site) if site in members else -1)
    groups = [own[:3] for own in members.values()]
    padded = [own + [empty_mean * np.mean(own, axis=0)] * (3 - len(own)) for own in groups]
    voxels, coords = np.float32(padded).reshape(-1, 3, 4), np.int32(list(members)).reshape(-1, 3)
    return voxels, coords, np.int32(list(map(len, groups))), np.int64(ids)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("empty_mean", [False, True])
@pytest.mark.parametrize(("count", "dtype"), [(400, "f4"), (400, "f8"), (30, "f4"), (0, "f4")])
def test_the_earliest_voxels_and_points_are_kept(device, empty_mean, count, dtype):
    points = cloud(count, dtype)
    expected = list(map(torch.from_numpy, by_loop(points, empty_mean)))
    generator, given = PointToVoxel(**GRID, **CAPS, device=device), torch.tensor(points, device=device)
    results = generator.generate_voxel_with_id(given, empty_mean=empty_mean)
    torch.testing.assert_close(results, [own.to(device) for own in expected])
    torch.testing.assert_close(generator(given, True, empty_mean), results[:3])
    per_point = gather_features_by_pc_voxel_id(results[2], results[3], -7)
    assert per_point.tolist() == [expected[2][row] if row >= 0 else -7 for row in expected[3]]

    on_host = Point2VoxelCPU3d(**GRID, **CAPS)
    generate = on_host.point_to_voxel_empty_mean if empty_mean else on_host.point_to_voxel
    results = generate(tensorview.from_numpy(points))
    torch.testing.assert_close([torch.from_numpy(own.numpy()) for own in results], expected[:3])
    assert on_host.grid_size == generator.grid_size == [3, 4, 5]


def test_the_grid_is_rounded_and_takes_no_memory():
    assert PointToVoxel([1, 1], [0, 0, 2.5, 2.4], 2, 1, 1).grid_size == [2, 3]
    _, coords, _ = PointToVoxel([1] * 3, [0] * 3 + [2**20] * 3, 3, 2**31 - 1, 1)(torch.tensor([[1.0, 2, 2**20 - 1]]))
    assert coords.tolist() == [[2**20 - 1, 2, 1]]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("vsize_xyz", [1, 0, 1], ValueError),
        ("vsize_xyz", [1, np.nan, 1], ValueError),
        ("vsize_xyz", [1, 1], ValueError),
        ("vsize_xyz", [1e-12, 1, 1], ValueError),
        ("vsize_xyz", "fine", TypeError),
        ("coors_range_xyz", [0, 0, 0, 4, -4, 4], ValueError),
        ("coors_range_xyz", [0, 0, 0, 4, np.inf, 4], ValueError),
        ("coors_range_xyz", [0, 4], ValueError),
        ("num_point_features", 2, ValueError),
        ("max_num_voxels", -1, ValueError),
        ("max_num_points_per_voxel", 2.5, TypeError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=name):
        Point2VoxelCPU3d(**GRID | CAPS | {name: value})


def test_bad_points():
    generator, on_host = PointToVoxel(**GRID, **CAPS), Point2VoxelCPU3d(**GRID, **CAPS)
    for call, points, error, message in (
        (generator, torch.ones(2, 5), ValueError, r"must be \[N, 4\]"),
        (generator, torch.ones(2, 4).bfloat16(), TypeError, "cast them to float32"),
        (generator, np.ones((2, 4)), TypeError, "pass a torch tensor"),
        (on_host.point_to_voxel, np.ones((2, 4)), TypeError, r"tensorview\.from_numpy"),
        (tensorview.from_numpy, [1.0], TypeError, "pass a numpy array"),
    ):
        with pytest.raises(error, match=message):
            call(points)
