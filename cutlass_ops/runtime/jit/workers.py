"""The processes that compile. NVRTC hardly scales over threads, and cannot be interrupted.

Workers are plain subprocesses. multiprocessing would either fork a process that has started CUDA,
or run the user's script again.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe

from ... import settings
from ...errors import CudaError
from ..files import cache_root
from . import kernel_cache, toolchain
from .compiler import Compiled, KernelSource, compile_source
from .temporary import remove_abandoned

_NICENESS = 10  # the job's own threads come first
_BOOTSTRAP = f"""
import os, sys
os.nice({_NICENESS})
sys.path[:] = sys.argv[3:]
from {__name__} import serve
serve(int(sys.argv[1]), sys.argv[2])
"""


def serve(descriptor: int, nvrtc_path: str) -> None:
    """A worker's main loop. It ends when its parent is gone, but first stores the kernel that it is working on."""
    ctypes.CDLL(nvrtc_path)  # so that one from outside the wheels is found again
    if str(toolchain.compiler().path) != nvrtc_path:  # the cache key names the parent's compiler
        return
    with Connection(descriptor) as parent:
        with contextlib.suppress(OSError):  # a request may be waiting all the same
            parent.send("ready")
        with contextlib.suppress(EOFError, OSError):
            while True:
                parent.send(_answer(*parent.recv()))


def _answer(source: KernelSource, may_precompile: bool, cache: str | None) -> Compiled | CudaError:
    try:
        compiled = compile_source(source, may_precompile)
    except CudaError as error:
        return error
    if cache:
        os.environ[settings.CACHE_DIR] = cache
        with contextlib.suppress(OSError):  # the parent's own write warns of it
            kernel_cache.folder.write_to_disk(*kernel_cache.entry(source, compiled.cubin))
    return compiled


class Worker:
    """Compiles one source at a time, in a process that it starts when it needs one."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._has_answered = self.has_precompiled_header = False

    def _start(self) -> Connection:
        self._connection, theirs = Pipe()
        arguments = theirs.fileno(), toolchain.compiler().path, *sys.path
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # out of the way of Ctrl-C, which can hang NVRTC
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        return self._connection

    def _ask(self, source: KernelSource, may_precompile: bool) -> Compiled:
        connection = self._connection or self._start()
        connection.send((source, may_precompile, str(cache_root()) if kernel_cache.folder.is_shared else None))
        while isinstance(answer := connection.recv(), str):
            self._has_answered = True
        if isinstance(answer, CudaError):
            raise answer
        self.has_precompiled_header |= answer.used_precompiled_header
        return answer

    def compile(self, source: KernelSource, may_precompile: bool = True) -> Compiled:
        """Raises CudaError if the source does not compile. Where no process can be started, this one compiles."""
        for _ in range(2 if sys.executable and not getattr(sys, "frozen", False) else 0):
            try:
                return self._ask(source, may_precompile)
            except (OSError, EOFError):
                self.stop()
        if self._has_answered:  # what ended a worker twice could end this process too
            raise CudaError(f"the process that compiled {source.name} died twice; the host may be out of memory")
        return compile_source(source, may_precompile)

    def disconnect(self) -> None:
        if connection := self._connection:
            self._connection, self.has_precompiled_header = None, False
            connection.close()

    def stop(self) -> None:
        self.disconnect()
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            remove_abandoned()  # a killed worker cannot remove its own precompiled headers
