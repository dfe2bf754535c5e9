"""The options that pick problem shapes, which `bench`, `explain` and `tune` share."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..benchmarks.layer import MEMORY_ORDERS, PASSES, Layer
from ..benchmarks.shape import DTYPES, Shape
from ..benchmarks.shape_file import shapes_by_line
from ..benchmarks.suites import SUITES, shapes_of
from ..tuning.hints import Hint

_DEFAULT_DTYPE = "bfloat16"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser, with_workloads: bool = False) -> None:
    """Adds the options, with None for each default, so that an option which would have no effect can be refused."""
    suites = [name for name in SUITES if with_workloads or shapes_of(name)]
    parser.add_argument("sizes", nargs="*", type=positive, metavar="M N K", help="one product of M x K and K x N")
    parser.add_argument("--a-layout", choices=("row", "column"), help="for M N K (default: row)")
    parser.add_argument("--b-layout", choices=("row", "column"), help="for M N K (default: row)")
    parser.add_argument("--batch", type=positive, help="for M N K (default: 1)")
    parser.add_argument(
        "--suite", choices=suites, action="append", default=[], help="built-in work; lists of shapes may be combined"
    )
    parser.add_argument("--shapes", type=Path, metavar="FILE.csv", help="a table of products or of convolutions")
    parser.add_argument(
        "--pass",
        dest="passes",
        choices=PASSES,
        action="append",
        help="for convolutions; may be repeated (default: forward)",
    )
    parser.add_argument("--memory", choices=MEMORY_ORDERS, help="for convolutions (default: channels_last)")
    parser.add_argument(
        "--dtype",
        choices=DTYPES,
        help="tf32 and fma are float32 at that precision (default: bfloat16, or a suite's own)",
    )
    parser.add_argument("--hint", choices=[name.lower() for name in Hint.__members__], help="which size changes")


def _given_product(options: argparse.Namespace) -> list[Shape | Layer]:
    if len(options.sizes) not in (0, 3):
        raise ValueError(f"give three sizes, M N K, not {len(options.sizes)}")
    for flag, value in (("--a-layout", options.a_layout), ("--b-layout", options.b_layout), ("--batch", options.batch)):
        if value and (options.suite or options.shapes or not options.sizes):
            raise ValueError(
                f"{flag} is for M N K alone; a suite fixes its own shapes, and a shape file takes the column "
                f"{flag[2:].replace('-', '_')}"
            )
    if not options.sizes:
        return []
    m, n, k = options.sizes
    return [Shape(m, n, k, options.a_layout or "row", options.b_layout or "row", options.batch or 1)]


def chosen(options: argparse.Namespace, default_suite: str | None = None) -> list[tuple[Shape | Layer, str]]:
    """The shapes that the options name, with the products first and then each pass over the convolutions.

    Each comes with its origin, for `located`: a file and a line, or else nothing.
    """
    shapes = [(shape, "") for shape in itertools.chain(_given_product(options), *map(shapes_of, options.suite))]
    if options.shapes:
        shapes += [(shape, f"{options.shapes}, line {line}") for line, shape in shapes_by_line(options.shapes).items()]
    if not shapes:
        if default_suite is None:
            raise ValueError("name some shapes: M N K, --suite NAME or --shapes FILE.csv")
        shapes += [(shape, "") for shape in shapes_of(default_suite)]
    layers = [(shape, origin) for shape, origin in shapes if isinstance(shape, Layer)]
    for flag, value in (("--pass", options.passes), ("--memory", options.memory)):
        if value and not layers:
            raise ValueError(f"{flag} is for convolutions; name some, such as --suite resnet50")
    passes, memory = dict.fromkeys(options.passes or PASSES[:1]), options.memory or MEMORY_ORDERS[0]
    return [
        *((shape, origin) for shape, origin in shapes if isinstance(shape, Shape)),
        *((replace(layer, which_pass=which, memory=memory), origin) for which in passes for layer, origin in layers),
    ]


@contextlib.contextmanager
def located(origin: str) -> Iterator[None]:
    """Puts a shape's origin before any refusal of it in the block. Some limits depend on the dtype and the tile."""
    try:
        yield
    except ValueError as error:
        if not origin:
            raise
        raise ValueError(f"{origin}: {error}") from None


def dtype(options: argparse.Namespace) -> str:
    return options.dtype or _DEFAULT_DTYPE


def hint(options: argparse.Namespace) -> Hint | None:
    return Hint[options.hint.upper()] if options.hint else None
