"""A forked child uses what it inherited, and leaves through the interpreter's normal exit."""

import os
import textwrap

import pytest
from support import run_python

pytestmark = [pytest.mark.slow, pytest.mark.posix]

PRELUDE = """
import gc, os, signal, sys, threading, time, warnings
from support import override
warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
W = np.arange(256 * 256, dtype="float32").reshape(256, 256) % 7
X = np.arange(64 * 256, dtype="float32").reshape(64, 256) % 5
Y = (X.astype(int) @ W.astype(int)).astype("float32")
MODEL = models.matmul(W).SerializeToString()
ENDLESS = {"x": [0.0], "steps": 2**62}

def check(session):
    assert (session.run({"x": X})["y"] == Y).all()

def in_child(work, leave=sys.exit):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        leave(7)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 7, status

def keep_doing(work):
    def repeat():
        while True:
            work()
    threading.Thread(target=repeat, daemon=True).start()

def raised(kind, work):
    try:
        work()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind}")
"""


def run(code, *arguments):
    return run_python(PRELUDE + textwrap.dedent(code), *arguments, timeout=280)


@pytest.mark.parametrize(
    "setup",
    [
        "pass",
        "ortkit.load_runtime(thread_pool=ortkit.ThreadPool(threads=3, inter_op_threads=2))",
        "ortkit.load_runtime().share_allocator()",
    ],
    ids=["plain", "shared pool", "shared arena"],
)
def test_children_and_grandchildren_use_every_kind_of_session(setup):
    run(f"""
        {setup}
        kinds = [dict(), dict(threads=1), dict(threads=4, arena=True), dict(parallel=True),
                 dict(parallel=True, threads=2, inter_op_threads=3)]
        from ortkit.options.session_options import Spin
        kinds += [dict(threads=3, spin=spin) for spin in Spin.__args__]
        sessions = [ortkit.Session(MODEL, **kind) for kind in kinds]
        functions = [session.function() for session in sessions]
        def use():
            for session, function in zip(sessions, functions):
                assert (function(X) == Y).all()
                check(session)
            check(ortkit.Session(MODEL, threads=2))
        def close():
            for session in sessions:
                session.close()
                raised(ortkit.ClosedError, lambda: check(session))
        def drop():
            sessions.clear(), functions.clear(), gc.collect()
        use()
        in_child(lambda: (use(), in_child(use), use(), close()))
        in_child(lambda: in_child(use))
        in_child(close)
        in_child(drop)
        use()
    """)


@pytest.mark.parametrize(
    ("options", "loads"), [("threads=1", 0), ("threads=3", 0), ("parallel=True", 1)]
)
def test_only_a_session_that_needs_its_threads_loads_again(options, loads):
    run(f"""
        session = ortkit.Session(MODEL, {options})
        check(session)
        override("ortkit.lifecycle._FORK_WAITS_FOR_RUN", 30)  # until the workers do sleep
        before = session._loaded.session.handle
        def work():
            check(session)
            after = session._loaded.session.handle
            check(session)
            assert session._loaded.session.handle is after
            assert (after is not before) == {loads} and after.inherited != {loads}
        in_child(work)
    """)


@pytest.mark.parametrize("victim", ["model.onnx", "weights.bin"])
def test_a_changed_file_is_refused_and_never_read(tmp_path, victim):
    code = """
        folder, victim = sys.argv[1:]
        os.mkdir(folder + "/new")
        path = models.save_with_external_data(models.matmul(W), folder + "/model.onnx")
        kept, rebuilt = ortkit.Session(path, threads=1), ortkit.Session(path, parallel=True)
        in_child(lambda: check(rebuilt))
        models.save_with_external_data(models.matmul(W + 1), folder + "/new/model.onnx")
        os.replace(f"{folder}/new/{victim}", f"{folder}/{victim}")
        def work():
            check(kept)
            for _ in range(2):
                assert f"{victim}' has changed" in raised(ortkit.FailError, lambda: check(rebuilt))
        in_child(work)
    """
    run(code, tmp_path, victim)


def test_200_forks_during_runs():
    run("""
        kinds = [dict(threads=1, arena=True), dict(threads=2), dict(parallel=True, threads=2)]
        sessions = [ortkit.Session(MODEL, **kind) for kind in kinds]
        override("ortkit.lifecycle._FORK_WAITS_FOR_RUN", 0)  # so that the forks land inside runs
        keep_doing(lambda: [check(session) for session in sessions])
        for _ in range(200):
            in_child(lambda: [check(session) for session in sessions], os._exit)
    """)


