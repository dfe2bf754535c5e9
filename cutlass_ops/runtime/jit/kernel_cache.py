"""Cubins by source: from the disk if they are there and whole, else compiled and stored."""

import contextlib
import functools
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from ..files import CacheFolder
from . import toolchain
from .claims import claimed
from .compiler import FLAGS, KernelSource, compile_source

FORMAT_VERSION = 1
ENTRY_NAME = re.compile(r"\w+-[0-9a-f]{32}\.cubin", re.ASCII)
_CHECKSUM_BYTES = 32

folder = CacheFolder(f"kernels/v{FORMAT_VERSION}", ENTRY_NAME, capped=True)


@functools.cache
def _digest_of_headers(include_folder: Path) -> str:
    digest = hashlib.sha256()
    for header in sorted(include_folder.rglob("*.cuh")):
        digest.update(header.relative_to(include_folder).as_posix().encode() + b"\0" + header.read_bytes())
    return digest.hexdigest()


def entry_name(source: KernelSource) -> str:
    facts = source.text, source.arch, *FLAGS, _digest_of_headers(source.include_folder), toolchain.identity(), "zlib"
    return f"{source.name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.cubin"


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def is_whole(name: str, entry: bytes) -> bool:
    """Whether a cache entry starts with the checksum of its name and of the rest."""
    return entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:])


def _stored(source: KernelSource) -> bytes | None:
    if (entry := folder.read(name := entry_name(source))) and is_whole(name, entry):
        with contextlib.suppress(zlib.error):
            return zlib.decompress(entry[_CHECKSUM_BYTES:])
    return None


def _store(source: KernelSource, cubin: bytes) -> bytes:
    name, compressed = entry_name(source), zlib.compress(cubin)
    folder.write(name, _checksum(name, compressed) + compressed)
    return cubin


def cubin(source: KernelSource) -> bytes:
    if found := _stored(source):
        return found
    if not folder.is_shared:
        return _store(source, compile_source(source).cubin)
    with claimed(f"{folder.path}/{entry_name(source)}", lambda: _stored(source)):
        return _stored(source) or _store(source, compile_source(source).cubin)


def compile_missing(sources: Iterable[KernelSource], report: Callable[[int, int], None] | None = None) -> None:
    """Fill the kernel cache, in parallel. `report` is told how many of how many are done."""
    from .workers import compile_in_parallel  # slow to import, and only tuning needs it

    missing = [source for source in dict.fromkeys(sources) if _stored(source) is None]
    for done, (source, compiled) in enumerate(compile_in_parallel(missing), 1):
        _store(source, compiled.cubin)
        if report:
            report(done, len(missing))
