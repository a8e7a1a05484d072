"""How much memory the machine has, and how much the process has used."""

import ctypes
import functools
import gc
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import ortkit
from ortkit._base import cgroups


class PeakMemory:
    """Watches from its creation on. It resets the process's own record where the system allows."""

    def __init__(self) -> None:
        gc.collect()
        self._earlier = 0 if _reset_peak() else _peak()

    def read(self) -> int | None:
        """Bytes, or None where an earlier, higher peak hides this one."""
        peak = _peak()
        return peak if peak > self._earlier else None


def _reset_peak() -> bool:
    if sys.platform != "linux":
        return False
    with suppress(AttributeError):  # only glibc has it, and keeps freed pages until asked
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _peak() -> int:
    """Zero if the system does not say."""
    if sys.platform == "win32":
        from ortkit._base import windows

        return windows.peak_memory()
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with suppress(OSError):  # getrusage would include the parent's memory at the fork
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return 0


def require_room(what: str, needed: int) -> None:
    """Refuse more bytes than the machine has. `what` starts the sentence."""
    if needed > (memory := usable_memory()):
        raise ortkit.InputError(
            f"{what} would take {needed >> 20:,} MB, and this machine has {memory >> 20:,} MB."
        )


@functools.cache
def usable_memory(root: Path = Path("/")) -> int:
    """The machine's bytes of memory, or fewer if a cgroup says so."""
    if sys.platform == "win32":
        from ortkit._base import windows

        physical = windows.physical_memory()
    else:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroups.memory_limits(root)])
