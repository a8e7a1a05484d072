"""`Session.batcher`. A gate holds a batch inside the model, so that what queues is known."""

import asyncio
import contextlib
import gc
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, models, run_python
from support.serving import Gate, outcomes, until

import ortkit
from ortkit.session.cancellation import watchdog


def row(value, width=2):
    return np.full(width, value, "float32")


@pytest.fixture
def gate():
    with Gate() as gate:
        yield gate


@pytest.mark.core
def test_coroutines_and_threads_each_get_their_own_answer():
    rows = np.random.default_rng(0).standard_normal((300, 4), "float32")
    batcher = ortkit.Session(models.relu()).batcher(max_batch=16)

    async def ask(some):
        return await asyncio.gather(*map(batcher.run, some))

    with batcher, ThreadPoolExecutor(6) as pool:
        loops = [pool.submit(asyncio.run, ask(some)) for some in (rows[:100], rows[100:200])]
        last = list(pool.map(batcher.run_sync, rows[200:]))
        results = [*loops[0].result(), *loops[1].result(), *last]
    assert_same(np.stack([each["y"] for each in results]), np.maximum(rows, 0))


def test_a_batch_is_what_queued_while_the_last_one_ran(gate):
    async def main():
        async with gate.session().batcher(max_batch=4) as batcher:
            tasks = await gate.queue(batcher, map(row, range(11)))
            assert batcher.waiting == 10
            gate.open()
        assert batcher.closed and all(task.done() for task in tasks)
        assert await outcomes(tasks) == list(range(1, 12))

    asyncio.run(main())
    assert gate.batches == [[0], [1, 2, 3, 4], [5, 6, 7, 8], [9, 10]]


def test_rows_of_another_shape_wait_for_a_batch_of_their_own(gate):
    async def main():
        rows = [row(number, 2 + number % 2) for number in range(8)]
        tasks = await gate.queue(gate.session().batcher(max_batch=3), rows)
        gate.open()
        assert await outcomes(tasks) == list(range(1, 9))

    asyncio.run(main())
    assert gate.batches == [[0], [1, 3, 5], [2, 4, 6], [7]]


def test_padded_rows_of_a_similar_size_share_a_batch_and_come_back_in_their_own_size(gate):
    async def main():
        rows = [row(width, width) for width in (5, 16, 40, 14, 19, 42)]
        tasks = await gate.queue(gate.session().batcher(pad={"x": 0}), rows)
        gate.open()
        for given, result in zip(rows, await asyncio.gather(*tasks), strict=True):
            assert_same(result["y"], given + 1)

    asyncio.run(main())
    assert [16, 14, 19] in gate.batches and [40, 42] in gate.batches


def test_a_fixed_batch_size_and_the_other_options():
    fixed = ortkit.Session(models.sum_and_difference([2, 3]))
    batcher = fixed.batcher(outputs=["difference"])

    async def main():
        rows = [{"a": row(n, 3), "b": row(1, 3)} for n in range(7)]
        return await asyncio.gather(*map(batcher.run, rows))

    for n, result in enumerate(asyncio.run(main())):
        assert list(result) == ["difference"]
        assert_same(result["difference"], row(n - 1, 3))
    shared = ortkit.Session(models.counting_loop()).batcher(shared={"steps": 3})
    assert shared.run_sync(1.0)["y"] == 4


def test_a_row_is_copied_when_it_is_accepted(gate):
    async def main():
        tasks = await gate.queue(gate.session().batcher(), [row(0), buffer := row(1)])
        buffer[:] = 9
        gate.open()
        assert await outcomes(tasks) == [1, 2]

    asyncio.run(main())


def test_a_bad_row_fails_alone(gate):
    async def main():
        rows = [row(0), row(1), "text", row(Gate.BAD), row(4), {"z": row(5)}, row(6)]
        tasks = await gate.queue(gate.session().batcher(), rows)
        gate.open()
        refused = ortkit.InputError
        assert await outcomes(tasks) == [1, 2, refused, ArithmeticError, 5, refused, 7]

    asyncio.run(main())


