"""List, clear, export or import the compiled kernels and the tuning results."""

import argparse
from pathlib import Path

from .. import settings
from ..diagnostics.tables import table_as_text
from ..runtime.files import cache_root
from ..runtime.jit import kernel_cache, temporary
from ..tuning import archive, store
from . import outputs
from .text import printable, shortened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action")
    actions.add_parser("list", help="show what is stored (the default)")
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


def run(options: argparse.Namespace) -> int:
    root = cache_root()  # for every action, since a cache that has no place must not pass for an empty one
    if options.action == "clear":
        records = 0 if options.only == "kernels" else store.folder.clear()
        kernels = 0 if options.only == "tuning" else kernel_cache.folder.clear()
        print(f"removed {records} tuned problems and {kernels} kernels")
        if options.only != "tuning" and (folders := temporary.remove_abandoned()):
            print(f"removed the precompiled headers of {folders} terminated processes")
    elif options.action == "export":
        _export(options.file, not options.no_kernels)
    elif options.action == "import":
        counts = archive.import_from(options.file, not options.no_kernels)
        print(f"imported {counts.records} tuned problems and {counts.kernels} kernels")
    else:
        _list(root)
    return 0
