"""Ctrl-C at random moments of every entry point.

As a program: `interrupting.py FOLDER HANDLER SECONDS NAME...` interrupts each use over and over,
and prints JSON: how often, and what went wrong. A hang ends it with every thread's stack.

A timer raises the real SIGINT, so that neither the GIL nor a busy core decides the moment.
"""

import _thread
import asyncio
import collections
import ctypes
import faulthandler
import functools
import gc
import json
import logging
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
from support import compile_c, decoders, minor_version, models, op_models
from support.python_providers import Taking

import ortkit
from ortkit._native import COMPILED, native
from ortkit.handle import live_handles

ALARM = """
#include <signal.h>
#include <unistd.h>
volatile int sent;
static void send(int number) { kill(getpid(), SIGINT); sent = 1; }
void install(void) { sigaction(SIGALRM, &(struct sigaction){.sa_handler = send}, 0); }
"""
# It passes the signal on as `faulthandler.register(chain=True)` does. That one itself crashes
# CPython 3.11, with no ortkit loaded, if the signal comes as a frame is entered.
CHAINED = """
#include <signal.h>
static struct sigaction ours, found;
static void pass_on(int number) {
    sigaction(number, &found, 0);
    raise(number);
    sigaction(number, &ours, 0);
}
void come(void) {
    ours = (struct sigaction){.sa_handler = pass_on, .sa_flags = SA_RESTART | SA_NODEFER};
    sigaction(SIGINT, &ours, &found);
}
void go(void) { if (ours.sa_handler) sigaction(SIGINT, &found, 0); }
"""
FEWEST_ROUNDS = 10
X, ONE, ENDLESS = np.ones((1, 4), "f"), np.zeros(1), 2**62
RELU, LOOP = models.relu(), models.counting_loop()
USES = {}


def use(function):
    """It gets a folder, and returns a step that checks its own result."""
    USES[function.__name__] = function
    return function


def expect(actual, expected):
    assert np.array_equal(actual, expected), (actual, expected)


@use
def loads(folder):
    (folder / "relu.onnx").write_bytes(RELU)

    def step():
        with ortkit.Session(RELU, threads=2) as closed:
            expect(closed.run({"x": X})["y"], X)
        dropped = ortkit.Session(folder / "relu.onnx", threads=2).function()
        expect(pickle.loads(pickle.dumps(dropped))(X), X)

    return step


@use
def special_loads(folder):
    row = ortkit.TensorType("float32", ["batch", 4])
    graph = ortkit.Graph([ortkit.Node("Abs", "raw", "x")], {"raw": row}, {"x": row})
    loads = [(RELU, {"config": {"session.set_denormal_as_zero": "1"}})]
    if minor_version() >= 22:
        loads += [(graph, {}), (graph.before(RELU), {})]
    if minor_version() >= 23:
        loads += [(RELU, {"cache": ortkit.Cache(folder / "cache")})]

    def step():
        for model, keywords in loads:
            expect(ortkit.Session(model, threads=2, **keywords).function()(X), X)

    return step


@use
def runs(folder):
    session, out = ortkit.Session(RELU), np.empty_like(X)
    function, failing = session.function(), ortkit.Session(models.gather()).function()

    def step():
        expect(session.run({"x": X.tolist()}, ["y"])["y"], X)
        expect(session.function()(X, out=[out]), function(X))
        try:
            failing([7])
        except ortkit.Error:
            return
        raise AssertionError("an index out of range was accepted")

    return step


@use
def timeouts(folder):
    count, token = ortkit.Session(LOOP).function(), ortkit.CancelToken()

    def step():
        expect(count(ONE, 3, timeout=600, cancel=token, options=ortkit.RunOptions()), [3])
        try:
            count(ONE, ENDLESS, timeout=0.0003)
        except ortkit.RunTimeout:
            return
        raise AssertionError("the loop ended")

    return step


@use
def endless_runs(folder):
    session = ortkit.Session(LOOP)
    feed = {"x": ONE, "steps": np.array(ENDLESS)}
    calls = [
        lambda: session.run(feed),
        session.bind(feed).run,
        lambda: session.run(feed, timeout=1e6),
    ]
    return Endless(lambda: random.choice(calls)())


@use
def bindings(folder):
    session = ortkit.Session(RELU)
    kept = session.bind({"x": X})

    def step():
        expect(kept.run()["y"].numpy(), X)
        with session.bind({"x": ortkit.Tensor(X)}, {"y": np.empty_like(X)}) as binding:
            expect(binding.run(timeout=600)["y"].numpy(), X)

    return step


@use
def streams(folder):
    stream = ortkit.Session(LOOP).stateful({"x": "y"})

    def step():
        before = stream.state["x"]
        expect(stream.run({"steps": 2}, ["y"])["y"], before + 2)

    return step


