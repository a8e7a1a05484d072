"""How many cores and how much memory ortkit takes the process to have."""

import os
import sys

import pytest
from support import run_python

from ortkit._base.cpus import default_threads
from ortkit.analysis.memory import usable_memory


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


LAYOUTS = {
    "no cgroups": ("", {}, 16),
    "v2 unlimited": ("0::/", {"cpu.max": "max 100000"}, 16),
    "v2 container": ("0::/", {"cpu.max": "400000 100000"}, 4),
    "v2 fraction": ("0::/", {"cpu.max": "250000 100000"}, 2),
    "v2 under one": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "v2 over the mask": ("0::/", {"cpu.max": "6400000 100000"}, 16),
    "v2 tighter parent": ("0::/a/b", {"a/cpu.max": "300 100", "a/b/cpu.max": "800 100"}, 3),
    "v2 tighter child": ("0::/a/b", {"a/cpu.max": "800 100", "a/b/cpu.max": "200 100"}, 2),
    "v2 namesake": ("0::/a/b", {"b/cpu.max": "100 100", "a/b/cpu.max": "max 100"}, 16),
    "v2 colon in name": ("0::/a:b", {"a:b/cpu.max": "500 100"}, 5),
    "v2 malformed": ("0::/", {"cpu.max": "100 0"}, 16),
    "v1 unlimited": ("3:cpu,cpuacct:/", v1("cpu,cpuacct", "-1"), 16),
    "v1 nested": ("3:cpu:/a/b", v1("cpu/a", "300000") | v1("cpu/a/b", "-1"), 3),
    "v1 container": ("3:cpu,cpuacct:/docker/1f", v1("cpu,cpuacct", "200000"), 2),
    "v1 inside a container": ("3:cpu:/docker/1f/job", v1("cpu/job", "200000"), 2),
    "v1 other controller": ("4:cpuset:/a\n3:cpu:/", v1("cpu/a", "100000"), 16),
    "hybrid": ("3:cpuacct,cpu:/a\n0::/a", v1("cpu/a", "600000"), 6),
}


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(("groups", "files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_default_count_follows_the_quota(groups, files, expected, tmp_path, monkeypatch):
    if os.name == "nt" and any(":" in name for name in files):
        pytest.skip("no folder can have that name")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    write_tree(tmp_path, {"proc/self/cgroup": groups})
    write_tree(tmp_path / "sys/fs/cgroup", files)
    assert default_threads(tmp_path) == expected


def test_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 4, 5, 6}, raising=False)
    siblings = {f"cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    write_tree(tmp_path / "sys/devices/system/cpu", siblings)
    assert default_threads(tmp_path) == 3


@pytest.mark.skipif(sys.platform != "win32", reason="asks Windows")
def test_the_count_follows_the_affinity_mask_on_windows():
    assert 1 <= default_threads() <= os.cpu_count()
    code = """
        from ctypes import c_size_t, c_void_p, windll
        assert windll.kernel32.SetProcessAffinityMask(c_void_p(-1), c_size_t(1))
        print(ortkit.Session(models.relu()).threads)
    """
    assert run_python(code) == "1\n"


MEMORY_LAYOUTS = {
    "v2 container": ("0::/", {"memory.max": "5000"}, 5000),
    "v2 unlimited": ("0::/", {"memory.max": "max"}, None),
    "v2 nested": ("0::/a/b", {"a/memory.max": "3000", "a/b/memory.max": "8000"}, 3000),
    "v1 container": ("5:memory:/docker/1f", {"memory/memory.limit_in_bytes": "7000"}, 7000),
    "v1 nested": ("5:memory:/a\n3:cpu:/b", {"memory/a/memory.limit_in_bytes": "2000"}, 2000),
    "v1 unlimited": ("5:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
}


@pytest.mark.parametrize(("groups", "files", "limit"), MEMORY_LAYOUTS.values(), ids=MEMORY_LAYOUTS)
def test_usable_memory_follows_the_tightest_limit(groups, files, limit, tmp_path):
    physical = usable_memory(tmp_path / "no cgroups")
    assert 2**28 < physical < 2**47
    write_tree(tmp_path, {"proc/self/cgroup": groups})
    write_tree(tmp_path / "sys/fs/cgroup", files)
    assert usable_memory(tmp_path) == (limit or physical)
