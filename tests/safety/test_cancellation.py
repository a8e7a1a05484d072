"""Ctrl-C, timeouts and tokens. The runs are endless, so a stop that is missed fails as a hang."""

import textwrap

import pytest
from support import minor_version, run_python

import ortkit

PRELUDE = """
import os, signal, threading, time
from concurrent.futures import ThreadPoolExecutor
from ortkit._native import native

session = ortkit.Session(models.counting_loop())
function = session.function()
X, ENDLESS, MAIN = np.zeros(1), 2**62, threading.get_ident()

def by_run(steps, **keywords):
    return session.run({"x": X, "steps": np.array(steps)}, **keywords)["y"][0]

def by_function(steps, **keywords):
    return function(X, np.array(steps), **keywords)[0]

def into_buffer(steps, **keywords):
    return by_function(steps, out=np.empty(1), **keywords)

CALLS = [by_run, by_function, into_buffer]

def wait_for_flights(count):
    while len(native.list_flights()) < count:
        time.sleep(0.001)

def once_under_way(action, flights=1):
    thread = threading.Thread(target=lambda: (wait_for_flights(flights), action()))
    thread.start()
    return thread

def ctrl_c():
    # On Windows, os.kill would end the process.
    if os.name == "nt":
        return signal.raise_signal(signal.SIGINT)
    os.kill(os.getpid(), signal.SIGINT)

def raised(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")
"""


def check(code):
    run_python(PRELUDE + textwrap.dedent(code))


@pytest.fixture
def compiled():
    if not ortkit.load_runtime().compiled:
        pytest.skip("the twin notices Ctrl-C only after the call")


def test_ctrl_c_stops_every_kind_of_call_on_whichever_thread_it_lands(compiled):
    check("""
        on_main = lambda: signal.pthread_kill(MAIN, signal.SIGINT)
        on_other = lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        for send in [ctrl_c, *[on_main, on_other] * (os.name == "posix")] * 5:
            for call in CALLS:
                for keywords in ({}, {"timeout": 1e6}, {"cancel": ortkit.CancelToken()}):
                    sender = once_under_way(send)
                    raised(KeyboardInterrupt, call, ENDLESS, **keywords)
                    sender.join()
                    assert call(5, **keywords) == 5
    """)


def test_ctrl_c_works_again_once_the_default_handler_is_back(compiled):
    check("""
        import asyncio

        async def run_in_a_loop():
            by_run(1)

        def swap_handlers():
            default = signal.signal(signal.SIGINT, lambda *_: None)
            by_run(1)
            signal.signal(signal.SIGINT, default)

        for disturb in [lambda: asyncio.run(run_in_a_loop()), swap_handlers] * 3:
            disturb()
            time.sleep(0.001)
            once_under_way(ctrl_c)
            raised(KeyboardInterrupt, by_run, ENDLESS)
    """)


@pytest.mark.posix
def test_ctrl_c_works_whenever_faulthandler_comes_and_goes(compiled):
    check("""
        import faulthandler, itertools

        quiet = open(os.devnull, "w")
        register = lambda n: faulthandler.register(n, quiet, all_threads=False, chain=True)
        reset = lambda number: signal.signal(number, signal.default_int_handler)
        for changes in itertools.product([register, faulthandler.unregister], repeat=3):
            for change in (reset, *changes):
                change(signal.SIGINT)
                time.sleep(0.001)
                by_run(1)
            raised(KeyboardInterrupt, lambda: (ctrl_c(), time.sleep(5)))
            sender = once_under_way(ctrl_c)
            raised(KeyboardInterrupt, by_run, ENDLESS)
            sender.join()
            faulthandler.unregister(signal.SIGINT)
    """)


def test_under_asyncio_the_second_ctrl_c_stops_a_blocking_run(compiled):
    check("""
        import asyncio

        def press_twice():
            ctrl_c()
            time.sleep(0.1)
            survived.append(len(native.list_flights()))
            ctrl_c()

        async def block():
            once_under_way(press_twice)
            raised(KeyboardInterrupt, by_run, ENDLESS)
            await asyncio.sleep(30)  # the first has cancelled the task

        survived = []
        raised(KeyboardInterrupt, asyncio.run, block())
        assert survived == [1]
    """)


def test_ctrl_c_inside_a_finalizer_is_raised_after_it(compiled):
    check("""
        import sys
        from ortkit.handle import live_handles

        def interrupt_the_nth_call(frame, event, _):
            if event in ("call", "c_return") and frame.f_code.co_name != "drop":
                if not next(countdown):
                    ctrl_c()

        def drop():
            sys.setprofile(interrupt_the_nth_call)
            held.clear()
            sys.setprofile(None)

        before = live_handles()
        for count in range(12):
            doomed = ortkit.Session(models.relu(), threads=2)
            held = [doomed.bind({"x": np.ones((1, 4), "f")}).run()["y"].numpy(), doomed]
            countdown = iter(range(count, -1000, -1))
            del doomed
            raised(KeyboardInterrupt, drop)
            assert live_handles() == before
    """)


