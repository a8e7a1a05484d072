"""The processor: what it is, and how many threads this process can really keep busy on it.

Left to itself the engine counts the whole machine's cores, whatever the container's quota, and
pins its workers to them, whatever the affinity mask. An explicit count turns both off.
"""

import functools
import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from ortkit._base import cgroups, checks

# The engine takes negative counts in silence, and aborts when it cannot start a thread.
thread_count = checks.integer(1, 1024)


def default_threads(root: Path = Path("/")) -> int:
    """The physical cores in the affinity mask, capped by the cgroup quota."""
    # Rounded down: a thread beyond the quota gets the whole process throttled.
    return max(1, math.floor(min([_physical_cores(root), *cgroups.cpu_quotas(root)])))


def _physical_cores(root: Path) -> int:
    """Two hardware threads of one core share its arithmetic units, so they count once."""
    if hasattr(os, "sched_getaffinity"):
        return len({_core_of(root, cpu) for cpu in os.sched_getaffinity(0)})
    if sys.platform == "win32":
        from ortkit._base import windows

        return windows.physical_cores()
    if sys.platform == "darwin":
        import ctypes

        cores, size = ctypes.c_int32(), ctypes.c_size_t(4)
        answer = (ctypes.byref(cores), ctypes.byref(size))
        if ctypes.CDLL(None).sysctlbyname(b"hw.physicalcpu", *answer, None, ctypes.c_size_t()) == 0:
            return cores.value
    return os.cpu_count() or 1


@functools.cache
def _core_of(root: Path, cpu: int) -> str:
    siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    return cgroups.read(siblings) or str(cpu)


def processor_name() -> str:
    """The processor as a tuning file records it."""
    found = _cpuinfo("model name")
    return found.partition(":")[2].strip() if found else platform.machine()


def instruction_sets() -> object:
    """What kernels and the layout of pre-packed weights follow, as the cache's key has it."""
    found = _cpuinfo("flags", "Features")
    return (
        (platform.machine(), found)
        if found
        else (platform.machine(), platform.processor(), platform.node())
    )


@functools.cache
def _cpuinfo(*headings: str) -> str | None:
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
        return next((line for line in lines if line.startswith(headings)), None)
    return None
