"""`run_async`, on sessions and functions."""

import textwrap

import pytest
from support import run_python

PRELUDE = """
import asyncio, os, signal, warnings
from concurrent.futures import ThreadPoolExecutor
from ortkit._native import native
from ortkit.session import aio

session = ortkit.Session(models.counting_loop(), threads={threads})
ENDLESS = 2**62

def start(steps, x=0.0, **keywords):
    return asyncio.create_task(session.run_async(dict(x=[x], steps=steps), **keywords))

async def flights(count):
    while len(native.list_flights()) != count:
        await asyncio.sleep(0.001)

async def fill_the_threads():
    blockers = [start(ENDLESS) for _ in range(aio.THREADS)]
    await flights(aio.THREADS)
    return blockers

async def fails(task, kind):
    (error,) = await asyncio.gather(task, return_exceptions=True)
    assert isinstance(error, kind), repr(error)

async def main():
{body}

try:
    asyncio.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


def check(body, threads=1):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return run_python(PRELUDE.format(threads=threads, body=body))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_loop_stays_free_and_cancelling_a_task_stops_only_its_run(threads):
    body = """
        first, second = start(ENDLESS), start(ENDLESS)
        await flights(2)
        assert (await start(5))["y"] == 5
        first.cancel()
        await fails(first, asyncio.CancelledError)
        await flights(1)
        await asyncio.sleep(0.05)
        assert not second.done()  # asyncio.run cancels it on the way out
    """
    assert check(body, threads) == ""


def test_timeouts_tokens_and_errors():
    check("""
        await fails(start(ENDLESS, timeout=0.02), ortkit.RunTimeout)
        await fails(start(ENDLESS, timeout=0), ortkit.RunTimeout)
        await fails(asyncio.wait_for(start(ENDLESS), 0.02), TimeoutError)
        await flights(0)
        token = ortkit.CancelToken()
        task = start(ENDLESS, cancel=token)
        await flights(1)
        token.cancel()
        await fails(task, ortkit.RunCancelled)
        await fails(start(1.5), ortkit.InputError)
        await fails(start(1, outputs=["z"]), ortkit.InputError)
        await fails(start(1, timeout=-1), ortkit.OptionError)
        session.close()
        await fails(start(1), ortkit.ClosedError)
    """)


def test_a_timeout_includes_the_wait_for_a_thread():
    check("""
        blockers = await fill_the_threads()
        await fails(start(1, timeout=0.02), ortkit.RunTimeout)
        waiting = start(1, cancel=(token := ortkit.CancelToken()))
        await asyncio.sleep(0)
        token.cancel()
        await fails(waiting, ortkit.RunCancelled)
        assert not any(each.done() for each in blockers)
    """)


def test_the_default_executor_stays_free():
    check("""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await fill_the_threads()
        assert await asyncio.to_thread(int, "7") == 7
    """)


@pytest.mark.core
def test_calls_that_began_before_close_finish_and_the_last_frees_the_model():
    check("""
        from ortkit.handle import live_handles
        function, out = session.function(), np.zeros(1)
        blockers = await fill_the_threads()
        by_name = [start(i, outputs=["y"] if i % 2 else None) for i in range(15)]
        by_position = [asyncio.create_task(function.run_async([0.0], i)) for i in range(15)]
        into = asyncio.create_task(function.run_async([0.0], 4, out=out))
        await asyncio.sleep(0)
        session.close()
        blockers.pop().cancel()
        assert [each["y"] for each in await asyncio.gather(*by_name)] == list(range(15))
        assert await asyncio.gather(*by_position) == list(range(15))
        assert await into is out and out == 4
        await fails(start(1), ortkit.ClosedError)
        await fails(asyncio.to_thread(function, [0.0], 1), ortkit.ClosedError)
        await fails(asyncio.to_thread(session.run, dict(x=[0.0], steps=1)), ortkit.ClosedError)
        for each in blockers:
            each.cancel()
        while live_handles()["OrtSession"]:
            await asyncio.sleep(0.001)
    """)


def test_a_function_is_awaited_as_it_is_called():
    check("""
        count = session.function(["steps", "x"])
        assert await count.run_async(3, [1.0]) == 4
        await fails(count.run_async(3), ortkit.InputError)
        await fails(count.run_async(ENDLESS, [0.0], timeout=0.02), ortkit.RunTimeout)
        await fails(count.run_async(1, [0.0], cancel=True), ortkit.OptionError)
        await flights(0)
    """)


@pytest.mark.posix
def test_a_forked_child_gets_threads_of_its_own():
    check("""
        await start(1)
        def fork():
            if not (child := os.fork()):
                os._exit(int(asyncio.run(session.run_async(dict(x=[0.0], steps=5)))["y"][0]))
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        warnings.simplefilter("ignore", DeprecationWarning)
        assert await asyncio.to_thread(fork) == 5
    """)


def test_thousands_of_tasks_each_get_their_own_answer():
    check("""
        tasks = [start(i % 7, float(i)) for i in range(3000)]
        for i, result in enumerate(await asyncio.gather(*tasks)):
            assert result["y"] == i + i % 7
        endless = [start(ENDLESS) for _ in range(1000)]
        while not native.list_flights():
            await asyncio.sleep(0.001)
        for task in endless:
            task.cancel()
        for task in endless:
            await fails(task, asyncio.CancelledError)
        await flights(0)
    """)


def test_ctrl_c_ends_the_program():
    body = """
        task = start(ENDLESS)
        await flights(1)
        signal.raise_signal(signal.SIGINT)
        await task
    """
    assert check(body) == "interrupted\n"
