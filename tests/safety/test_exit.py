"""The process ends promptly, with its own status and nothing on stderr, whatever its threads do."""

import os
import platform
import textwrap

import pytest
from support import run_python

import ortkit

REPEATS = int(os.environ.get("ORTKIT_TEST_REPEATS", "1"))

PRELUDE = """
import asyncio, atexit, contextlib, logging, queue, sys, threading, time
LOOP, ENDLESS, SHORT = models.counting_loop(), dict(x=[0.0], steps=2**62), dict(x=[1.0], steps=5)

def keep_doing(work):
    def repeat():
        while True:
            work()
    threading.Thread(target=repeat, daemon=True).start()
"""

BUSY = {
    "endless run": "keep_doing(lambda: session.run(ENDLESS))",
    "endless run with a timeout": "keep_doing(lambda: session.run(ENDLESS, timeout=1000))",
    "back-to-back runs": "keep_doing(lambda: session.run(SHORT))",
    "runs that time out": """
        def time_out():
            with contextlib.suppress(ortkit.RunTimeout):
                session.run(ENDLESS, timeout=0.001)
        keep_doing(time_out)
    """,
    "maps": "keep_doing(lambda: list(session.map([0.0] * 9, shared=dict(steps=5), batch_size=1)))",
    "loads": "keep_doing(lambda: ortkit.Session(LOOP, threads=1))",
    "close": "keep_doing(lambda: ortkit.Session(LOOP, threads=8, parallel=True).close())",
    "verbose logging": """
        ortkit.load_runtime(log_level="verbose")
        logging.getLogger("ortkit").setLevel(1)
        keep_doing(lambda: ortkit.Session(LOOP, threads=3).run(SHORT))
    """,
    "log handler": """
        ortkit.load_runtime(log_level="verbose")
        logging.getLogger("ortkit").setLevel(1)
        handler = logging.Handler()
        handler.handle = lambda record: time.sleep(1000)
        logging.getLogger("ortkit").addHandler(handler)
        keep_doing(lambda: ortkit.Session(LOOP))
    """,
    "endless run_async": """
        async def serve():
            try:
                await session.run_async(ENDLESS)
            except ortkit.RunCancelled:
                await asyncio.sleep(1000)
        keep_doing(lambda: asyncio.run(serve()))
    """,
    "batcher": """
        batcher = session.batcher(shared=dict(steps=2**62))
        keep_doing(lambda: asyncio.run(batcher.run(0.0)))
        keep_doing(lambda: batcher.run_sync(0.0))
    """,
    "run_async": """
        async def serve():
            try:
                while True:
                    await session.run_async(SHORT)
            except ortkit.RunCancelled:
                await asyncio.sleep(1000)
        keep_doing(lambda: asyncio.run(serve()))
    """,
}


def run(*parts):
    code = PRELUDE + "\n".join(map(textwrap.dedent, parts)) + "\nsys.exit(7)"
    return {run_python(code, status=7) for _ in range(REPEATS)}


@pytest.mark.parametrize("busy", BUSY)
def test_daemon_threads(busy):
    session = "session = ortkit.Session(LOOP, threads=2)"
    assert run(session, BUSY[busy], BUSY[busy], "time.sleep(0.2); print('end')") == {"end\n"}


@pytest.mark.parametrize("moment", ["before", "as", "after"])
def test_run_async_is_cancelled_whenever_it_meets_the_exit(moment):
    """The run starts before the exit begins, as it begins, or after the executors have ended."""
    code = f"""
        import concurrent.futures.thread
        session, go, ended = ortkit.Session(LOOP, threads=1), threading.Event(), threading.Event()
        from ortkit._native import native

        def start():
            go.set()
            while not (native.list_flights() or ended.is_set()):
                time.sleep(0.001)

        async def serve():
            go.wait()
            try:
                await session.run_async(ENDLESS)
            except Exception as error:
                print(type(error).__name__)
            ended.set()
            await asyncio.sleep(1000)

        atexit.register(ended.wait)
        if {moment == "as"}:
            threading._register_atexit(start)  # it runs between ortkit's hook and the executors'
        asyncio.run(session.run_async(SHORT))
        keep_doing(lambda: asyncio.run(serve()))
        if {moment == "before"}:
            start()
        atexit.register(start)
    """
    assert run(code) == {"RunCancelled\n"}


