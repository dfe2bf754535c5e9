"""Problem shapes for the command line: the built-in suites, and the options that pick them."""

import argparse
import itertools
from pathlib import Path

from ..tuning.hints import Hint
from .shape import DTYPES, Shape
from .shape_file import read_shapes

_LAYER_WIDTHS = ((2304, 768), (768, 3072), (4096, 4096), (14336, 4096), (4096, 14336), (28672, 8192), (8192, 28672))

SUITES = {
    "quick": [
        *(Shape(size, size, size) for size in (256, 1024, 4095, 4096, 8192)),
        Shape(16, 4096, 4096, b_layout="column"),
        Shape(1000, 3000, 520),
        Shape(200000, 64, 64),
        Shape(128, 128, 65536),
    ],
    "square": [Shape(size, size, size) for size in (128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)],
    "misaligned": [
        *(Shape(size, size, size) for size in (255, 1001, 2050, 4095)),
        Shape(1, 4095, 4095, b_layout="column"),
        Shape(16, 50257, 768),
        Shape(4096, 50257, 768, b_layout="column"),
        Shape(200000, 50, 50),
        Shape(50, 50, 1000003, a_layout="column"),
    ],
    "batched": [
        Shape(512, 512, 64, b_layout="column", batch=96),
        Shape(512, 64, 512, batch=96),
        Shape(2048, 2048, 128, b_layout="column", batch=32),
        Shape(64, 64, 64, batch=4096),
        Shape(256, 1024, 4096, batch=8),
    ],
    "transformer": [
        Shape(m, n, k, b_layout=layout)
        for (n, k), m, layout in itertools.product(_LAYER_WIDTHS, (1, 16, 128, 512, 2048, 8192), ("column", "row"))
    ],
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sizes", nargs="*", type=positive, metavar="M N K", help="one product of M x K and K x N")
    parser.add_argument("--a-layout", choices=("row", "column"), default="row", help="for M N K (default: row)")
    parser.add_argument("--b-layout", choices=("row", "column"), default="row", help="for M N K (default: row)")
    parser.add_argument("--batch", type=positive, default=1, help="for M N K (default: 1)")
    parser.add_argument("--suite", choices=SUITES, action="append", default=[], help="built-in shapes; may be repeated")
    parser.add_argument("--shapes", type=Path, metavar="FILE.csv", help="a table with the columns m, n and k")
    parser.add_argument(
        "--dtype",
        choices=DTYPES,
        default="bfloat16",
        help="tf32 and fma are float32 at that precision (default: bfloat16)",
    )
    parser.add_argument("--hint", choices=[name.lower() for name in Hint.__members__], help="which size changes")


def chosen(options: argparse.Namespace, default_suite: str | None = None) -> list[Shape]:
    if len(options.sizes) not in (0, 3):
        raise ValueError(f"give three sizes, M N K, not {len(options.sizes)}")
    shapes = []
    if options.sizes:
        m, n, k = options.sizes
        shapes.append(Shape(m, n, k, options.a_layout, options.b_layout, options.batch))
    shapes += [shape for suite in options.suite for shape in SUITES[suite]]
    if options.shapes:
        shapes += read_shapes(options.shapes)
    if not shapes and default_suite is None:
        raise ValueError("name some shapes: M N K, --suite NAME or --shapes FILE.csv")
    return shapes or SUITES[str(default_suite)]


def hint(options: argparse.Namespace) -> Hint | None:
    return Hint[options.hint.upper()] if options.hint else None
