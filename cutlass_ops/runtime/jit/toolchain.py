"""Finds NVRTC and the headers that pip installed, and checks that they belong together."""

import ctypes
import functools
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...errors import CudaError
from ..driver import LazyModule

nvrtc = LazyModule("cuda.bindings.nvrtc")
_pathfinder = LazyModule("cuda.pathfinder")

_INSTALL_TOOLKIT = "pip install 'cuda-toolkit[nvrtc,cudart,crt]==13.*'"
_INSTALL_CCCL = "pip install 'nvidia-cuda-cccl>=13,<13.2'"
_INSTALL_CUTLASS = "pip install 'nvidia-cutlass>=4.2,<4.3'"


@dataclass(frozen=True)
class Component:
    name: str
    version: tuple[int, ...]
    path: Path

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}"


def _package_folders(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def _header_folders(library: str, subfolder: str = "") -> Iterator[Path]:
    # Pathfinder does not look along sys.path, so it misses `pip install --target`.
    for folder in _package_folders("nvidia"):
        yield folder / "cu13" / "include" / subfolder
    if found := _pathfinder.find_nvidia_header_directory(library):
        yield Path(found)


def _macro(header: Path, name: str) -> int:
    """The value of a version macro, or 0 if the header or the macro is missing."""
    text = header.read_text(errors="replace") if header.is_file() else ""
    match = re.search(rf"^\s*#\s*define\s+{name}\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0


@functools.cache
def compiler() -> Component:
    """The NVRTC of this process, which may be one that another library loaded first."""
    try:
        path = Path(_pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError, ImportError) as error:
        raise CudaError(f"NVRTC could not be loaded: {_INSTALL_TOOLKIT}") from error
    if major != 13:
        raise CudaError(f"NVRTC {major}.{minor} is loaded from {path}, and 13 is needed: use CUDA 13 builds throughout")
    # NVRTC opens this by bare name, which fails from a wheel unless it is loaded already.
    if (builtins := path.with_name(f"libnvrtc-builtins.so.{major}.{minor}")).exists():
        ctypes.CDLL(str(builtins))
    return Component("NVRTC", (major, minor), path)


def cuda_headers() -> Component:
    for folder in _header_folders("cudart"):
        version = _macro(folder / "cuda_runtime_api.h", "CUDART_VERSION")
        if version // 1000 == 13 and (folder / "crt" / "host_defines.h").is_file():
            return Component("CUDA headers", (13, version % 1000 // 10), folder)
    raise CudaError(f"the CUDA 13 headers are missing: {_INSTALL_TOOLKIT}")


def cccl_headers() -> Component:
    trouble = "the CCCL headers are missing"
    for folder in _header_folders("cccl", "cccl"):
        if version := _macro(folder / "cuda/std/__cccl/version.h", "CCCL_VERSION"):
            found = Component("CCCL", (version // 10**6, version // 1000 % 1000, version % 1000), folder)
            if (3, 0) <= found.version < (3, 2):
                return found
            trouble = f"CUTLASS does not compile under NVRTC with {found} from {folder}"
    raise CudaError(f"{trouble}: {_INSTALL_CCCL}")


def cutlass_headers() -> Component:
    for package in _package_folders("cutlass_library"):
        folder = package / "source" / "include"
        version = tuple(_macro(folder / "cutlass/version.h", f"CUTLASS_{part}") for part in ("MAJOR", "MINOR", "PATCH"))
        if version >= (4, 2):
            return Component("CUTLASS", version, folder)
    raise CudaError(f"the headers of CUTLASS 4.2 are missing: {_INSTALL_CUTLASS}")


@functools.cache
def headers() -> tuple[Component, ...]:
    return cccl_headers(), cuda_headers(), cutlass_headers()


def include_folders() -> list[Path]:
    cccl, cuda, cutlass = (component.path for component in headers())
    # CUTLASS includes both <cuda/std/...> and <cccl/cuda/std/...>, which must be one copy.
    return list(dict.fromkeys([cccl, cccl.parent, cuda, cutlass]))


@functools.cache
def identity() -> str:
    """A string that changes whenever a source might compile differently. It holds no path, so caches can move."""
    patch_level = compiler().path.stat().st_size  # NVRTC reports only major and minor
    return "; ".join([f"{compiler()} ({patch_level})", *map(str, headers())])
