"""Problem shapes for the command line: the built-in suites, and the options that pick them."""

import argparse
import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..benchmarks.layer import MEMORY_ORDERS, PASSES, Layer
from ..benchmarks.shape import DTYPES, Shape
from ..benchmarks.shape_file import read_shapes
from ..tuning.hints import Hint

_LAYER_WIDTHS = ((2304, 768), (768, 3072), (4096, 4096), (14336, 4096), (4096, 14336), (28672, 8192), (8192, 28672))


def _resnet50(batch: int) -> list[Layer]:
    """Its distinct convolutions, with the stride in the 3 x 3 ones."""
    layers, side, inputs = [Layer.square(batch, 224, 3, 64, 7, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        first_block = (inputs, width, 1, 1), (width, width, 3, stride), (inputs, 4 * width, 1, stride)
        layers += [Layer.square(batch, side, *sizes) for sizes in first_block]
        side, inputs = side // stride, 4 * width
        layers += [
            Layer.square(batch, side, *sizes) for sizes in ((width, inputs, 1), (inputs, width, 1), (width, width, 3))
        ]
    return list(dict.fromkeys(layers))


_MOBILENET = ((112, 32, 1), (112, 96, 2), (56, 144, 1), (28, 192, 1), (28, 192, 2), (14, 384, 1), (7, 960, 1))
"""Side, channels and stride of depthwise layers."""

SUITES: dict[str, Sequence[Shape | Layer]] = {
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
    "resnet50": _resnet50(64),
    "depthwise": [
        *(Layer.square(64, side, width, width, 3, stride, groups=width) for side, width, stride in _MOBILENET),
        *(Layer.square(64, 56 >> level, 96 << level, 96 << level, 7, groups=96 << level) for level in range(4)),
    ],
    "unusual": [
        Layer(64, (224, 224), 3, 768, (16, 16), (16, 16)),
        Layer(64, (224, 224), 3, 96, (4, 4), (4, 4)),
        Layer(8, (512, 512), 1, 32, (5, 5), padding=(2, 2)),
        Layer(8, (64, 64), 256, 256, (3, 3), padding=(12, 12), dilation=(12, 12)),
        Layer(8, (1, 16000), 128, 128, (1, 3), padding=(0, 512), dilation=(1, 512)),
        Layer.square(8, 64, 320, 320, 3),
        Layer.square(32, 56, 50, 50, 3),
        Layer.square(32, 56, 32, 32, 3),
        Layer.square(32, 56, 128, 128, 3, groups=32),
        Layer.square(32, 14, 512, 512, 3, groups=32),
        Layer.square(32, 28, 256, 256, 3, groups=4),
    ],
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, *own_suites: str) -> None:
    parser.add_argument("sizes", nargs="*", type=positive, metavar="M N K", help="one product of M x K and K x N")
    parser.add_argument("--a-layout", choices=("row", "column"), default="row", help="for M N K (default: row)")
    parser.add_argument("--b-layout", choices=("row", "column"), default="row", help="for M N K (default: row)")
    parser.add_argument("--batch", type=positive, default=1, help="for M N K (default: 1)")
    parser.add_argument(
        "--suite", choices=[*SUITES, *own_suites], action="append", default=[], help="built-in shapes; may be repeated"
    )
    parser.add_argument("--shapes", type=Path, metavar="FILE.csv", help="a table of products or of convolutions")
    parser.add_argument(
        "--pass",
        dest="passes",
        choices=PASSES,
        action="append",
        help="for convolutions; may be repeated (default: forward)",
    )
    parser.add_argument(
        "--memory", choices=MEMORY_ORDERS, default=MEMORY_ORDERS[0], help="for convolutions (default: channels_last)"
    )
    parser.add_argument(
        "--dtype",
        choices=DTYPES,
        default="bfloat16",
        help="tf32 and fma are float32 at that precision (default: bfloat16)",
    )
    parser.add_argument("--hint", choices=[name.lower() for name in Hint.__members__], help="which size changes")


def chosen(options: argparse.Namespace, default_suite: str | None = None) -> list[Shape | Layer]:
    if len(options.sizes) not in (0, 3):
        raise ValueError(f"give three sizes, M N K, not {len(options.sizes)}")
    shapes: list[Shape | Layer] = []
    if options.sizes:
        m, n, k = options.sizes
        shapes.append(Shape(m, n, k, options.a_layout, options.b_layout, options.batch))
    shapes += [shape for suite in options.suite for shape in SUITES[suite]]
    if options.shapes:
        shapes += read_shapes(options.shapes)
    if not shapes and default_suite is None:
        raise ValueError("name some shapes: M N K, --suite NAME or --shapes FILE.csv")
    layers = [shape for shape in shapes if isinstance(shape, Layer)]
    if options.passes and not layers:
        raise ValueError("--pass is for convolutions; name some, such as --suite resnet50")
    passes = dict.fromkeys(options.passes or PASSES[:1])
    products = [shape for shape in shapes or SUITES[str(default_suite)] if isinstance(shape, Shape)]
    return [
        *products,
        *(replace(layer, which_pass=which, memory=options.memory) for which in passes for layer in layers),
    ]


def hint(options: argparse.Namespace) -> Hint | None:
    return Hint[options.hint.upper()] if options.hint else None
