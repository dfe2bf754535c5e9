"""Reads a user's zip file in bounded memory, whatever sizes it claims."""

import contextlib
import io
import lzma
import shutil
import textwrap
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from ..runtime.files import read_at_most

_LARGEST_DIRECTORY = 16 << 20
_LARGEST_PIPED = 512 << 20
_STEP, _SHORT_STEP = 1 << 20, 64
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, OverflowError, UnicodeError),
    MemoryError,  # LZMA allocates a dictionary of whatever size the member names
)


class _ShortReads:
    """A file that refuses a long read. ZipFile reads its whole directory in one, and has no limit of its own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if size > _LARGEST_DIRECTORY:
            raise ValueError(f"it is a zip file whose directory is larger than {_LARGEST_DIRECTORY >> 20} MiB")
        return self._file.read(size)


def _seekable(file: BinaryIO) -> BinaryIO:
    if file.seekable():
        return file
    if (data := read_at_most(file, _LARGEST_PIPED)) is None:
        raise ValueError(f"it is a pipe of more than {_LARGEST_PIPED >> 20} MiB; save it as a file first")
    return io.BytesIO(data)


def is_zip(file: io.BufferedReader) -> bool:
    """Whether a file starts as a zip file does. Nothing of it is consumed."""
    return file.peek(2).startswith(b"PK")


@contextlib.contextmanager
def opened(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    """Opens a zip file for `unpack`. Damage that is found in the block is raised as a ValueError."""
    guarded: Any = _ShortReads(_seekable(file))
    try:
        with zipfile.ZipFile(guarded) as archive:
            yield archive
    except _DAMAGE as error:
        silent_cause = "it asks for too much memory" if isinstance(error, MemoryError) else "it ends early"
        raise ValueError(f"it is damaged ({textwrap.shorten(str(error), 200) or silent_cause})") from None


def unpack(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """The content of one member. Raises ValueError, before it unpacks anything, if that is over `limit` bytes."""
    entry, content = archive.getinfo(name), io.BytesIO()
    if entry.file_size > limit:
        raise ValueError(f"its {name} unpacks to {entry.file_size:,} bytes, and the limit is {limit >> 20} MiB")
    # With bzip2 and LZMA, zipfile unpacks all that it has read, whatever the stated size. 4 KB can hold gigabytes.
    step = _STEP if entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) else _SHORT_STEP
    member: Any
    with archive.open(entry) as member:
        member.MIN_READ_SIZE = step
        shutil.copyfileobj(member, content, step)
    return content.getvalue()
