"""The limits that Linux's control groups put on this process. Elsewhere there are none."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quotas(root: Path) -> Iterator[float]:
    """Each quota that applies, in CPUs."""
    for folder in _folders(root, "cpu"):
        limit = read(folder / "cpu.max").split() or [
            read(folder / "cpu.cfs_quota_us"),
            read(folder / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and all(part.isdigit() and int(part) for part in limit):
            yield int(limit[0]) / int(limit[1])


def memory_limits(root: Path) -> Iterator[int]:
    """Each limit that applies, in bytes."""
    for folder in _folders(root, "memory"):
        limit = read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            yield int(limit)


def read(path: Path) -> str:
    """One of the kernel's files; empty if there is none."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and its ancestors, in v2 and in that controller of v1."""
    for line in read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        for mount in {controllers, controller} if controllers else {"", "unified"}:
            top = root / "sys/fs/cgroup" / mount
            below = _as_mounted(top, group)
            yield from (top / part for part in (below, *below.parents))


def _as_mounted(top: Path, group: str) -> PurePosixPath:
    """A container may have only the end of the host's path for its group mounted."""
    parts = PurePosixPath(group.lstrip("/")).parts
    tails = (PurePosixPath(*parts[start:]) for start in range(len(parts)))
    return next((tail for tail in tails if os.path.isdir(top / tail)), PurePosixPath())
