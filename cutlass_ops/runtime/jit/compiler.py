"""CUDA C++ to a cubin, with NVRTC, in this process. Needs no GPU."""

import contextlib
import functools
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import CudaError
from . import toolchain
from .temporary import folder_with_room

_FIRST_WITH_PRECOMPILED_HEADERS, _FIRST_WITH_CACHE = (12, 8), (12, 9)
FLAGS = ("-std=c++17", "-default-device", "-DNDEBUG", "--fmad=false", "--ptxas-options=-v")
_QUIET_ABOUT_OTHER_HEADERS = "--diag-suppress=629,630"  # "a precompiled header is for other flags, or includes"

_HEADER_HEAP_BYTES = 512 << 20  # CUTLASS does not fit the default
# NVRTC maps its heap onto a sparse temporary file, and then copies it into the precompiled header. If that
# file finds no room, the process dies of SIGBUS, so the room is checked beforehand.
_ROOM_FOR_HEADER_BYTES = 2 * _HEADER_HEAP_BYTES
_MOST_HEADERS = 2  # one for each kernel family

_lock = threading.Lock()  # threads gain nothing here, and would race to write the precompiled header
_headers: set[tuple[str, str]] = set()
"""This process's precompiled headers, each by its architecture and its source's first line."""
os.register_at_fork(after_in_child=_headers.clear)


@dataclass(frozen=True)
class KernelSource:
    name: str
    """The name of the source's one `extern "C"` kernel."""
    text: str
    arch: str
    include_folder: Path
    includes_cutlass: bool = False
    """Only such a source gains from a precompiled header."""


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    log: str
    used_precompiled_header: bool = False


def _run_nvrtc(source: KernelSource, flags: list[str]) -> Compiled:
    nvrtc = toolchain.nvrtc()
    # NVRTC's own cache would start CUDA, which spoils a later fork, and would swallow ptxas's report.
    code, log = nvrtc.compile(source.text, flags + ["--no-cache"] * (nvrtc.version >= _FIRST_WITH_CACHE))
    if code is None:
        raise CudaError(f"{source.name} did not compile with {toolchain.identity()}:\n{log[:6000]}")
    return Compiled(code, log)


def _precompiles_headers() -> bool:
    return toolchain.nvrtc().version >= _FIRST_WITH_PRECOMPILED_HEADERS


@functools.cache
def _start() -> None:
    if _precompiles_headers():
        toolchain.nvrtc().set_precompiled_header_heap(_HEADER_HEAP_BYTES)
    # During a process's first compile NVRTC takes over SIGINT and SIGTERM, and hangs if one comes.
    # So that one is made as short as can be.
    _run_nvrtc(KernelSource("nothing", "", "", Path()), [])


def compile_source(source: KernelSource, may_precompile: bool = True) -> Compiled:
    """Compiles a source. Precompiling its header takes a second longer, and saves as much on every later one."""
    toolchain.require_architecture(source.arch)
    flags = [f"-arch={source.arch}", *FLAGS]
    flags += [f"-I{folder}" for folder in (source.include_folder, *toolchain.include_folders())]
    header = source.arch, source.text.partition("\n")[0]
    with _lock:
        _start()
        has_header = header in _headers or (may_precompile and len(_headers) < _MOST_HEADERS)
        if has_header and source.includes_cutlass and _precompiles_headers():
            # After an error it compiles again, since perhaps only the precompiled header failed.
            with folder_with_room(_ROOM_FOR_HEADER_BYTES) as folder, contextlib.suppress(CudaError):
                if folder:
                    _headers.add(header)
                    compiled = _run_nvrtc(source, [*flags, "-pch", f"-pch-dir={folder}", _QUIET_ABOUT_OTHER_HEADERS])
                    return replace(compiled, used_precompiled_header=True)
        return _run_nvrtc(source, flags)
