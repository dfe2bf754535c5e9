"""The voxels that the sparse suites run on: a generated surface, or those of a file."""

import io
import math
import reprlib
import textwrap
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..tuning import zip_files

_SIDE, _HEIGHT, _SHARE_SEEN = 512, 64, 0.45
_MOST_VOXELS, _LONGEST_SIDE = 1 << 23, 1 << 30
_LARGEST_ARRAY = _MOST_VOXELS * 4 * 8 + (1 << 16)  # as int64, with room for the header
_MEMBERS = ("indices.npy", "spatial_shape.npy")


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


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array of an .npz file. np.load would allocate whatever its header claims."""
    file = io.BytesIO(data := zip_files.unpack(archive, name, _LARGEST_ARRAY))
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if math.prod(shape) * dtype.itemsize > len(data) - file.tell():
            raise ValueError(f"it claims the shape {reprlib.repr(shape)}, but has only {len(data):,} bytes")
        return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(
            shape, order="F" if is_fortran else "C"
        )
    except Exception as error:  # numpy's header parser lets those of Python's tokenizer through
        raise ValueError(f"it is damaged ({name}: {textwrap.shorten(str(error)[:400], 200)})") from None


def _load(path: Path) -> list[np.ndarray]:
    with path.open("rb") as file:
        if zip_files.is_zip(file):
            with zip_files.opened(file) as archive:
                if set(_MEMBERS) <= set(archive.namelist()):
                    return [_array(archive, name) for name in _MEMBERS]
    raise ValueError("it is no .npz file with the arrays indices and spatial_shape")


def _checked(indices: np.ndarray, sides: np.ndarray) -> Voxels:
    are_whole = all(array.dtype.kind in "iu" for array in (indices, sides))
    if indices.shape[1:] != (4,) or not len(indices) or sides.shape != (3,) or not are_whole:
        raise ValueError(
            f"it has {indices.dtype.name} indices of shape {indices.shape} and a {sides.dtype.name} spatial_shape of "
            f"shape {sides.shape}; they must be whole numbers [N, 4], with the batch first, and three sides"
        )
    if len(indices) > _MOST_VOXELS:
        raise ValueError(f"it has {len(indices):,} voxels, and the limit is {_MOST_VOXELS:,}")
    if max(spatial_shape := sides.tolist()) > _LONGEST_SIDE:
        raise ValueError(f"its spatial_shape is {spatial_shape}, and a side may be at most 2^30")
    if (outside := (indices < 0) | (indices >= (2**31, *spatial_shape))).any():
        raise ValueError(f"indices[{outside.any(axis=1).argmax()}] lies outside spatial_shape {spatial_shape}")
    return Voxels(np.array(indices, np.int32, order="C"), spatial_shape)


def read_voxels(path: Path) -> Voxels:
    try:
        return _checked(*_load(path))
    except ValueError as error:
        raise ValueError(f"{path} is unusable: {error}") from None