def test_one_long_kernel_is_left_behind():
    leaves = ortkit.load_runtime().compiled and platform.libc_ver()[0] == "glibc"
    code = f"""
        x, y = models.tensor("x"), models.tensor("y")
        side = {600 if leaves else 100}  # 600 takes minutes
        pool = models.node("MaxPool", ["x"], ["y"], kernel_shape=[side, side])
        session = ortkit.Session(models.build([pool], [x], [y]), threads=1, optimize="none")
        keep_doing(lambda: session.run(dict(x=np.ones((1, 4, 2 * side, 2 * side), "float32"))))
        time.sleep(0.3)
        print("end")
    """
    assert run(code) == {"end\n"}


def test_exit_handlers_may_use_sessions_and_threads_in_either_order():
    code = """
        def handler():
            jobs.put(SHORT), jobs.join()
            print(session.run(SHORT)["y"], ortkit.Session(LOOP).run(SHORT, timeout=None)["y"])
        assert "ortkit.lifecycle" not in sys.modules
        atexit.register(handler)
        session, jobs = ortkit.Session(LOOP, threads=2), queue.Queue()
        atexit.register(handler)
        keep_doing(lambda: (session.run(jobs.get()), jobs.task_done()))
        keep_doing(lambda: session.run(ENDLESS))
    """
    assert run(code) == {"[6.] [6.]\n" * 2}


def test_finalizers_may_use_sessions_in_cycles():
    code = """
        class Owner:
            def __init__(self):
                self.session, self.me = ortkit.Session(LOOP, threads=2), self
                self.feed = dict(x=np.ones(1), steps=np.array(5))
            def __del__(self):
                print(self.session.run(self.feed)["y"].item())
                self.session.close()
        owner = Owner()
        cycle = [ortkit.Session(LOOP, parallel=True), ortkit.Session(LOOP).function()]
        cycle.append(cycle)
    """
    assert run(code) == {"6.0\n"}


@pytest.mark.parametrize("use", ["timeout", "cache", "map"])
def test_a_finalizer_never_waits_for_a_thread_that_cannot_start(use, tmp_path):
    code = f"""
        class Owner:
            def __init__(self):
                self.session, self.me, self.load = ortkit.Session(LOOP), self, ortkit.Session
                self.model, self.feed = LOOP, dict(x=np.ones(1), steps=np.array(5))
                self.folder = ortkit.Cache({str(tmp_path)!r})
                self.rows = self.session.map([0.0], shared=dict(steps=5))
            def timeout(self):
                return self.session.run(self.feed, timeout=60)["y"].item() == 6
            def cache(self):
                return self.load(self.model, cache=self.folder).run(self.feed)["y"].item() == 6
            def map(self):
                try:
                    next(self.rows)
                except RuntimeError as error:
                    return "exiting" in str(error)
            def __del__(self):
                print(self.{use}())
        import gc
        gc.set_threshold(0)  # the exit collects it, before the modules go
        Owner()
    """
    assert run(code) == {"True\n"}


def test_maps_neither_hold_up_the_exit_nor_fail_once_the_main_thread_has_ended():
    code = """
        import itertools, threading, time
        looping, relu = ortkit.Session(models.counting_loop()), ortkit.Session(models.relu())
        endless = looping.map([0.0, 0.0], shared={"steps": 2**62})
        threading.Thread(target=next, args=[endless], daemon=True).start()
        next(abandoned := relu.map(itertools.repeat([1, 2, 3, 4])))
        def outlive():
            threading.main_thread().join()
            ortkit.Session(models.relu(), config={"session.set_denormal_as_zero": 1})
            print(len(list(relu.map(np.ones((100, 4))))))
        threading.Thread(target=outlive).start()
        time.sleep(0.2)
    """
    assert run_python(code, timeout=30) == "100\n"
