"""One session under many threads, and how many workers a session starts."""

import os
import sys

import pytest
from support import run_python

from ortkit.runtime.cpus import default_threads

MIXED_CALLS = """
    import random
    from concurrent.futures import ThreadPoolExecutor
    from support.models import node, tensor

    model = models.build(
        [node("Add", ["a", "a"], ["twice"]), node("Gather", ["a", "i"], ["picked"])],
        [tensor("a", shape=["n"]), tensor("i", "int64", ["k"])],
        [tensor("twice", shape=["n"]), tensor("picked", shape=["k"])],
    )
    session = ortkit.Session(model, threads=2)
    function = session.function()

    def into(a, i):
        out = np.empty_like(a), np.empty(len(i), np.float32)
        function(a, i, out=out)
        return out

    def after(kind, failing):
        def call(a, i):
            try:
                failing(a, i)
            except kind:
                return function(a, i)
            raise AssertionError(f"no {kind.__name__}")
        return call

    CALLS = [
        function,
        into,
        lambda a, i: session.run({"a": a, "i": i}).values(),
        lambda a, i: [session.run({"a": a, "i": i}, [name])[name] for name in session.outputs],
        lambda a, i: function(a.astype(float), i.tolist()),
        lambda a, i: function(a, i, timeout=600),
        after(ortkit.Error, lambda a, i: function(a, i + len(a))),
        after(ortkit.InputError, lambda a, i: session.run({"a": a})),
        after(ortkit.RunTimeout, lambda a, i: function(a, i, timeout=0)),
    ]

    def work(seed):
        rng, kept = random.Random(seed), []
        for number in range(12_500):
            a = np.arange(rng.randint(1, 300), dtype=np.float32) + (seed * 12_500 + number)
            i = np.array([rng.randrange(len(a)) for _ in range(rng.randint(1, 3))])
            kept.append((a, i, *rng.choice(CALLS)(a, i)))
            if len(kept) == 10:  # checked late, so that a result overwritten since would show
                for a, i, twice, picked in kept:
                    assert twice.tobytes() == (a + a).tobytes()
                    assert picked.tobytes() == a[i].tobytes()
                kept.clear()
        return number + 1

    print(sum(ThreadPoolExecutor(8).map(work, range(8))))
"""


def test_eight_threads_make_mixed_calls_on_one_session():
    assert run_python(MIXED_CALLS, timeout=300) == "100000\n"


def test_close_during_another_threads_run_frees_the_model_after_it():
    run_python("""
        import time
        from concurrent.futures import ThreadPoolExecutor, wait
        from ortkit._native import native
        from ortkit.handle import live_handles

        session, token = ortkit.Session(models.counting_loop(), threads=2), ortkit.CancelToken()
        run = ThreadPoolExecutor(1).submit(session.function(), [0.0], 2**62, cancel=token)
        while not native.list_flights():
            time.sleep(0.001)
        session.close()
        assert not wait([run], 0.05).done and live_handles()["OrtSession"] == 1
        token.cancel()
        assert isinstance(run.exception(), ortkit.RunCancelled)
        assert live_handles()["OrtSession"] == 0
    """)


def test_calls_that_race_with_close_are_right_or_refused():
    run_python("""
        import threading
        from concurrent.futures import ThreadPoolExecutor

        def work(session, started):
            started.wait()
            while True:
                assert session.function()([1.0], 20) == 21
                assert session.run({"x": [2.0], "steps": 20}, ["y"])["y"] == 22

        pool, model = ThreadPoolExecutor(4), models.counting_loop()
        for _ in range(30):
            session, started = ortkit.Session(model, threads=2), threading.Barrier(5)
            workers = [pool.submit(work, session, started) for _ in range(4)]
            started.wait()
            session.function()([0.0], 200)
            session.close()
            errors = [worker.exception() for worker in workers]
            assert all(isinstance(error, ortkit.ClosedError) for error in errors), errors
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity masks")
def test_workers_stay_inside_the_affinity_mask():
    run_python("""
        import os

        threads = lambda: set(map(int, os.listdir("/proc/self/task")))
        weights = np.ones((256, 256), np.float32)
        model, mask = models.matmul(weights), {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, mask)
        ortkit.load_runtime()
        before = threads()
        default = ortkit.Session(model)
        assert default.threads == 1 and threads() == before
        explicit = ortkit.Session(model, threads=3)
        assert (explicit.function()(weights) == 256).all()
        assert [os.sched_getaffinity(worker) for worker in threads() - before] == [mask] * 2
    """)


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
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    write_tree(tmp_path, {"proc/self/cgroup": groups})
    write_tree(tmp_path / "sys/fs/cgroup", files)
    assert default_threads(tmp_path) == expected


def test_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 4, 5, 6}, raising=False)
    siblings = {f"cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    write_tree(tmp_path / "sys/devices/system/cpu", siblings)
    assert default_threads(tmp_path) == 3
