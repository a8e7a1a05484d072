"""`Service.swap`, and the counters."""

import asyncio
import os
import pickle
import threading

import numpy as np
import pytest
from support import models, need
from support.serving import Gate, outcomes, until

import ortkit

X = np.ones((1, 2), "float32")


def times(number):
    """y = number * x"""
    return models.matmul(np.eye(2, dtype="float32") * number)


def answer(service):
    return service.run({"x": X})["y"][0, 0]


def test_ten_swaps_under_load_lose_no_call_and_free_every_old_model():
    service = ortkit.Service(ortkit.Session(times(0), threads=1))
    batcher, done, handles = service.batcher(max_batch=8), threading.Event(), []
    awaited = [lambda: batcher.run(X[0]), lambda: service.run_async({"x": X})]
    blocking = [
        lambda: batcher.run_sync(X[0]),
        lambda: service.run({"x": X}),
        lambda: service.run_one(X[0]),
    ]
    seen = [[-1] for _ in range(35)]

    async def coroutine(number):
        while not done.is_set():
            seen[number].append((await awaited[number % 2]())["y"].flat[0])

    def thread(number):
        while not done.is_set():
            seen[number].append(blocking[number % 3]()["y"].flat[0])

    async def main():
        callers = [
            *map(coroutine, range(32)),
            *(asyncio.to_thread(thread, n) for n in (32, 33, 34)),
        ]
        running = asyncio.gather(*callers)
        try:
            for version in range(11):
                if version:
                    handles.append(service.session._loaded.session.handle)
                    await asyncio.to_thread(service.swap, times(version), warm_up={"x": X})
                await until(lambda v=version: running.done() or all(s[-1] == v for s in seen))
        finally:
            done.set()
        await running
        await until(lambda: all(handle._keep is None for handle in handles))

    asyncio.run(main())
    for versions in seen:
        assert set(versions) == set(range(-1, 11))
    assert service.session.threads == 1  # the options were handed on


def test_the_old_model_answers_what_it_had_accepted():
    async def main():
        service = ortkit.Service(old := gate.session(adding=100))
        batcher = service.batcher()
        tasks = await gate.queue(batcher, [X[0]] * 3)
        tasks.append(asyncio.create_task(service.run_async({"x": X})))
        await asyncio.sleep(0)
        service.swap(ortkit.Session(models.identity(shape=["rows", "columns"])))
        assert old.closed and not batcher.closed and not service.closed
        assert (await batcher.run(X[0]))["y"][0] == 1  # without waiting for the old model
        gate.open()
        assert await outcomes(tasks) == [101] * 4

    with Gate() as gate:
        asyncio.run(main())


@pytest.mark.parametrize("awaited", [True, False])
def test_leaving_a_batcher_waits_for_the_old_model_too(awaited):
    async def leave(batcher):
        async with batcher:
            pass

    async def main():
        service = ortkit.Service(gate.session())
        batcher = service.batcher(max_batch=1)
        tasks = await gate.queue(batcher, [X[0]] * 3)
        service.swap(ortkit.Session(models.identity(shape=["rows", "columns"])))
        leaving = asyncio.create_task(
            leave(batcher) if awaited else asyncio.to_thread(batcher.__exit__, None)
        )
        await until(lambda: batcher.closed)
        await asyncio.wait([leaving], timeout=0.05)
        assert not leaving.done()
        gate.open()
        await leaving
        assert all(task.done() for task in tasks)

    with Gate() as gate:
        asyncio.run(main())


def test_an_output_that_the_new_model_adds_does_not_break_a_batcher():
    model = times(2)
    model.graph.node.append(models.node("ReduceSum", ["y"], ["total"], keepdims=0))
    model.graph.output.append(models.tensor("total", shape=[]))
    service = ortkit.Service(ortkit.Session(times(1)))
    batcher = service.batcher()
    service.swap(model)
    assert {name: each.tolist() for name, each in batcher.run_sync(X[0]).items()} == {"y": [2, 2]}


@pytest.mark.parametrize("route", ["run", "run_async", "batcher"])
def test_a_call_that_a_swap_overtakes_goes_to_the_new_model(route):
    """The swap comes after the call has chosen its session, and before that has accepted it."""

    class Overtaken(ortkit.Session):
        def run(self, *arguments):
            service.swap(times(2))
            return super().run(*arguments)

        def run_async(self, *arguments):
            service.swap(times(2))
            return super().run_async(*arguments)

    class Row:
        def __array__(self, dtype=None, copy=None):
            if isinstance(service.session, Overtaken):
                service.swap(times(2))
            return X[0]

    service = ortkit.Service(Overtaken(times(1)))
    calls = {
        "run": lambda: service.run({"x": X}),
        "run_async": lambda: asyncio.run(service.run_async({"x": X})),
        "batcher": lambda: service.batcher().run_sync(Row()),
    }
    assert calls[route]()["y"].flat[0] == 2


def renamed(old, new):
    model = times(2)
    for value in (*model.graph.input, *model.graph.output):
        value.name = new if value.name == old else value.name
    for names in (model.graph.node[0].input, model.graph.node[0].output):
        names[0] = new if names[0] == old else names[0]
    return model


def reject(session):
    raise ZeroDivisionError(session.run({"x": X})["y"][0, 0])


async def never_awaited(session):
    reject(session)


