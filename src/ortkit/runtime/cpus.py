"""How many threads this process can really keep busy.

Left to itself the engine counts the whole machine's cores, whatever the container's quota, and
pins its workers to them, whatever the affinity mask. An explicit count turns both off.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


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