@pytest.mark.parametrize("error", [MemoryError, ortkit.RunTimeout, ortkit.OptionError])
def test_a_row_fails_alone_whatever_its_error(gate, error):
    gate.error = error("of one row")

    async def main():
        tasks = await gate.queue(gate.session().batcher(), map(row, (0, 1, Gate.BAD, 3)))
        gate.open()
        assert await outcomes(tasks) == [1, 2, error, 4]

    asyncio.run(main())


def test_a_model_that_takes_one_row_without_saying_so_answers_under_load_too():
    x, y = models.tensor("x", shape=["batch", 2]), models.tensor("y", shape=None)
    flatten = models.node("Reshape", ["x", "one_row"], ["y"])
    session = ortkit.Session(models.build([flatten], [x], [y], {"one_row": np.array([1, -1])}))
    batcher = session.batcher(counters=(counters := ortkit.Counters()))

    async def main():
        while max(counters.batch_sizes, default=1) == 1:
            results = await asyncio.gather(*[batcher.run(row(n)) for n in range(5)])
            assert [each["y"].tolist() for each in results] == [[n, n] for n in range(5)]

    asyncio.run(main())


def test_a_full_queue_refuses_at_once_and_those_who_give_up_make_room(gate):
    async def main():
        batcher, token = gate.session().batcher(max_queue=4), ortkit.CancelToken()
        tasks = await gate.queue(batcher, map(row, range(3)))
        tasks.append(asyncio.create_task(batcher.run(row(3), cancel=token)))
        tasks.append(asyncio.create_task(batcher.run(row(4), timeout=0.01)))
        await asyncio.sleep(0)
        with pytest.raises(ortkit.QueueFullError):
            await batcher.run(row(5))
        tasks[1].cancel()
        token.cancel()
        await asyncio.wait([tasks[1], *tasks[3:]])
        assert batcher.waiting == 1
        tasks.append(asyncio.create_task(batcher.run(row(6))))
        await asyncio.sleep(0)
        gate.open()
        gave_up = [ortkit.RunCancelled, ortkit.RunTimeout]
        assert await outcomes(tasks) == [1, asyncio.CancelledError, 3, *gave_up, 7]

    asyncio.run(main())
    assert gate.batches == [[0], [2, 6]]


def test_a_thread_can_time_out_or_be_cancelled(gate):
    batcher, token = gate.session().batcher(max_queue=1), ortkit.CancelToken()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(batcher.run_sync, row(0))
        gate.entered.acquire()
        with pytest.raises(ortkit.RunTimeout):
            batcher.run_sync(row(1), timeout=0.01)
        second = pool.submit(batcher.run_sync, row(2), cancel=token)
        asyncio.run(until(lambda: batcher.waiting))
        with pytest.raises(ortkit.QueueFullError, match="max_queue=1"):
            batcher.run_sync(row(3))
        token.cancel()
        assert isinstance(second.exception(), ortkit.RunCancelled)
        gate.open()
        assert first.result()["y"][0] == 1
    assert gate.batches == [[0]]


@pytest.mark.parametrize("last_took", [0, 600])
def test_giving_up_does_not_disturb_a_batch_that_is_running(gate, monkeypatch, last_took):
    """It gets the time that it is likely to need. If it still ends, its results count."""
    monkeypatch.setattr("ortkit.session.requests._GRACE", 0)

    async def main():
        batcher = gate.session().batcher()
        tasks = await gate.queue(batcher, map(row, range(4)))
        batcher._queue._running.began -= last_took
        await gate.let_one_through()
        tasks[2].cancel()
        await asyncio.wait([tasks[2]])
        batch = batcher._queue._running
        if last_took:
            assert watchdog.deadlines[batch] > time.monotonic() + 3 * last_took
        else:
            await until(lambda: batch.token.cancelled)
        gate.open()
        assert await outcomes(tasks) == [1, 2, asyncio.CancelledError, 4]

    asyncio.run(main())
    assert gate.batches == [[0], [1, 2, 3]]


