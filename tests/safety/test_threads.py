"""One session under many threads, and how many workers a session starts."""

import sys

import pytest
from support import run_python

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