@pytest.mark.posix
def test_ctrl_c_just_before_the_engine_starts_is_not_missed(compiled):
    """`map` and `list` make both calls from C, with no bytecode between them."""
    check("""
        import ctypes, functools, operator

        send = functools.partial(getattr(ctypes.CDLL(None), "raise"), int(signal.SIGINT))
        endless = functools.partial(function, X, np.array(ENDLESS))
        by_run(1)
        raised(KeyboardInterrupt, list, map(operator.call, [send, endless]))
        assert by_run(5) == 5

        def own_handler(*_):
            raise LookupError

        signal.signal(signal.SIGINT, own_handler)
        time.sleep(0.001)
        short = functools.partial(function, X, np.array(1))
        raised(LookupError, lambda: (list(map(operator.call, [send, short])), time.sleep(0)))
    """)


def test_ctrl_c_leaves_the_runs_of_other_threads_alone(compiled):
    check("""
        token = ortkit.CancelToken()
        other = ThreadPoolExecutor(1).submit(by_run, ENDLESS, cancel=token)
        once_under_way(ctrl_c, flights=2)
        raised(KeyboardInterrupt, by_run, ENDLESS)
        raised(TimeoutError, other.result, 0.1)
        token.cancel()
        raised(ortkit.RunCancelled, other.result)
    """)


@pytest.mark.parametrize("handler", ["ignoring", "noting", "raising"])
def test_a_programs_own_handler_never_stops_a_run(handler):
    check(f"""
        calls, token, survived = [], ortkit.CancelToken(), []
        ignoring, noting = signal.SIG_IGN, lambda *_: calls.append(1)

        def raising(*_):
            calls.append(1)
            raise LookupError

        def interrupt_then_cancel():
            time.sleep(0.05)
            ctrl_c()
            time.sleep(0.1)
            survived.append(len(native.list_flights()))
            token.cancel()

        by_run(1)
        signal.signal(signal.SIGINT, {handler})
        once_under_way(interrupt_then_cancel)
        expected = LookupError if {handler} is raising else ortkit.RunCancelled
        raised(expected, by_run, ENDLESS, cancel=token)
        assert survived == [1] and len(calls) == ({handler} is not ignoring)
        assert signal.getsignal(signal.SIGINT) is {handler} and by_run(5) == 5
    """)


def test_ctrl_c_during_a_load():
    cancels = ortkit.load_runtime().compiled and minor_version() >= 22
    check(f"""
        nodes = [models.node("Sin", [f"v{{i}}"], [f"v{{i + 1}}"]) for i in range(5000)]
        model = models.build(nodes, [models.tensor("v0")], [models.tensor("v5000")])

        import logging

        records, kept, handler = [], [], logging.Handler()
        handler.emit = records.append
        logging.getLogger("ortkit").addHandler(handler)
        logging.getLogger("ortkit").setLevel("INFO")

        def load_until_interrupted():
            once_under_way(ctrl_c)
            while True:
                records.clear()
                kept.append(ortkit.Session(model, log_level="info"))

        def ran_to_its_end():
            return any("successfully initialized" in record.getMessage() for record in records)

        for _ in range(10):  # the signal may come after the engine's last check
            raised(KeyboardInterrupt, load_until_interrupted)
            if not ({cancels} and ran_to_its_end()):
                break
        else:
            raise AssertionError("no load was cut short")
        ortkit.Session(models.relu(), log_level="info")
        assert ran_to_its_end()
        assert ortkit.Session(models.counting_loop()).function()(X, 5) == 5
    """)


def test_a_timeout_stops_the_run_and_logs_no_error():
    check("""
        import logging

        records = []
        handler = logging.Handler()
        handler.emit = records.append
        logging.getLogger("ortkit").addHandler(handler)
        for call in CALLS:
            for seconds in (0, 0.02):
                start = time.monotonic()
                error = raised(ortkit.RunTimeout, call, ENDLESS, timeout=seconds)
                assert time.monotonic() - start >= seconds and f"{seconds} s" in str(error)
            assert [call(5, timeout=t) for t in (60, np.float32(60), np.inf, 10**400)] == [5] * 4
            for bad in (-1, np.nan, "1", True):
                assert "timeout" in str(raised(ortkit.OptionError, call, 1, timeout=bad))
        assert not records, records
        raised(ortkit.Error, ortkit.Session(models.gather()).run, {"i": [7]}, timeout=60)
        assert records, "a real failure is still logged"
    """)


def test_timeouts_work_after_their_thread_has_retired():
    check("""
        raised(ortkit.RunTimeout, by_run, ENDLESS, timeout=0.01)
        while threading.active_count() > 1:
            time.sleep(0.05)
        raised(ortkit.RunTimeout, by_run, ENDLESS, timeout=0.01)
    """)


def test_only_the_targeted_runs_stop():
    check("""
        first, second, shared = ortkit.CancelToken(), ortkit.CancelToken(), ortkit.RunOptions()
        pool = ThreadPoolExecutor(4)
        targets = [pool.submit(call, ENDLESS, cancel=first, options=shared) for call in CALLS]
        bystander = pool.submit(by_run, ENDLESS, cancel=second, timeout=1e6, options=shared)
        wait_for_flights(4)
        raised(ortkit.RunTimeout, by_run, ENDLESS, timeout=0.01, options=shared)
        assert len(native.list_flights()) == 4
        first.cancel()
        for target in targets:
            raised(ortkit.RunCancelled, target.result)
        raised(ortkit.RunCancelled, by_run, 1, cancel=first)
        raised(TimeoutError, bystander.result, 0.1)
        second.cancel()
        raised(ortkit.RunCancelled, bystander.result)
        assert by_run(5, options=shared) == 5
        assert "cancel" in str(raised(ortkit.OptionError, by_run, 1, cancel=threading.Event()))
    """)
