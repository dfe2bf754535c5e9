"""`accelerate` itself, which puts the hooks on and takes them off."""

import contextlib
import functools
import importlib
from typing import Any

import wrapt

from . import hooks
from .hooks import Block, Hook
from .report import Report

LIBRARIES = "torch", "cupy"

_hooks: list[Hook] = []


def _update() -> None:
    with hooks.lock:
        for hook in _hooks:
            hook.update()


def _note_import(library: str, _module: Any) -> None:
    with hooks.lock:
        _hooks.extend(importlib.import_module(f".{library}_hooks", __package__).HOOKS)
        _update()


@functools.cache
def _watch_imports() -> None:
    """A library may be imported inside a block, as a script does under `cutlass-ops run`."""
    for library in LIBRARIES:
        wrapt.register_post_import_hook(functools.partial(_note_import, library), library)


class accelerate(contextlib.ContextDecorator):
    """Runs torch's and CuPy's own products and convolutions on our kernels, in all threads. See docs/accelerate.md.

    Use it as a `with` block, which gives a report, or as a decorator. It takes the calls that it has timed to be
    quicker, and never waits for a compile.

    Args:
        always: take every call that it can, and wait for the kernels. Results then repeat bit for bit.
    """

    def __init__(self, always: bool = False) -> None:
        if not isinstance(always, bool):
            raise TypeError(f"always is {always!r}; pass True or False, and as a decorator write @accelerate()")
        self._block = Block(always)

    @property
    def report(self) -> Report:
        return self._block.report

    def __enter__(self) -> Report:
        with hooks.lock:
            hooks.blocks.append(self._block)
        try:
            _watch_imports()
            _update()
        except BaseException:
            self.__exit__()
            raise
        return self.report

    def __exit__(self, *_: object) -> None:
        with hooks.lock:
            hooks.blocks.remove(self._block)
            _update()
