"""Finds an NVRTC that suits the driver, and the headers that belong with it."""

import contextlib
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...errors import CudaError
from .. import driver
from .nvrtc import Nvrtc

_pathfinder = driver.LazyModule("cuda.pathfinder")

_OLDEST_NVRTC = 12, 6
_INSTALL_CCCL = "pip install 'nvidia-cuda-cccl>=13,<13.2'"
_INSTALL_CUTLASS = "pip install 'nvidia-cutlass>=4.2,<4.3'"


class _Wheels(NamedTuple):
    """The folders under `nvidia/` in which pip puts one major version of CUDA, and the command that installs it."""

    nvrtc: str
    cudart: str
    crt: str
    command: str


_WHEELS = {
    13: _Wheels("cu13", "cu13", "cu13", "pip install 'cuda-toolkit[nvrtc,cudart,crt]==13.*'"),
    12: _Wheels("cuda_nvrtc", "cuda_runtime", "cuda_nvcc", driver.INSTALL_FOR_CUDA_12),
}


@dataclass(frozen=True)
class Component:
    name: str
    version: tuple[int, ...]
    path: Path

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}"


def _in_wheels(relative: str) -> Iterator[Path]:
    # Pathfinder misses `pip install --target`, and of two major versions finds only the newer.
    return filter(Path.exists, (Path(folder, "nvidia", relative).absolute() for folder in sys.path))


def _header_folders(library: str, in_wheel: str) -> Iterator[Path]:
    yield from _in_wheels(in_wheel)
    if found := _pathfinder.find_nvidia_header_directory(library):
        yield Path(found)


def _macro(header: Path, name: str) -> int:
    """The value of a version macro, or 0 if the header or the macro is missing."""
    text = header.read_text(errors="replace") if header.is_file() else ""
    match = re.search(rf"^\s*#\s*define\s+{name}\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0


def _usable_majors() -> list[int]:
    """The versions of CUDA whose cubins the driver loads. That of cuda.bindings comes first, as the user chose it."""
    newest = max((driver.installed_version() or 13000) // 1000, min(_WHEELS))
    return sorted((major for major in _WHEELS if major <= newest), key=driver.bindings_major().__ne__)


def _nvrtc_paths(majors: list[int]) -> Iterator[Path]:
    for major in majors:
        yield from _in_wheels(f"{_WHEELS[major].nvrtc}/lib/libnvrtc.so.{major}")
    with contextlib.suppress(RuntimeError, OSError):
        yield Path(_pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)


@functools.cache
def nvrtc() -> Nvrtc:
    """The compiler of this process, whichever NVRTC other libraries have loaded."""
    majors, trouble = _usable_majors(), "NVRTC is not installed"
    for path in _nvrtc_paths(majors):
        try:
            found = Nvrtc(path)
        except OSError as error:
            trouble = f"NVRTC could not be loaded ({error})"
            continue
        if found.version[0] in majors and found.version >= _OLDEST_NVRTC:
            return found
        fault = "too old" if found.version < _OLDEST_NVRTC else "too new for the driver or for this library"
        trouble = f"{Component('NVRTC', found.version, path)} from {path} is {fault}"
    raise CudaError(f"{trouble}: {_WHEELS[majors[0]].command}")


def compiler() -> Component:
    return Component("NVRTC", nvrtc().version, nvrtc().path)


def require_architecture(arch: str) -> None:
    """Refuses an architecture such as "sm_100" that is newer than the compiler."""
    if int(re.sub(r"\D", "", arch)) not in nvrtc().architectures():
        wheel = "nvidia-cuda-nvrtc" + "-cu12" * (nvrtc().version[0] == 12)
        raise CudaError(f"{compiler()} cannot compile for {arch}: pip install --upgrade {wheel}")


def cuda_headers() -> Component:
    wheels = _WHEELS[major := nvrtc().version[0]]
    for folder in _header_folders("cudart", f"{wheels.cudart}/include"):
        version = _macro(folder / "cuda_runtime_api.h", "CUDART_VERSION")
        if version // 1000 == major:
            return Component("CUDA headers", (major, version % 1000 // 10), folder)
    raise CudaError(f"the CUDA {major} headers are missing: {wheels.command}")


def _crt_folder() -> Path:
    """The folder that holds `crt/`, which comes in a wheel of its own."""
    wheels = _WHEELS[major := nvrtc().version[0]]
    for folder in (cuda_headers().path, *_in_wheels(f"{wheels.crt}/include")):
        if (folder / "crt" / "host_defines.h").is_file():
            return folder
    raise CudaError(f"the crt headers of CUDA {major} are missing: {wheels.command}")


def cccl_headers() -> Component:
    """CCCL 3 comes in a wheel for CUDA 13, and serves CUDA 12 too."""
    trouble = "the CCCL headers are missing"
    for folder in _header_folders("cccl", "cu13/include/cccl"):
        if version := _macro(folder / "cuda/std/__cccl/version.h", "CCCL_VERSION"):
            found = Component("CCCL", (version // 10**6, version // 1000 % 1000, version % 1000), folder)
            if (3, 0) <= found.version < (3, 2):
                return found
            trouble = f"CUTLASS does not compile under NVRTC with {found} from {folder}"
    raise CudaError(f"{trouble}: {_INSTALL_CCCL}")


def cutlass_headers() -> Component:
    spec = importlib.util.find_spec("cutlass_library")
    for package in (spec and spec.submodule_search_locations) or ():
        folder = Path(package, "source", "include")
        version = tuple(_macro(folder / "cutlass/version.h", f"CUTLASS_{part}") for part in ("MAJOR", "MINOR", "PATCH"))
        if version >= (4, 2):
            return Component("CUTLASS", version, folder)
    raise CudaError(f"the headers of CUTLASS 4.2 are missing: {_INSTALL_CUTLASS}")


@functools.cache
def headers() -> tuple[Component, ...]:
    return cccl_headers(), cuda_headers(), cutlass_headers()


@functools.cache
def include_folders() -> list[Path]:
    cccl, cuda, cutlass = (component.path for component in headers())
    # Under CUDA 13, CUTLASS includes both <cuda/std/...> and <cccl/cuda/std/...>, which must be one copy.
    # CCCL's parent may hold CUDA 13's own headers, so CUDA 12 must not see it.
    parents = [cccl.parent] if nvrtc().version[0] >= 13 else []
    return list(dict.fromkeys([cccl, *parents, cuda, _crt_folder(), cutlass]))


@functools.cache
def identity() -> str:
    """A string that changes whenever a source might compile differently. It holds no path, so caches can move."""
    patch_level = compiler().path.stat().st_size  # NVRTC reports only major and minor
    return "; ".join([f"{compiler()} ({patch_level})", *map(str, headers())])
