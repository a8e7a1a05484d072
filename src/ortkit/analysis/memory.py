"""How much memory the machine has, and how much the process has used."""

import ctypes
import gc
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import ortkit

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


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
        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, then eight sizes, the peak first.
        counters = ctypes.create_string_buffer(8 + 8 * ctypes.sizeof(ctypes.c_size_t))
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, len(counters))
        return ctypes.c_size_t.from_buffer(counters, 8).value
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with suppress(OSError):  # getrusage would include the parent's memory at the fork
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return 0


def require_room(what: str, needed: int) -> None:
    """Refuse more bytes than the machine has. `what` starts the sentence."""
    if needed > (memory := _memory()):
        raise ortkit.InputError(
            f"{what} would take {needed >> 20:,} MB, and this machine has {memory >> 20:,} MB."
        )


def _memory() -> int:
    if sys.platform == "win32":
        return sys.maxsize  # Windows does not overcommit, so the allocation itself fails cleanly
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(physical, int(_CGROUP_LIMIT.read_text()))
    except (OSError, ValueError):  # not in a container, or "max"
        return physical
