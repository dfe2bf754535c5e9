"""Parses the command line, and turns errors into one line and an exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import CudaError
from . import bench, cache, demo, doctor, explain, run, tune
from .text import printable

_COMMANDS = {
    "demo": demo,
    "run": run,
    "doctor": doctor,
    "bench": bench,
    "tune": tune,
    "explain": explain,
    "cache": cache,
}


def _fail(message: str) -> int:
    print(f"cutlass-ops: {message}", file=sys.stderr)
    return 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cutlass-ops", description="GPU matrix products on CUTLASS kernels.")
    parser.add_argument("--version", action="version", version=f"cutlass_ops {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a record may hold letters that the locale lacks
    try:
        status = _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141
    except CudaError as error:  # a compiler's log keeps its lines
        return _fail(str(error))
    except (OSError, TypeError, ValueError) as error:
        return _fail(printable(str(error)))
    except MemoryError as error:
        return _fail(f"the host is out of memory. {error}".strip())
    except KeyboardInterrupt:
        return 130
    return status
