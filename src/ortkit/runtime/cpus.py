"""The processor: what it is, and how many threads this process can really keep busy on it.

Left to itself the engine counts the whole machine's cores, whatever the container's quota, and
pins its workers to them, whatever the affinity mask. An explicit count turns both off.
"""

import functools
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ortkit._base import checks

# The engine takes negative counts in silence, and aborts when it cannot start a thread.
thread_count = checks.integer(1, 1024)


def default_threads(root: Path = Path("/")) -> int:
    """The physical cores in the affinity mask, capped by the cgroup quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len({_core_of(root, cpu) for cpu in os.sched_getaffinity(0)})
    else:
        cores = os.cpu_count() or 1
    # Rounded down: a thread beyond the quota gets the whole process throttled.
    return max(1, math.floor(min([cores, *_quotas(root)])))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


@functools.cache
def _core_of(root: Path, cpu: int) -> str:
    """Two hardware threads of one core share its arithmetic units, so they count once."""
    siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
    return _read(siblings) or str(cpu)


def _quotas(root: Path) -> Iterator[float]:
    for folder in _cgroup_folders(root):
        limit = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and all(part.isdigit() and int(part) for part in limit):
            yield int(limit[0]) / int(limit[1])


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """This process's cgroup and its ancestors, in v2 and in v1's cpu controller."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        for mount in {controllers, "cpu"} if controllers else {"", "unified"}:
            top = root / "sys/fs/cgroup" / mount
            below = _as_mounted(top, group)
            yield from (top / part for part in (below, *below.parents))


def _as_mounted(top: Path, group: str) -> PurePosixPath:
    """A container may have only the end of the host's path for its group mounted."""
    parts = PurePosixPath(group.lstrip("/")).parts
    tails = (PurePosixPath(*parts[start:]) for start in range(len(parts)))
    return next((tail for tail in tails if os.path.isdir(top / tail)), PurePosixPath())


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
