"""List, warm, clear, export or import the compiled kernels and the tuning results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .. import settings
from ..benchmarks.shape import DTYPES, dtype_and_precision
from ..diagnostics.explanation import gpu_for
from ..diagnostics.general_kernels import general_kernels
from ..diagnostics.tables import table_as_text
from ..dispatch import backend
from ..runtime import driver
from ..runtime.files import cache_root
from ..runtime.jit import compile_queue, kernel_cache, temporary
from ..runtime.progress import progress_bar
from ..tuning import archive, store
from . import outputs
from .text import printable, shortened

_COMMON = "float16", "bfloat16", "float32"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="show what is stored (the default)")
    warm = actions.add_parser("warm", help="compile the general kernels of every op, so that first calls do not wait")
    warm.add_argument("--dtype", action="append", choices=DTYPES, help=f"repeatable (default: {', '.join(_COMMON)})")
    warm.add_argument("--arch", help="such as sm_90, to compile for another GPU, or without one")
    clear = actions.add_parser("clear", help="remove what is stored")
    clear.add_argument("--only", choices=("kernels", "tuning"), help="keep the other")
    for name, summary in (("export", "write both to a zip file"), ("import", "add those of an export")):
        transfer = actions.add_parser(name, help=summary)
        transfer.add_argument("file", type=Path)
        transfer.add_argument("--no-kernels", action="store_true", help="only tuning results, which hold no code")


def _list(root: Path) -> None:
    stored, kernels = sorted(store.everything(), key=lambda r: (r.gpu, r.kind, r.sizes)), kernel_cache.folder.on_disk()
    rows = []
    for record in stored:
        (tile, split_k), microseconds = record.timings[0]
        cells = record.gpu, record.kind, *map(str, record.sizes), tile, str(split_k), f"{microseconds:.1f}"
        rows.append([shortened(cell) for cell in cells])
    if rows:
        print(table_as_text(("GPU", "kind", "batch", "m", "n", "k", "tile", "split_k", "us"), rows))
    megabytes = sum(status.st_size for status in kernels.values()) / 2**20
    print(printable(f"{len(stored)} tuned problems and {len(kernels)} kernels ({megabytes:.1f} MB) in {root}"))


def _export(path: Path, with_kernels: bool) -> None:
    outputs.check_writable(path)
    try:
        packed, counts = archive.export(with_kernels)
    except OSError as error:
        raise OSError(f"{path} was not written, since the cache cannot be read: {error}") from error
    if not any(counts) and path.exists() and path.stat().st_size:
        raise ValueError(
            f"{path} was kept, since the cache in {cache_root()} has nothing to export; check {settings.CACHE_DIR}"
        )
    outputs.write(path, packed)
    print(printable(f"exported {counts.records} tuned problems and {counts.kernels} kernels to {path}"))


def _warm(names: Sequence[str], arch: str | None, root: Path) -> None:
    if arch is None and (reason := driver.why_absent()):
        raise ValueError(f"{reason}, so name the architecture to compile for, as in --arch sm_90")
    backend.skip_warning()  # without a GPU, the reference builds a small sparse map to plan with
    gpu = gpu_for(arch)
    with progress_bar(gpu.name) as show:
        show("planning", 0, 1)
        sources = general_kernels(map(dtype_and_precision, dict.fromkeys(names)), gpu)
        compile_queue.cubins(missing := compile_queue.missing(sources), show)
    if not kernel_cache.folder.is_shared:
        raise OSError(f"the kernels could not be written to {root}; set {settings.CACHE_DIR} to a writable folder")
    if evicted := compile_queue.missing(sources):
        raise ValueError(f"{len(evicted)} of the kernels did not fit in the cache; raise {settings.CACHE_MB}")
    print(printable(f"compiled {len(missing)} kernels for {sources[0].arch}; all {len(sources)} are in {root}"))


def run(options: argparse.Namespace) -> int:
    root = cache_root()  # for every action, since a cache that has no place must not pass for an empty one
    if options.action == "clear":
        records = 0 if options.only == "kernels" else store.folder.clear()
        kernels = 0 if options.only == "tuning" else kernel_cache.folder.clear()
        print(f"removed {records} tuned problems and {kernels} kernels")
        if options.only != "tuning" and (folders := temporary.remove_abandoned()):
            print(f"removed the precompiled headers of {folders} terminated processes")
    elif options.action == "warm":
        _warm(options.dtype or _COMMON, options.arch, root)
    elif options.action == "export":
        _export(options.file, not options.no_kernels)
    elif options.action == "import":
        counts = archive.import_from(options.file, not options.no_kernels)
        print(f"imported {counts.records} tuned problems and {counts.kernels} kernels")
    else:
        _list(root)
    return 0
