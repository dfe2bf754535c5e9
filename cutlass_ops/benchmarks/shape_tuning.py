"""Tunes one shape ahead of its first call."""

import time

from ..planning import plan
from ..runtime.device import current_device
from ..tuning.hints import Hint
from .layer import Layer
from .shape import Shape


def tune_shape(shape: Shape | Layer, dtype: str, hint: Hint | None = None, again: bool = False) -> str:
    """Profiles a shape on the current GPU unless it is stored, and returns a line that says what was chosen."""
    device, lowered, start = current_device(), shape.lowered(dtype, hint), time.perf_counter()
    is_needed = again or not plan.is_tuned(lowered.problem, device.gpu)
    if is_needed:
        plan.tune(lowered.problem, device, hint)
    selection = plan.make_plan(lowered.problem, device.gpu, lowered.request).selection
    if selection is None or selection.chosen_by != "measurement":
        raise ValueError(f"{shape} could not be tuned")
    took = f"tuned in {time.perf_counter() - start:.1f} s" if is_needed else "stored already"
    return f"{shape}: tile {selection.choice.tile}, split_k {selection.choice.split_k} ({took})"
