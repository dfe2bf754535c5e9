"""Exports: a zip file that takes tuning results, and compiled kernels, to another machine."""

import io
import reprlib
import zipfile
from pathlib import Path
from typing import NamedTuple

from .. import settings
from ..runtime.files import read_at_most
from ..runtime.jit import kernel_cache
from . import records, store, zip_files

_RECORDS = "tuning.json"
_KERNELS = f"kernels/v{kernel_cache.FORMAT_VERSION}/"
_LONGEST_NAME = 255  # that a file system takes


class Counts(NamedTuple):
    records: int
    kernels: int


def export(with_kernels: bool) -> tuple[bytes, Counts]:
    """The cache as a zip file. Raises OSError if any of it cannot be read."""
    stored, kernels, packed = store.everything(), 0, io.BytesIO()
    if len(document := records.dump(stored)) > records.LARGEST_DOCUMENT:
        raise ValueError(
            f"the {len(stored):,} tuning results exceed the {records.LARGEST_DOCUMENT >> 20} MiB that an import "
            f"reads; copy the folder {store.folder.path} instead"
        )
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_RECORDS, document)
        for name, entry in kernel_cache.folder.contents() if with_kernels else ():
            if kernel_cache.is_whole(name, entry):
                archive.writestr(_KERNELS + name, entry)
                kernels += 1
    return packed.getvalue(), Counts(len(stored), kernels)


def _kernels(archive: zipfile.ZipFile) -> dict[str, bytes]:
    members = [name for name in archive.namelist() if name.startswith(_KERNELS) and name != _KERNELS]
    size, cap = sum(archive.getinfo(member).file_size for member in members), settings.cache_limit_bytes()
    if size > cap:
        raise ValueError(
            f"its kernels take {size / 2**20:.1f} MiB and the cache may hold {cap / 2**20:g}; "
            f"raise {settings.CACHE_MB}, or pass --no-kernels"
        )
    kernels = {}
    for member in members:
        name = member.removeprefix(_KERNELS)
        if len(name) > _LONGEST_NAME or not kernel_cache.ENTRY_NAME.fullmatch(name):
            raise ValueError(f"the kernel {reprlib.repr(name)} is damaged: no kernel has such a name")
        kernels[name] = zip_files.unpack(archive, member, kernel_cache.folder.largest_entry)
        if not kernel_cache.is_whole(name, kernels[name]):
            raise ValueError(f"the kernel {name!r} is damaged")
    return kernels


def _read(path: Path, with_kernels: bool) -> tuple[bytes, dict[str, bytes]]:
    """The tuning document in a file, and the entries of its kernels by name."""
    with path.open("rb") as file:
        if zip_files.is_zip(file):
            with zip_files.opened(file) as archive:
                if _RECORDS not in archive.namelist():
                    raise ValueError(f"it holds no {_RECORDS}")
                document = zip_files.unpack(archive, _RECORDS, records.LARGEST_DOCUMENT)
                return document, _kernels(archive) if with_kernels else {}
        if (bare := read_at_most(file, records.LARGEST_DOCUMENT)) is None:
            raise ValueError(
                f"it is no zip file, and a tuning document may have at most {records.LARGEST_DOCUMENT >> 20} MiB"
            )
    return bare, {}


def _entries(found: list[records.Record]) -> dict[str, bytes]:
    entries, limit = {}, store.folder.largest_entry
    for number, record in enumerate(found, 1):
        if len(entry := records.dump([record])) > limit:
            raise ValueError(f"record {number} of {len(found)} has {len(entry):,} bytes, and the limit is {limit:,}")
        entries[store.entry_name(record)] = entry
    return entries


def import_from(path: Path, with_kernels: bool) -> Counts:
    """Reads an export, or a bare JSON file of records. All of it is checked before any is written."""
    try:
        document, kernels = _read(path, with_kernels)
        entries = _entries(records.load(document))
    except ValueError as error:
        raise ValueError(f"{path} was not imported: {error}") from None
    for folder, batch in ((store.folder, entries), (kernel_cache.folder, kernels)):
        for name, entry in batch.items():
            folder.write_to_disk(name, entry)
        folder.trim()
    settings.expire_decisions()
    return Counts(len(entries), len(kernels))
