"""Fails unless the installed package compiles with this version of NVRTC, and with nothing but what pip installed.

CuPy finds its compiler and headers with pathfinder, so that must find the same ones.
"""

import sys
from pathlib import Path

from cuda import pathfinder

import cutlass_ops
from cutlass_ops.runtime.jit import toolchain

if __name__ == "__main__":
    if (found := str(toolchain.compiler())) != f"NVRTC {sys.argv[1]}":
        sys.exit(f"{cutlass_ops.__file__} uses {found}")
    # A system toolkit would hide a missing dependency.
    for path in (toolchain.compiler().path, *toolchain.include_folders()):
        if not path.resolve().is_relative_to(Path(sys.prefix).resolve()):
            sys.exit(f"{path} is outside the environment")
    for ours, cupys in (
        (toolchain.compiler().path, pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path),
        (toolchain.cuda_headers().path, pathfinder.find_nvidia_header_directory("cudart")),
    ):
        if not ours.samefile(cupys):
            sys.exit(f"CuPy would use {cupys}, and not {ours}")
