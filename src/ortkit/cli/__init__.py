"""The ``ortkit`` command: arguments and printing. The work is in `ortkit.analysis`.

So that ``--help`` and shell completion answer at once, the modules here import numpy, rich and
the rest of ortkit only inside the functions that use them.
"""

import io
import os
import sys

__all__ = ["main"]


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name may not fit the encoding
    try:
        from ortkit.cli.app import app

        # typer would rewrite %NAME%, $NAME and * in a model's text as well as in paths.
        app(_arguments(), prog_name="ortkit", windows_expand_args=False)
    except KeyboardInterrupt:  # typer does the same, but only once it is running
        sys.exit(130)


def _arguments() -> list[str]:
    """The shells of Windows leave it to the program to expand a path that starts with a tilde."""
    homes = ("~/", "~\\") if os.name == "nt" else ()
    return [os.path.expanduser(each) if each.startswith(homes) else each for each in sys.argv[1:]]