def test_a_row_that_never_ends_holds_up_the_others_only_until_its_caller_gives_up():
    run_python("""
        import asyncio
        from ortkit._native import native
        from support import override
        from support.serving import slowest_row, until
        override("ortkit.session.requests._GRACE", 0.01)
        batcher = ortkit.Session(slowest_row()).batcher(counters=(counters := ortkit.Counters()))

        async def main():
            first = asyncio.create_task(batcher.run(2**62))
            await until(native.list_flights)
            tasks = [asyncio.create_task(batcher.run(steps)) for steps in (3, 2**62, 5)]
            await asyncio.sleep(0)
            first.cancel()  # alone in its batch, which stops at once
            await until(lambda: 3 in counters.batch_sizes)
            tasks.pop(1).cancel()
            assert [each["y"] for each in await asyncio.gather(*tasks)] == [3, 5]

        asyncio.run(main())
        assert counters.batch_sizes == {1: 1, 2: 1, 3: 1}
    """)


@pytest.mark.parametrize("closing", ["batcher", "session"])
def test_what_was_accepted_before_close_is_answered(gate, closing):
    session = gate.session()
    batcher, handle = session.batcher(max_batch=2), session._loaded.session.handle

    async def main():
        tasks = await gate.queue(batcher, map(row, range(6)))
        (batcher if closing == "batcher" else session).close()
        assert batcher.closed
        with pytest.raises(ortkit.ClosedError, match=closing):
            await batcher.run(row(9))
        gate.open()
        assert await outcomes(tasks) == [1, 2, 3, 4, 5, 6]
        session.close()
        await until(lambda: handle._keep is None)  # the model is freed, though the batcher is kept

    asyncio.run(main())


def test_a_dropped_batcher_frees_its_model_without_the_collector(gate):
    gate.open()
    gc.disable()
    try:
        batcher = gate.session().batcher()
        loaded = weakref.ref(batcher._queue.loaded)
        assert batcher.run_sync(row(1))["y"][0] == 2
        if ortkit.load_runtime().compiled:  # the twin leaves an op's error in a cycle
            with contextlib.suppress(ArithmeticError):
                batcher.run_sync(row(Gate.BAD))
        del batcher
        asyncio.run(until(lambda: loaded() is None))
    finally:
        gc.enable()


def test_a_request_whose_loop_has_closed_harms_nobody(gate):
    batcher, loop = gate.session().batcher(), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it would report the tasks that it leaves
    loop.run_until_complete(gate.queue(batcher, [row(0), row(1)]))
    loop.close()
    gate.open()
    assert batcher.run_sync(row(2))["y"][0] == 3


def test_bad_arguments():
    session = ortkit.Session(models.relu())
    for name, value in {"max_batch": 0, "max_queue": 1.5, "options": {}, "counters": True}.items():
        with pytest.raises(ortkit.OptionError, match=name):
            session.batcher(**{name: value})
    for keywords in ({"outputs": ["z"]}, {"pad": {"z": 0}}):
        with pytest.raises(ortkit.InputError, match="'z'"):
            session.batcher(**keywords)
    for keywords in ({"timeout": -1}, {"cancel": True}):
        with pytest.raises(ortkit.OptionError):
            session.batcher().run_sync(row(0, 4), **keywords)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(session.batcher())
    session.close()
    with pytest.raises(ortkit.ClosedError):
        session.batcher()


@pytest.mark.posix
def test_a_child_forked_in_the_middle_of_a_batch_has_an_empty_queue_and_its_own_counts():
    run_python("""
        import os, threading, time, warnings
        from ortkit._native import native
        from support.serving import slowest_row
        warnings.simplefilter("ignore", DeprecationWarning)
        counters = ortkit.Counters()
        service = ortkit.Service(ortkit.Session(slowest_row()), counters=counters)
        batcher = service.batcher(max_batch=1)
        assert batcher.run_sync(2)["y"] == 2
        for _ in range(2):  # the exit must not wait for these either
            threading.Thread(target=batcher.run_sync, args=[2**62], daemon=True).start()
        while not (native.list_flights() and batcher.waiting):
            time.sleep(0.001)
        if not (child := os.fork()):
            assert batcher.run_sync(3)["y"] == 3
            service.swap(slowest_row())
            assert batcher.run_sync(4)["y"] == 4
            os._exit(counters.calls)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    """)
