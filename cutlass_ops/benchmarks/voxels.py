"""The voxels that the sparse suites run on: a generated surface, or those of a file."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

_SIDE, _HEIGHT, _SHARE_SEEN = 512, 64, 0.45


class Voxels(NamedTuple):
    """The occupied sites of a batch of 3-D grids."""

    indices: np.ndarray
    """The coordinates, as int32 [N, 4] with the batch first."""
    spatial_shape: list[int]

    @property
    def batch_size(self) -> int:
        return int(self.indices[:, 0].max()) + 1


def generated_surface() -> Voxels:
    """The default voxels: a hilly surface, of which a scanner has seen nearly half."""
    y, x = np.nonzero(np.random.default_rng(0).random((_SIDE, _SIDE)) < _SHARE_SEEN)
    z = _HEIGHT * (0.5 + 0.25 * np.sin(x / 23) * np.cos(y / 31) + 0.2 * np.sin((x + y) / 57))
    return Voxels(np.stack([0 * x, z, y, x], axis=1).astype(np.int32), [_HEIGHT, _SIDE, _SIDE])


def _load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            if is_zip and {"indices", "spatial_shape"} <= set(arrays := np.load(file)):
                return np.asarray(arrays["indices"]), np.asarray(arrays["spatial_shape"])
        except Exception as error:  # zipfile, each decompressor and numpy's header parser all have their own
            raise ValueError(f"{path} is damaged ({textwrap.shorten(str(error), 200) or 'it ends early'})") from None
    raise ValueError(f"{path} is no .npz file with the arrays indices and spatial_shape")


def read_voxels(path: Path) -> Voxels:
    indices, sides = _load(path)
    are_whole = all(array.dtype.kind in "iu" for array in (indices, sides))
    if indices.shape[1:] != (4,) or not len(indices) or sides.shape != (3,) or not are_whole:
        raise ValueError(
            f"{path} has {indices.dtype} indices of shape {indices.shape} and a spatial_shape of {sides.tolist()}; "
            "they must be whole numbers [N, 4], with the batch first, and three sides"
        )
    if (outside := (indices < 0) | (indices >= (2**31, *sides))).any():
        raise ValueError(f"{path}: indices[{outside.any(axis=1).argmax()}] lies outside spatial_shape {sides.tolist()}")
    return Voxels(np.ascontiguousarray(indices, np.int32), [int(side) for side in sides])
