"""Every arithmetic on both families' tiles, exact between guard bands."""

import pytest
from support import tile_cases, typed_cases
from support.libraries import LIBRARIES

from cutlass_ops.kernels.sm80.tile import Tile
from cutlass_ops.runtime.device import current_device

pytestmark = pytest.mark.gpu

PORTABLE = [(kind, tile) for kind in typed_cases.KINDS for tile in typed_cases.portable_tiles(kind)]


def check(kind, tile, split_k, sizes):
    """Whether the tile can serve the kind on this GPU."""
    case = typed_cases.case_for(kind, tile, split_k, LIBRARIES["torch"].loaded(), sizes, current_device().gpu)
    if case:
        case.run_and_check()
    return case is not None


@pytest.mark.parametrize(("kind", "tile"), PORTABLE)
def test_portable_tile(kind, tile):
    shape = Tile.parse(tile)
    ran = check(kind, tile, 1, (shape.m + 21, shape.n + 21, 917))
    assert ran or shape.m * shape.n >= 128 * 128, "only the largest tiles may lack shared memory"


@pytest.mark.parametrize("kind", typed_cases.KINDS)
def test_portable_split_and_many_tiles(kind):
    tile = typed_cases.portable_tiles(kind)[2]
    assert check(kind, tile, 3, (53, 53, 917))
    assert check(kind, tile, 1, (597, 597, 69))


@pytest.mark.hopper
@pytest.mark.parametrize(("kind", "tile"), typed_cases.hopper_pairs(7), ids=lambda value: getattr(value, "name", value))
def test_hopper_tile(kind, tile):
    def oriented(rows, columns, depth):
        return (columns - 3, rows - 3, depth) if tile.swapped else (rows - 3, columns - 3, depth)

    rows, columns, depth = tile_cases.small_sizes(tile)
    splits = 1 + 2 * (tile.n % 48 == 0 and tile.m == 64 and not tile.half)
    ran = check(kind, tile.name, tile.cluster_k * splits, oriented(rows, columns, 2 * depth + 5))
    assert ran or tile.half or tile.m * tile.n > 64 * 64, "only large tiles may lack registers or shared memory"
    if tile.cluster_k == 1 and tile.m * tile.n <= 128 * 128:
        rows, columns, depth = tile_cases.many_tiles_sizes(tile)
        check(kind, tile.name, 1, oriented(rows, columns, depth + 1))