@use
def streams_in_place(folder):
    stream = ortkit.Session(decoders.scattering()).stateful({"cache": "next"}, in_place=True)

    def step():
        stream.reset()
        for at in range(3):
            expect(stream.run({"at": [at], "row": [2, 2], "pick": [0]})["y"], [2 * at + 2])

    return step


@use
def maps(folder):
    session = ortkit.Session(RELU)

    def step():
        expect([each["y"] for each in session.map([X[0]] * 5, 2)], [X[0]] * 5)
        expect(next(session.map([X[0]] * 5, 1))["y"], X[0])  # and the rest is dropped

    return step


@use
def rows(folder):
    session = ortkit.Session(RELU)

    def step():
        expect(session.run_one({"X": X[0].tolist(), "id": 7})["y"], X[0])
        expect(session.run_one([str(each) for each in X[0]], timeout=1e6)["y"], X[0])

    return step


@use
def endless_maps(folder):
    session = ortkit.Session(LOOP)
    return Endless(lambda: list(session.map([0.0] * 3, shared={"steps": ENDLESS})))


@use
def awaited_runs(folder):
    session = ortkit.Session(LOOP)
    logging.getLogger("asyncio").disabled = True  # its handler can cancel a future as it is set

    async def run():
        expect((await session.run_async({"x": ONE, "steps": 2}))["y"], [2])
        await session.run_async({"x": ONE, "steps": ENDLESS}, timeout=1e6)

    return Awaited(run)


@use
def services(folder):
    service = ortkit.Service(ortkit.Session(RELU), counters=ortkit.Counters())
    batcher = service.batcher(max_queue=2)

    def step():
        for _ in range(5):
            expect(batcher.run_sync(X[0], timeout=600)["y"], X[0])
        expect(service.run({"x": X})["y"], X)
        service.swap(RELU, warm_up={"x": X})
        with service.batcher() as brief:
            expect(brief.run_sync(X[0])["y"], X[0])

    return step


@use
def endless_batches(folder):
    batcher = ortkit.Session(LOOP).batcher(shared={"steps": ENDLESS})
    return Endless(lambda: batcher.run_sync(0.0))


@use
def awaited_batches(folder):
    batcher = ortkit.Session(LOOP).batcher(shared={"steps": ENDLESS})
    logging.getLogger("asyncio").disabled = True
    return Awaited(lambda: batcher.run(0.0))


@use
def python_providers(folder):
    model = models.unary("Neg")
    providers = [Taking(["Neg"], np.negative)] if minor_version() >= 23 else []
    return lambda: expect(ortkit.Session(model, providers=providers).function()(X), -X)


@use
def ops(folder):
    inner = ortkit.Session(models.unary("Neg")).function()

    @op_models.op(inputs=["T"], outputs=["T"], name="F")
    def negate(x, *, context: ortkit.OpContext):
        return inner(x)

    model, x = op_models.model(), op_models.X
    kept = ortkit.Session(model, ops=op_models.AddOne).function()

    def step():
        expect(ortkit.Session(model, ops=negate, threads=2).function()(x), -x)
        for _ in range(20):
            expect(kept(x), x + 1)

    return step


@use
def tensors(folder):
    def step():
        expect(np.from_dlpack(ortkit.Tensor(X)), X)
        with ortkit.Tensor.zeros(3, allocator=session.allocator()) as zeros:
            expect(zeros.numpy(), [0, 0, 0])
        expect(ortkit.Tensor(["a", "b"])[1], "b")

    session = ortkit.Session(RELU, threads=2)
    return step


@use
def compat(folder):
    import ortkit.compat as official

    def step():
        session = official.InferenceSession(RELU)
        expect(session.run(None, {"x": X})[0], X)
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        expect(binding.get_outputs()[0].numpy(), X)

    return step


@use
def compat_callbacks(folder):
    import ortkit.compat as official

    session = official.InferenceSession(RELU)

    def step():
        results = queue.SimpleQueue()
        session.run_async(None, {"x": X}, lambda outputs, *_: results.put(outputs), None)
        expect(results.get()[0], X)

    return step


@use
def scoring(folder):
    import pyarrow as pa

    from ortkit import scoring

    (folder / "rows.jsonl").write_text('{"x": [1, 2, 3, 4]}\n' * 3)
    session, table = ortkit.Session(RELU), pa.table({"x": X.tolist()})

    def step():
        expect(scoring.BatchScorer(session)(table)["y"].to_pylist(), X)
        expect(scoring.score_files(session, folder / "rows.jsonl", folder / "y.csv").rows, 3)
        expect(scoring.score_table(session, table)["y"].to_pylist(), X)

    return step


