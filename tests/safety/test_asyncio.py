"""`run_async`. An endless run that was not stopped would keep `asyncio.run` from returning."""

import textwrap

import pytest
from support import run_python

PRELUDE = """
import asyncio, os, signal
from concurrent.futures import ThreadPoolExecutor
from ortkit._native import native

session = ortkit.Session(models.counting_loop(), threads={threads})
ENDLESS = 2**62

def start(steps, x=0.0, **keywords):
    return asyncio.create_task(session.run_async(dict(x=[x], steps=steps), **keywords))

async def flights(count):
    while len(native.list_flights()) != count:
        await asyncio.sleep(0.001)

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
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        blocker = start(ENDLESS)
        await flights(1)
        await fails(start(1, timeout=0.02), ortkit.RunTimeout)
        assert not blocker.done()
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