@pytest.mark.parametrize(
    "setup", ["pass", "ortkit.load_runtime().share_allocator()"], ids=["plain", "shared arena"]
)
def test_forks_while_other_threads_run_load_and_close(setup):
    run(f"""
        {setup}
        session, loop = ortkit.Session(MODEL, threads=2), ortkit.Session(models.counting_loop())
        keep_doing(lambda: loop.run(ENDLESS))
        keep_doing(lambda: ortkit.Session(MODEL, threads=2).close())
        def work():
            check(session)
            check(ortkit.Session(MODEL))
            assert loop.run(dict(x=[1.0], steps=5))["y"] == 6
        for index in range(8):
            in_child(work, os._exit if index % 4 else sys.exit)
    """)


def test_timeouts_and_ctrl_c_work_in_a_child_of_any_thread():
    run("""
        loop = ortkit.Session(models.counting_loop())
        loop.run(dict(x=[0.0], steps=1), timeout=100)
        from ortkit._native import native
        def interrupt_the_run():
            while not native.list_flights():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        def work():
            raised(ortkit.RunTimeout, lambda: loop.run(ENDLESS, timeout=0.05))
            if ortkit.load_runtime().compiled:
                threading.Thread(target=interrupt_the_run).start()
                raised(KeyboardInterrupt, lambda: loop.run(ENDLESS))
            assert loop.run(dict(x=[1.0], steps=5))["y"] == 6
        in_child(work)
        thread = threading.Thread(target=in_child, args=(work, os._exit))
        thread.start(), thread.join()
    """)


def test_a_call_at_the_gate_cannot_deadlock_another_fork_handler():
    run_python("""
        import os, threading, warnings
        from support import override
        warnings.simplefilter("ignore", DeprecationWarning)
        lock, held, forking = threading.Lock(), threading.Event(), threading.Event()
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
        os.register_at_fork(before=forking.set)  # runs after ortkit's, and before the lock's
        session = ortkit.Session(models.relu(), threads=1)
        override("ortkit.lifecycle._GATE_WAITS_FOR_FORK", 0.1)
        def work():
            with lock:
                held.set(), forking.wait()
                session.run({"x": [[1, 2, 3, 4]]})
        threading.Thread(target=work).start()
        held.wait()
        os.wait() if os.fork() else os._exit(0)
    """)


def test_a_fork_without_sessions_neither_waits_nor_looks_at_threads():
    run("""
        from ortkit import Session
        override("ortkit.lifecycle._native_threads_sleep", None)  # a call would be reported
        override("time.sleep", None)
        in_child(lambda: None)
    """)


def test_a_map_that_the_parent_began():
    run("""
        session = ortkit.Session(MODEL)
        next(results := session.map(X, batch_size=4))
        def work():
            assert "forked" in raised(ortkit.ClosedError, lambda: list(results))
            assert len(list(session.map(X))) == len(X)
        in_child(work)
        assert len(list(results)) == len(X) - 1
    """)


@pytest.mark.parametrize("event", ["open", "exec"])
def test_a_fork_while_another_thread_imports_a_part_of_ortkit(event):
    code = """
        session, inside, forked = ortkit.Session(MODEL), threading.Event(), threading.Event()

        def hold(event, arguments):
            mine = event == sys.argv[1] and threading.current_thread() is first
            if mine and "function" in str(getattr(arguments[0], "co_filename", arguments[0])):
                inside.set()
                forked.wait()

        def use():
            assert (session.function()(X) == Y).all()

        first = threading.Thread(target=use)
        sys.addaudithook(hold)
        first.start()
        assert inside.wait(60)
        try:
            in_child(use)
        finally:
            forked.set()
    """
    run(code, event)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_threads_gives_what_the_child_has():
    run("""
        ortkit.load_runtime(thread_pool=ortkit.ThreadPool(threads=5))
        sessions = [ortkit.Session(MODEL, threads=3), ortkit.Session(MODEL)]
        sessions += [ortkit.Session(MODEL, threads=4, parallel=True, inter_op_threads=1)]

        def count():
            for session in sessions:
                promised, before = session.threads, len(os.listdir("/proc/self/task"))
                check(session)
                started = len(os.listdir("/proc/self/task")) - before
                assert promised == session.threads == started + 1

        in_child(count)
        assert [session.threads for session in sessions] == [3, 5, 4]
    """)
