"""Time shapes or a suite beside cuBLAS, cuDNN, spconv or CuPy, and check the results. Most need a GPU and torch."""

import argparse
import importlib.util
import os
import platform
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from .. import __version__, settings
from ..benchmarks import measurements, results
from ..benchmarks.layer import Layer
from ..benchmarks.shape_tuning import tune_shape
from ..benchmarks.workload import Workload, WorkloadInputs
from ..dispatch import backend, stand_ins
from ..runtime.device import current_device
from . import outputs, shapes, workloads

_PLOT_FORMATS = ("png", "svg", "pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shapes.add_arguments(parser, with_workloads=True)
    parser.add_argument("--tune", action="store_true", help="tune each shape first, as `tune` does")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speed-up per shape (.png, .svg or .pdf)")
    workloads.add_arguments(parser)


def _require(package: str, purpose: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ValueError(f"{purpose} needs {package}: pip install {package}")


def _check_outputs(options: argparse.Namespace) -> None:
    for path in filter(None, (options.json, options.plot)):
        outputs.check_writable(path)
        for source, kind in ((options.shapes, "shape"), (options.voxels, "voxel")):
            if source and path.exists() and path.samefile(source):
                raise ValueError(f"{path} is the {kind} file; name another file")
    if options.plot:
        if options.json and outputs.target_of(options.json) == outputs.target_of(options.plot):
            raise ValueError(f"--json and --plot both name {options.plot}; name two files")
        if options.plot.suffix.lower()[1:] not in _PLOT_FORMATS:
            raise ValueError(f"{options.plot} must end in .png, .svg or .pdf")
        _require("matplotlib", "--plot")


def _prepare(options: argparse.Namespace, dtype: str) -> tuple[str, dict[str, Any]]:
    """Checks that a benchmark can run, and returns the report's title and the same facts for its JSON."""
    _check_outputs(options)
    gpu = current_device().gpu
    if backend.uses_reference():
        raise ValueError(f"bench times GPU kernels; unset {settings.BACKEND}")
    _require("torch", "bench")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # choosing between its cuBLAS interfaces logs a warning
    import torch

    if not torch.cuda.is_available():
        raise ValueError(
            f"torch {torch.__version__} cannot use the GPU; install a CUDA build of it that suits the driver"
        )
    context = {"gpu": gpu.name, "dtype": dtype or None, "cutlass_ops": __version__, "torch": torch.__version__}
    return ", ".join(filter(None, (gpu.name, dtype, f"torch {torch.__version__}"))), context


def _prepare_for_host(options: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """The report's title and facts for a suite that times only the host."""
    _check_outputs(options)
    python = platform.python_version()
    context = {"gpu": None, "dtype": None, "cutlass_ops": __version__, "python": python}
    return f"{platform.machine()} host, Python {python}", context


def _run_workload(options: argparse.Namespace, name: str, workload: Workload, inputs: WorkloadInputs) -> int:
    title, context = _prepare(options, inputs.dtype) if workload.needs_gpu else _prepare_for_host(options)
    context["suite"] = name
    if inputs.voxels:
        context["voxels"] = len(inputs.voxels.indices)
    out_of_memory = importlib.import_module("torch").OutOfMemoryError if workload.needs_gpu else ()
    rows = []
    try:
        # There is no progress bar, since its thread would compete with the calls that the host's clock times.
        for row in workload.measure(inputs):
            rows.append(row)
    except out_of_memory:
        raise ValueError(f"the {name} suite does not fit in the GPU's memory") from None
    finally:
        if rows:  # a suite takes minutes, so a failure or Ctrl-C still shows what was measured
            print(f"{title}\n\n{measurements.as_text(rows, workload.heading.format(**context))}")
    if workload.without_peers and all(len(row.figures) == 1 for row in rows):
        print(workload.without_peers)
    if options.json:
        outputs.write(options.json, measurements.as_json(rows, context))
    return 1 if any(row.is_wrong for row in rows) else 0


def _run_shapes(options: argparse.Namespace) -> int:
    chosen, dtype, hint = shapes.chosen(options, default_suite="quick"), shapes.dtype(options), shapes.hint(options)
    if len({type(shape) for shape, _ in chosen}) > 1:
        raise ValueError("products and convolutions have different peers; bench them one after the other")
    title, context = _prepare(options, dtype)
    from ..benchmarks import conv_benchmark, gemm_benchmark

    of_layers = isinstance(chosen[0][0], Layer)
    suite: Any = conv_benchmark if of_layers else gemm_benchmark

    for shape, origin in chosen if options.tune else ():
        with shapes.located(origin):
            tune_shape(shape, dtype, hint)
    console = Console(stderr=True)
    progress = track(chosen, "timing", console=console, transient=True, disable=not console.is_terminal)
    found = []
    for shape, origin in progress:
        with shapes.located(origin):
            found.append(suite.benchmark(shape, dtype, hint))
    host = suite.warm_call_microseconds(dtype)

    print(f"{title}\n\n{results.as_text(found)}")
    call = "conv2d" if of_layers else "a @ b"
    print(f"host time of a warm call: {host['ours']:.1f} us, and {host['torch']:.1f} us for torch's {call}")
    if options.json:
        outputs.write(options.json, results.as_json(found, {**context, "host_microseconds": host}))
    if options.plot:
        outputs.write(options.plot, results.as_plot(found, title, options.plot.suffix.lower()[1:]))
    return 0 if all(result.is_right for result in found) else 1


def run(options: argparse.Namespace) -> int:
    with stand_ins.disabled():
        chosen = workloads.chosen(options)
        return _run_workload(options, *chosen) if chosen else _run_shapes(options)
