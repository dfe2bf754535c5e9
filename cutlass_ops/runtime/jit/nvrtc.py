"""Calls one NVRTC library by its path. cuda.bindings would call whichever the process loaded first."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Output(NamedTuple):
    code: bytes | None
    """A cubin, or PTX for a virtual architecture. None if the source did not compile."""
    log: str


class Nvrtc:
    def __init__(self, path: Path) -> None:
        self._library, major, minor = ctypes.CDLL(str(path)), ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.path, self.version = path, (major.value, minor.value)
        # NVRTC opens this by bare name, which fails from a wheel unless it is loaded already.
        if (builtins := path.with_name(f"libnvrtc-builtins.so.{major.value}.{minor.value}")).exists():
            ctypes.CDLL(str(builtins))

    def architectures(self) -> list[int]:
        """The compute capabilities that it compiles for, such as 90."""
        self._library.nvrtcGetNumSupportedArchs(ctypes.byref(count := ctypes.c_int()))
        self._library.nvrtcGetSupportedArchs(numbers := (ctypes.c_int * count.value)())
        return list(numbers)

    def set_precompiled_header_heap(self, size: int) -> None:
        self._library.nvrtcSetPCHHeapSize(ctypes.c_size_t(size))

    def compile(self, text: str, flags: Sequence[str]) -> Output:
        library, program = self._library, ctypes.c_void_p()
        if library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernel.cu", 0, None, None):
            raise MemoryError("NVRTC could not create a program")
        try:
            options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
            has_failed = library.nvrtcCompileProgram(program, len(flags), options)
            log = self._get(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            return Output(None if has_failed else self._get(program, "CUBIN") or self._get(program, "PTX"), log)
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _get(self, program: Any, part: str) -> bytes:
        getattr(self._library, f"nvrtcGet{part}Size")(program, ctypes.byref(size := ctypes.c_size_t()))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(self._library, f"nvrtcGet{part}")(program, buffer)
        return buffer.raw
