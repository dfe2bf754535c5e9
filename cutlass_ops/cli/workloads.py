"""Reads the options of `bench` for a workload suite, and refuses those that the suite cannot honour."""

import argparse
import contextlib
from pathlib import Path

from ..benchmarks.layer import Layer
from ..benchmarks.shape_file import read_shapes
from ..benchmarks.suites import SUITES
from ..benchmarks.voxels import generated_surface, read_voxels
from ..benchmarks.workload import Workload, WorkloadInputs
from .shapes import positive

_NOT_OPTIONS = ("command", "sizes", "suite")
_FOR_EVERY_WORKLOAD = ("--dtype", "--json")
_TILE_OPTIONS = ("seed", "problems", "extra_tiles", "misaligned")


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that only workload suites take."""
    parser.add_argument(
        "--voxels", type=Path, metavar="FILE.npz", help="for the sparse suites (default: a generated surface)"
    )
    add, default = (
        parser.add_argument_group("options of the suites with random problems").add_argument,
        WorkloadInputs(),
    )
    add("--seed", type=_whole_number, help=f"seeds the random problems (default: {default.seed})")
    add("--problems", type=positive, help=f"how many problems to draw (default: {default.problems})")
    add("--extra-tiles", type=_whole_number, help=f"timed besides the model's best (default: {default.extra_tiles})")
    add("--misaligned", type=_share, help=f"the share of misaligned problems (default: {default.misaligned})")


def _given_flags(options: argparse.Namespace) -> list[str]:
    given = (name for name, value in vars(options).items() if value is not None and value is not False)  # 0 counts
    names = (name for name in given if name not in _NOT_OPTIONS)
    return ["--pass" if name == "passes" else f"--{name.replace('_', '-')}" for name in names]


def _check_options(options: argparse.Namespace, name: str, workload: Workload) -> None:
    if options.sizes or set(options.suite) - {name}:
        raise ValueError(f"the {name} suite takes no other shapes or suites; bench them one after the other")
    if options.dtype and not workload.dtypes:
        raise ValueError(f"the {name} suite chooses its own dtypes; leave out --dtype")
    if options.dtype and options.dtype not in workload.dtypes:
        raise ValueError(f"the {name} suite runs only in {', '.join(workload.dtypes)}")
    for flag in _given_flags(options):
        if flag not in (*_FOR_EVERY_WORKLOAD, *workload.options):
            honoured = ", ".join((*["--dtype"] * bool(workload.dtypes), "--json", *workload.options))
            raise ValueError(f"the {name} suite takes no {flag}; its options are {honoured}")


def _read_layers(path: Path, name: str) -> list[Layer]:
    if layers := [shape for shape in read_shapes(path) if isinstance(shape, Layer)]:
        return layers
    raise ValueError(f"{path} holds products, and the {name} suite takes a file of convolutions")


def chosen(options: argparse.Namespace) -> tuple[str, Workload, WorkloadInputs] | None:
    """The name, description and inputs of the workload that the options ask for, or None if they ask for shapes."""
    of_tiles = {name: value for name in _TILE_OPTIONS if (value := getattr(options, name)) is not None}
    for name in (*options.suite, *["sparse"] * bool(options.voxels)):
        if isinstance(workload := SUITES[name], Workload):
            _check_options(options, name, workload)
            dtype, voxels = options.dtype or next(iter(workload.dtypes), ""), None
            if "--voxels" in workload.options:
                voxels = read_voxels(options.voxels) if options.voxels else generated_surface()
            layers = _read_layers(options.shapes, name) if options.shapes else []
            return name, workload, WorkloadInputs(dtype, options.tune, voxels, layers, **of_tiles)
    if of_tiles:
        raise ValueError(
            f"--{next(iter(of_tiles)).replace('_', '-')} is for --suite tiles, random-tiles, random or random-layers"
        )
    return None
