"""Whether one of torch's modes or tracers has to see this thread's operators."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_dispatch_mode_count, _has_function_mode = torch._C._len_torch_dispatch_stack, torch._C._is_torch_function_mode_enabled
_is_jit_tracing = torch._C._is_tracing
_KEYS = torch._C._TorchDispatchModeKey
_TRACING_MODES = {_KEYS.PROXY: "make_fx", _KEYS.FUNCTIONAL: "functionalisation", _KEYS.FAKE: "FakeTensorMode"}
_NOTHING_TO_HIDE = nullcontext()


def records_above_autograd() -> bool:
    """Whether a tracer is on that takes an operator together with its gradients."""
    return _is_jit_tracing() or (_has_function_mode() and torch._ops._len_torch_dispatch_stack_pre_dispatch() > 0)


def is_intercepted() -> bool:
    """Whether a dispatch mode or a tracer is on. It is on the warm path."""
    return _dispatch_mode_count() > 0 or _is_jit_tracing() or (_has_function_mode() and records_above_autograd())


def tracer() -> str | None:
    """The name of the one that is on. It would record whatever we compute behind its back as a constant."""
    if records_above_autograd():
        return "torch.jit.trace" if _is_jit_tracing() else "torch.export or make_fx"
    modes = _TRACING_MODES.items() if _dispatch_mode_count() else ()
    return next((name for key, name in modes if torch._C._get_dispatch_mode(key) is not None), None)


def hidden() -> AbstractContextManager[Any]:
    """Hides our own use of torch from dispatch modes. Selective checkpointing needs the same ops on every run."""
    return _disable_current_modes() if _dispatch_mode_count() else _NOTHING_TO_HIDE
