"""Python ops at exit, across fork and pickle, under Ctrl-C and in garbage cycles."""

import textwrap

import pytest
from support import run_python

PRELUDE = """
import gc, os, signal, sys, threading, time, weakref
from support.op_models import AddOne, X, fanned_out, model, unary
"""


def run(code, **keywords):
    return run_python(PRELUDE + textwrap.dedent(code), **keywords)


@pytest.mark.parametrize("work", ["time.sleep(0.001)", "time.sleep(600)", "while 1: pass"])
def test_exit_with_daemon_threads_in_an_op(work):
    code = f"""
        inside = threading.Semaphore(0)

        def repeat(parallel):
            first = iter([inside.release])

            @unary
            def F(x):
                next(first, int)()
                {work}
                return x

            session = ortkit.Session(fanned_out(), ops=F, parallel=parallel)
            while True:
                session.run({{"x": X}})

        for parallel in (False, True):
            threading.Thread(target=repeat, args=[parallel], daemon=True).start()
            inside.acquire()
        print("done")
        sys.exit(3)
    """
    assert run(code, status=3) == "done\n"


@pytest.mark.posix
def test_fork_and_pickle():
    run("""
        import multiprocessing, pickle, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sessions = [ortkit.Session(fanned_out(), ops=AddOne, parallel=p) for p in (False, True)]
        sessions.append(ortkit.Session(model(), ops=unary(lambda x: x + 1)))
        if not (child := os.fork()):
            signal.alarm(30)
            sys.exit(7 * all((s.run({"x": X})["y"] == X + 1).all() for s in sessions))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert (pool.apply(ortkit.Session.run, [sessions[0], {"x": X}])["y"] == X + 1).all()
        try:
            pickle.dumps(sessions[2])
        except pickle.PicklingError as error:
            assert "lambda" in str(error)
        else:
            raise AssertionError
    """)


@pytest.mark.posix
def test_interrupts_closing_and_cycles():
    run("""
        @unary
        def F(x):
            if x[0] < 0:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(30)
            return x

        session = ortkit.Session(model(), ops=F)
        try:
            session.run({"x": -X})
        except KeyboardInterrupt:
            assert (session.run({"x": X})["y"] == X).all()
        else:
            raise AssertionError

        session = ortkit.Session(fanned_out(), ops=unary(lambda x: session.close() or x))
        assert (session.run({"x": X})["y"] == X).all() and session.closed

        class Owner:
            def __init__(self):
                self.session = ortkit.Session(model(), ops=self.double)

            @unary
            def double(self, x):
                return x * 2

        from ortkit.handle import live_handles
        owner = Owner()
        assert (owner.session.run({"x": X})["y"] == X * 2).all()
        gone = weakref.ref(owner)
        del owner
        gc.collect()
        assert gone() is None and not live_handles()["OrtSession"]
    """)


@pytest.mark.parametrize("pool", ["None", "ortkit.ThreadPool(threads=2, inter_op_threads=2)"])
def test_an_op_runs_any_session_whatever_the_threads(pool):
    run(f"""
        from concurrent.futures import ThreadPoolExecutor

        ortkit.load_runtime(thread_pool={pool})
        options = dict(parallel=True) if {pool} else dict(parallel=True, inter_op_threads=2)
        negate = ortkit.Session(models.unary("Neg", shape=["n"]), **options)

        @unary
        def F(x):
            if x[0] > 0:
                return own(x - 1)
            with ortkit.Session(model(), ops=AddOne, **options) as fresh:
                x = fresh.run({{"x": x}})["y"]
            x = negate.bind({{"x": x}}).run()["y"].numpy()
            return np.stack([each["y"] for each in negate.map(x)])

        own = ortkit.Session(fanned_out(), ops=F, **options).function()
        with ThreadPoolExecutor(3) as callers:
            for result in callers.map(own, [X] * 3):
                assert (result == X).all()
    """)


@pytest.mark.device("webgpu")
def test_an_op_is_refused_its_own_session_on_a_device_that_serves_one_run():
    run("""
        @unary
        def F(x):
            return inner(x - 1) if x[0] > 0 else x

        session, other = (ortkit.Session(model(), ops=F, providers="webgpu") for _ in range(2))
        by_run = lambda x: session.run({"x": x})["y"]
        by_binding = lambda x: session.bind({"x": x}).run()["y"].to("cpu").numpy()
        for outer in (by_run, by_binding):
            for inner in (by_run, by_binding, session.function()):
                try:
                    outer(X)
                except ortkit.UnsupportedError as error:
                    assert "its own session" in str(error)
                else:
                    raise AssertionError
            inner = other.function()
            assert (outer(X) == X - 1).all()
    """)
