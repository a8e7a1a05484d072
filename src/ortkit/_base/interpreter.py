"""Starting another Python like this one."""

import sys

from ortkit.errors import UnsupportedError

# Set by PyInstaller and its like. `sys.executable` is then the program, which would start itself
# again and again.
FROZEN = bool(getattr(sys, "frozen", False))


def python_for(purpose: str) -> str:
    if FROZEN:
        raise UnsupportedError(f"{purpose} starts another Python, and a frozen program has none.")
    return sys.executable
