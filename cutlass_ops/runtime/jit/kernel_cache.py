"""Cubins by source, on the disk. One that is not whole counts as missing."""

import contextlib
import functools
import hashlib
import re
import zlib
from pathlib import Path

from ..files import CacheFolder
from . import toolchain
from .compiler import FLAGS, KernelSource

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


def is_whole(name: str, content: bytes) -> bool:
    """Whether a cache entry starts with the checksum of its name and of the rest."""
    return content[:_CHECKSUM_BYTES] == _checksum(name, content[_CHECKSUM_BYTES:])


def stored(source: KernelSource) -> bytes | None:
    if (content := folder.read(name := entry_name(source))) and is_whole(name, content):
        with contextlib.suppress(zlib.error):
            return zlib.decompress(content[_CHECKSUM_BYTES:])
    return None


def entry(source: KernelSource, cubin: bytes) -> tuple[str, bytes]:
    """The name and the content of a cubin's file."""
    name, compressed = entry_name(source), zlib.compress(cubin)
    return name, _checksum(name, compressed) + compressed