@use
def callers(folder):
    from ortkit.analysis import timing

    function = ortkit.Session(RELU).function()

    def step():
        load = timing.apply_load(lambda: function(X), callers=2, seconds=600, runs=10)
        expect(load.tally.count, 10)

    return step


@use
def analysis(folder):
    from ortkit import analysis

    (model := folder / "relu.onnx").write_bytes(RELU)

    def step():
        assert analysis.inspect_model(model) and analysis.try_model(model, {"x": X})
        assert analysis.compare_models(model, model, {"x": X})
        assert analysis.profile_model(model, {"x": X}, runs=1)

    return step


class Endless:
    """A step that only Ctrl-C ends."""

    def __init__(self, call):
        self.call = call

    def __call__(self, start_timer):
        start_timer()
        self.call()


class Awaited(Endless):
    def __call__(self, start_timer):
        async def main():
            start_timer()  # no sooner: asyncio cannot bear Ctrl-C while it makes its loop
            await self.call()

        asyncio.run(main())


class Trial:
    def __init__(self, folder):
        alarm = ctypes.CDLL(compile_c(ALARM, folder / "alarm.so", "-shared", "-fPIC"))
        alarm.install()
        self.sent = ctypes.c_int.in_dll(alarm, "sent")
        self.problems, self.interrupts = [], collections.Counter()
        self.dropped = []
        sys.unraisablehook = self.dropped.append

    def interrupt(self, step, delay):
        """The exception that comes out."""
        self.sent.value = 0
        start_timer = functools.partial(signal.setitimer, signal.ITIMER_REAL, delay)
        try:
            if isinstance(step, Endless):
                return step(start_timer)
            start_timer()
            while not self.sent.value:
                step()
            time.sleep(0.2)  # the signal may be on its way to another thread
        except BaseException as error:
            signal.setitimer(signal.ITIMER_REAL, 0)
            return error
        return None

    def run(self, name, folder, seconds):
        step = USES[name](folder)
        duration = 0.001 if isinstance(step, Endless) else min(timed(step) for _ in range(3))
        faulthandler.dump_traceback_later(seconds + 30, exit=True)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline or self.interrupts[name] < FEWEST_ROUNDS:
            error = self.interrupt(step, 1e-5 + random.random() * duration * 1.5)
            self.interrupts[name] += 1
            if not isinstance(error, KeyboardInterrupt):
                found = traceback.format_exception(error) if error else ["Ctrl-C was lost"]
                self.problems.append(f"{name}: {''.join(found)}")
            del error
            if native.list_flights():
                gc.collect()
                self.expect_soon(lambda: not native.list_flights(), f"{name}: a run goes on")
            while self.dropped:
                each = self.dropped.pop()
                found = "".join(traceback.format_exception(each.exc_value))
                self.problems.append(f"{name}: dropped in {each.object}: {found}")
        if not isinstance(step, Endless):  # a lock that this thread still holds would stop another
            ended = []
            _thread.start_new_thread(lambda: ended.append(step()), ())
            self.expect_soon(lambda: ended, f"{name}: another thread cannot do it")

    def expect_soon(self, condition, problem):
        deadline = time.monotonic() + 10
        while not condition():
            if time.monotonic() > deadline:
                self.problems.append(problem)
                return
            time.sleep(0.002)


def timed(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def raise_it(*_):
    raise KeyboardInterrupt


def set_up_handlers(handler, folder):
    function = ortkit.Session(RELU).function()
    function(X)
    if handler == "own":
        signal.signal(signal.SIGINT, raise_it)
    elif handler == "chained":
        library = ctypes.CDLL(compile_c(CHAINED, folder / "chained.so", "-shared", "-fPIC"))
        asyncio.run(asyncio.sleep(0))
        for _ in range(6):
            for change in (library.go, library.come):
                time.sleep(0.001)
                function(X)
                change()


def main(folder, handler, seconds, *names):
    random.seed(15)
    folder = Path(folder)
    trial = Trial(folder)
    set_up_handlers(handler, folder)
    threads = _thread._count()
    for name in names:
        trial.run(name, folder, float(seconds))
        gc.collect()
        if COMPILED and live_handles()["OrtSession"]:  # the twin may be left with a count
            trial.problems.append(f"{name}: a session is left")
    # Those of compat's executor stay for later calls.
    pooled = sum(each.name.startswith("ortkit-run-async") for each in threading.enumerate())
    trial.expect_soon(lambda: _thread._count() <= threads + pooled, "a thread is left")
    print(json.dumps({"interrupts": trial.interrupts, "problems": trial.problems}))


if __name__ == "__main__":
    main(*sys.argv[1:])
