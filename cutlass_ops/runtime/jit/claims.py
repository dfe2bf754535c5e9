"""Lets the processes of one host agree on which of them compiles a kernel, as the ranks of a job all want the same."""

import contextlib
import errno
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator

_POLL_SECONDS, _PATIENCE_SECONDS = 0.02, 20
"""A claim is only advice, since its holder may be stopped, or hang."""


@contextlib.contextmanager
def claimed(name: str, is_done: Callable[[], object]) -> Iterator[None]:
    """Enters once no other process or thread has claimed this name, or once that one's work `is_done`.

    A claim is the name of an abstract Unix socket, which leaves no file, and ends with its process. Nothing listens.
    """
    address = f"\0cutlass_ops-{os.geteuid()}-{hashlib.sha256(os.fsencode(name)).hexdigest()}"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(socket.socket(socket.AF_UNIX)).bind(address)
                break
            except OSError as error:  # a sandbox may forbid sockets
                stack.close()
                if error.errno != errno.EADDRINUSE or is_done() or time.monotonic() > deadline:
                    break
            time.sleep(_POLL_SECONDS)
        yield
