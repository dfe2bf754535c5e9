"""Cubins by source: from the disk if they are there and whole, else compiled and stored."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ..files import CacheFolder
from . import toolchain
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
    facts = (source.text, source.arch, *FLAGS, _digest_of_headers(source.include_folder), toolchain.identity())
    return f"{source.name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.cubin"


def _checksum(name: str, cubin: bytes) -> bytes:
    return hashlib.sha256(name.encode() + cubin).digest()


def cubin_in(name: str, entry: bytes | None) -> bytes | None:
    """The cubin in a cache entry, which is a checksum and then the cubin. None if the entry is damaged."""
    if entry and entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:]):
        return entry[_CHECKSUM_BYTES:]
    return None


def _stored(source: KernelSource) -> bytes | None:
    name = entry_name(source)
    return cubin_in(name, folder.read(name))


def _store(source: KernelSource, cubin: bytes) -> bytes:
    name = entry_name(source)
    folder.write(name, _checksum(name, cubin) + cubin)
    return cubin


def cubin(source: KernelSource) -> bytes:
    return _stored(source) or _store(source, compile_source(source).cubin)


def compile_missing(sources: Iterable[KernelSource], report: Callable[[int, int], None] | None = None) -> None:
    """Fill the kernel cache, in parallel. `report` is told how many of how many are done."""
    from .workers import compile_in_parallel  # slow to import, and only tuning needs it

    missing = [source for source in dict.fromkeys(sources) if _stored(source) is None]
    for done, (source, compiled) in enumerate(compile_in_parallel(missing), 1):
        _store(source, compiled.cubin)
        if report:
            report(done, len(missing))
