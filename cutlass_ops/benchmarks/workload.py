"""Describes a benchmark suite that brings its own work, rather than a list of shapes."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .layer import Layer
from .measurements import Measurement
from .voxels import Voxels


@dataclass(frozen=True)
class WorkloadInputs:
    """What the command line passes to a workload. Each reads only what its `Workload` declares."""

    dtype: str = ""
    tune: bool = False
    voxels: Voxels | None = None
    layers: Sequence[Layer] = ()
    seed: int = 0
    problems: int = 300
    extra_tiles: int = 16
    misaligned: float = 0.08


@dataclass(frozen=True)
class Workload:
    """A suite whose module has a function `measure(inputs)`, which yields a `Measurement` for each row.

    Attributes:
        module: its name in this package. It is imported only when the suite runs, since most import torch.
        heading: the heading of the table's first column, which may name facts of the run, such as `{voxels}`.
        dtypes: the choices for `--dtype`, with the default first. A suite that mixes dtypes has none.
        options: the options that it honours, besides `--dtype` and `--json`.
        without_peers: what to tell the user if no peer is installed.
        needs_gpu: whether it needs a GPU and torch. One that does not times only the host.
    """

    module: str
    heading: str
    dtypes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    without_peers: str = ""
    needs_gpu: bool = True

    def measure(self, inputs: WorkloadInputs) -> Iterator[Measurement]:
        return importlib.import_module(f".{self.module}", __package__).measure(inputs)
