"""Run a Python script with torch's and CuPy's products and convolutions on these kernels."""

import argparse
import runpy
import sys
import traceback
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", action="store_true", help="at the end, list the calls taken and those left alone")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")


def run(options: argparse.Namespace) -> int:
    from .. import accelerate  # only now, which keeps the other commands quick

    script = Path(options.script)
    script.open("rb").close()  # so that a missing script is our error, and not a traceback
    sys.argv[:], sys.path[0] = [options.script, *options.arguments], str(script.resolve().parent)
    with accelerate() as report:
        try:
            runpy.run_path(options.script, run_name="__main__")
        except Exception as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != options.script:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 1
        finally:
            if options.report:
                print(report, file=sys.stderr)
    return 0