FAILURES = {
    "damaged": (times(2).SerializeToString()[:40], (), ortkit.Error, None),
    "absent": ("absent.onnx", (), FileNotFoundError, None),
    "input renamed": (renamed("x", "z"), (), ortkit.InputError, "needs the input 'z'"),
    "output renamed": (renamed("y", "z"), (), ortkit.InputError, "no output 'y'"),
    "wider": (models.relu(["n", 3]), (), ortkit.InputError, r"\[n, 3\], not float32\[batch, 2\]"),
    "batch fixed": (models.relu([1, 2]), (), ortkit.InputError, r"\[1, 2\], not"),
    "other type": (models.identity("float64"), (), ortkit.InputError, "is float64"),
    "warm-up fails": (times(2), [{"x": X}, {"x": X.T}], ortkit.InputError, "'x'"),
    "warm-up is async": (times(2), never_awaited, ortkit.OptionError, "not async def"),
    "warm-up is a flag": (times(2), True, ortkit.OptionError, "list of feeds"),
    "rejected": (times(2), reject, ZeroDivisionError, "2.0"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failed_swap_keeps_the_old_model(case):
    model, warm_up, error, words = FAILURES[case]
    service = ortkit.Service(old := ortkit.Session(times(1)))
    batcher = service.batcher()
    with pytest.raises(error, match=words):
        service.swap(model, warm_up=warm_up)
    assert service.session is old and answer(service) == batcher.run_sync(X[0])["y"][0] == 1


def test_a_swap_closes_only_what_it_loaded_or_replaced():
    service, tried = ortkit.Service(ortkit.Session(times(1))), []
    for model in (times(2), ortkit.Session(times(2))):
        with pytest.raises(ZeroDivisionError):
            service.swap(model, warm_up=lambda session: (tried.append(session), 1 / 0))
    assert [session.closed for session in tried] == [True, False]
    service.swap(service.session)
    assert answer(service) == 1


def test_a_table_is_one_feed_to_warm_up_on():
    service = ortkit.Service(ortkit.Session(times(1)))
    service.swap(times(2), warm_up=need("pyarrow").table({"x": X.tolist()}))
    assert answer(service) == 2


def test_the_old_weights_are_never_handed_on():
    weights = {"w": np.eye(2, dtype="float32") * 5}
    service = ortkit.Service(ortkit.Session(times(1), initializers=weights))
    with pytest.raises(ortkit.OptionError, match="initializers"):
        service.swap(times(2))
    assert answer(service) == 5
    service.swap(ortkit.Session(times(2)))
    assert answer(service) == 2


def test_closing_wins_over_a_swap_under_way():
    service, tried = ortkit.Service(ortkit.Session(times(1))), []
    batcher = service.batcher()
    with pytest.raises(ortkit.ClosedError):
        service.swap(times(2), warm_up=lambda session: (tried.append(session), service.close()))
    assert service.closed and batcher.closed and tried[0].closed
    for call in (lambda: answer(service), lambda: batcher.run_sync(X[0]), service.__enter__):
        with pytest.raises(ortkit.ClosedError):
            call()


@pytest.fixture
def counters():
    """After eight calls, of which three failed."""

    async def main():
        service = ortkit.Service(gate.session(), counters=counters)
        tasks = await gate.queue(service.batcher(max_queue=3), [X[0]] * 5)
        await asyncio.sleep(0.011)
        gate.open()
        await asyncio.wait(tasks)
        await outcomes([*tasks, service.run_async({"x": X * Gate.BAD}), service.run_async({})])
        service.swap(gate.session(), warm_up={"x": X})
        answer(service)

    counters = ortkit.Counters("digits")
    with Gate() as gate:
        asyncio.run(main())
    return counters


def test_counters_see_every_route_and_outlast_a_swap(counters):
    assert counters.calls == 8
    assert counters.errors == {"QueueFullError": 1, "ArithmeticError": 1, "InputError": 1}
    assert counters.batch_sizes == {1: 1, 3: 1}
    assert sum(count for bound, count in counters.latencies.items() if bound > 0.01) >= 4
    assert counters.seconds > 4 * 0.01


def test_prometheus_reads_the_counters(counters):
    prometheus = need("prometheus_client")
    registry = prometheus.CollectorRegistry(auto_describe=True)
    registry.register(counters)
    registry.register(ortkit.Counters())

    def value(name, **labels):
        return registry.get_sample_value(f"digits_{name}", {"pid": str(os.getpid()), **labels})

    assert value("calls_total") == value("call_seconds_bucket", le="+Inf") == 8
    assert value("call_seconds_bucket", le="0.01") <= 4
    assert value("call_seconds_sum") == counters.seconds
    assert value("errors_total", error="QueueFullError") == 1
    assert [value("batch_size_bucket", le=size) for size in ("1.0", "2.0", "4.0")] == [1, 1, 2]
    assert (value("batch_size_count"), value("batch_size_sum")) == (2, 4)
    assert b"# TYPE ortkit_call_seconds histogram" in prometheus.generate_latest(registry)


def test_bad_arguments():
    with pytest.raises(ortkit.OptionError, match="Session"):
        ortkit.Service("model.onnx")
    with pytest.raises(ortkit.OptionError, match="underscores"):
        ortkit.Counters("my-model")
    for each in (ortkit.Counters(), ortkit.Service(ortkit.Session(times(1)))):
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(each)
