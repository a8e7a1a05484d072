"""Runs the `sh` and `console` blocks of a guide, from the program that its page becomes."""

import re
import shlex
import subprocess
import sys

# The test's environment already has the packages.
_PRELUDE = f"""set -eo pipefail
pip() {{ :; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
ortkit() {{ python -m ortkit "$@"; }}
"""


def _bash(script):
    return subprocess.run(
        ["bash", "-c", _PRELUDE + script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def sh(script):
    """Every command must succeed."""
    done = _bash(script)
    assert done.returncode == 0, done.stdout


def console(transcript):
    """Each command, after `$ `, must print what follows it, in which `...` stands for any text."""
    for step in re.split(r"(?m)^\$ ", transcript)[1:]:
        command, _, shown = step.partition("\n")
        printed = _bash(command).stdout
        pattern = ".*".join(re.escape("".join(part.split())) for part in shown.split("..."))
        assert re.fullmatch(pattern, "".join(printed.split())), printed
