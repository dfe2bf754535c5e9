"""The `numpy-scripts` suite: whole numpy scripts that only gain `to_device`, beside their ports to CuPy."""

from collections.abc import Iterator

import numpy as np

from .. import to_device
from .arrays import installed_cupy
from .measurements import OURS, Measurement
from .numpy_scripts import SCRIPTS
from .timing import wall_microseconds
from .workload import WorkloadInputs


def measure(inputs: WorkloadInputs) -> Iterator[Measurement]:
    for title, script in SCRIPTS.items():
        jobs = {OURS: script(np, to_device)}
        if cupy := installed_cupy():
            jobs["CuPy"] = script(cupy, cupy.asarray)
        is_right = np.allclose(jobs[OURS](), script(np, np.asarray)(), rtol=1e-3, atol=1e-4)
        times = wall_microseconds({name: lambda _, job=job: job() for name, job in jobs.items()}, calls=1)
        yield Measurement(title, "ms", {name: own / 1e3 for name, own in times.items()}, is_right, "float32")
