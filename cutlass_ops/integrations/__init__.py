"""What other libraries call us through: their dispatch hooks, numpy's protocols and `accelerate`.

Each is imported on first use.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import wrapt

from ..dispatch import dispatcher
from ..dispatch.call import Call
from ..dispatch.op import Arguments
from ..frontends import DeviceArray
from ..ops.einsum import matmul
from ..ops.to_device import to_device

_MODULES = {"dask": "dask.calls", "jax": "jax.calls", "torch": "torch.calls"}


def _first_call(name: str, call: Call) -> Any:
    hook = dispatcher.hooks[name] = importlib.import_module(f".{_MODULES[name]}", __name__).take_over
    return hook(call)


def _first_forward(*call: Any) -> Any:
    forward = DeviceArray._forward = importlib.import_module(".numpy.forwarding", __name__).forward
    return forward(*call)


def _traced(function: Callable[..., Any], arrays: Arguments, keywords: Arguments) -> Any:
    from .torch.operators import traced  # a statement, which the tracer runs rather than reads

    return traced(function, arrays, keywords)


def _register_operators(torch: Any) -> None:
    """An exported program names them before any call is made."""
    with contextlib.suppress(AttributeError, ImportError, TypeError):  # a torch that is too old must still import
        importlib.import_module(".torch.operators", __name__)


def register() -> None:
    DeviceArray._product, DeviceArray._to_device, DeviceArray._forward = matmul, to_device, _first_forward
    dispatcher.hooks.update({name: functools.partial(_first_call, name) for name in _MODULES})
    dispatcher.tracer_hooks.append(_traced)
    wrapt.register_post_import_hook(_register_operators, "torch")
