"""Exports: a zip file that takes tuning results, and compiled kernels, to another machine."""

import io
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from .. import settings
from ..runtime.jit import kernel_cache
from . import records, store

_RECORDS = "tuning.json"
_KERNELS = f"kernels/v{kernel_cache.FORMAT_VERSION}/"
_LARGEST_UNPACKED = 4 << 30


class Counts(NamedTuple):
    records: int
    kernels: int


def export(with_kernels: bool) -> tuple[bytes, Counts]:
    """The cache as a zip file. Raises OSError if any of it cannot be read."""
    stored, kernels, packed = store.everything(), 0, io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_RECORDS, records.dump(stored))
        for name, entry in kernel_cache.folder.contents() if with_kernels else ():
            if kernel_cache.cubin_in(name, entry):
                archive.writestr(_KERNELS + name, entry)
                kernels += 1
    return packed.getvalue(), Counts(len(stored), kernels)


def _unpack(data: bytes, with_kernels: bool) -> tuple[list[records.Record], dict[str, bytes]]:
    if not data.startswith(b"PK"):
        return records.load(data), {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if _RECORDS not in archive.namelist():
                raise ValueError(f"it holds no {_RECORDS}")
            if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
                raise ValueError("it unpacks to more than 4 GiB")
            found = records.load(archive.read(_RECORDS))
            members = [name for name in archive.namelist() if name.startswith(_KERNELS) and name != _KERNELS]
            kernels = {name.removeprefix(_KERNELS): archive.read(name) for name in members if with_kernels}
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    for name, entry in kernels.items():
        if not (kernel_cache.ENTRY_NAME.fullmatch(name) and kernel_cache.cubin_in(name, entry)):
            raise ValueError(f"the kernel {name!r} is damaged")
    return found, kernels


def import_from(path: Path, with_kernels: bool) -> Counts:
    """Reads an export, or a bare JSON file of records. All of it is checked before any is written."""
    try:
        found, kernels = _unpack(path.read_bytes(), with_kernels)
        entries = {store.entry_name(record): records.dump([record]) for record in found}
        if sum(map(len, kernels.values())) > settings.cache_limit_bytes():
            raise ValueError(f"its kernels are larger than the cache may be; raise {settings.CACHE_MB}")
    except ValueError as error:
        raise ValueError(f"{path} was not imported: {error}") from None
    for folder, batch in ((store.folder, entries), (kernel_cache.folder, kernels)):
        for name, entry in batch.items():
            folder.write_to_disk(name, entry)
        folder.trim()
    settings.expire_decisions()
    return Counts(len(entries), len(kernels))
