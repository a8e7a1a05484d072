"""The ``ortkit`` command: arguments and printing. The work is in `ortkit.analysis`.

So that ``--help`` and shell completion answer at once, the modules here import numpy, rich and
the rest of ortkit only inside the functions that use them.
"""

import io
import sys

__all__ = ["main"]


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name may not fit the encoding
    try:
        from ortkit.cli.app import app

        app(prog_name="ortkit")
    except KeyboardInterrupt:  # typer does the same, but only once it is running
        sys.exit(130)
