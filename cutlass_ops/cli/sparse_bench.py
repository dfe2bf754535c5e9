"""`bench --suite sparse`, whose rows are layers and networks rather than shapes."""

import argparse
import contextlib
import json
from typing import Any

from ..benchmarks.results import FORMAT, VERSION
from ..benchmarks.voxels import Voxels, generated_surface, read_voxels
from ..diagnostics.tables import table_as_text
from ..tuning.selector import autotune
from . import outputs

_DTYPES = ("float16", "bfloat16", "float32")


def chosen_voxels(options: argparse.Namespace) -> Voxels:
    if options.sizes or options.shapes or options.passes or options.plot or set(options.suite) - {"sparse"}:
        raise ValueError("the sparse suite takes no other shapes, no --pass and no --plot")
    if options.dtype not in _DTYPES:
        raise ValueError(f"the sparse suite runs only in {', '.join(_DTYPES)}")
    return read_voxels(options.voxels) if options.voxels else generated_surface()


def run(options: argparse.Namespace, voxels: Voxels, title: str, context: dict[str, Any]) -> int:
    from ..benchmarks.sparse_benchmark import OURS, SparseBenchmark, installed_packages

    packages = installed_packages()
    if options.dtype == "bfloat16":
        packages.pop("spconv", None)  # it has no such kernels
    with autotune() if options.tune else contextlib.nullcontext():
        rows = list(SparseBenchmark(voxels, options.dtype, packages).rows())
    headings = f"{len(voxels.indices)} voxels, 3x3x3", *packages, "best peer / ours", "result"
    cells = [
        (
            f"{row.title}, {row.unit}",
            *(f"{row.figures[name]:.1f}" if name in row.figures else "" for name in packages),
            f"{row.ratio:.2f}x" if row.ratio else "",
            "right" if row.is_right else "WRONG",
        )
        for row in rows
    ]
    red = {index for index, row in enumerate(rows) if not row.is_right or (row.ratio or 1) < 1}
    print(f"{title}\n\n{table_as_text(headings, cells, red)}")
    if list(packages) == [OURS]:
        print("no peer is installed for this dtype: spconv has float16 and float32, and spconv-triton also bfloat16")
    if options.json:
        results = [{**row._asdict(), "ratio": row.ratio} for row in rows]
        document = {"format": FORMAT, "version": VERSION, **context, "voxels": len(voxels.indices), "results": results}
        outputs.write(options.json, json.dumps(document, indent=1).encode() + b"\n")
    return 0 if all(row.is_right for row in rows) else 1
