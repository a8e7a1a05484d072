"""Models whose runs a test can hold up, for the tests of batchers and services."""

import asyncio
import threading

import numpy as np
from onnx import helper

import ortkit
from support import models


class Gate:
    """Its sessions add a number to `x`. Until `open`, each run waits inside the model."""

    BAD = 13
    """A row that starts with this makes the run raise `error`."""

    def __init__(self):
        self.error = ArithmeticError
        self.batches = []
        """For each run, the first number of each row."""
        self.entered, self._passes = threading.Semaphore(0), threading.Semaphore(0)

    def session(self, adding=1):
        @ortkit.op("test", name="Gate", inputs=["float32"], outputs=["float32"])
        def gated(x):
            self.batches.append(x[:, 0].tolist())
            self.entered.release()
            self._passes.acquire()
            if self.BAD in x[:, 0]:
                raise self.error
            return x + np.float32(adding)

        x, y = (models.tensor(name, shape=["batch", "width"]) for name in "xy")
        node = models.node("Gate", ["x"], ["y"], domain="test")
        return ortkit.Session(models.build([node], [x], [y], domains={"test": 1}), ops=gated)

    async def queue(self, batcher, rows):
        """A task for each row. The first is then inside the model, and the rest are waiting."""
        first, *rest = rows
        tasks = [asyncio.create_task(batcher.run(first))]
        await asyncio.to_thread(self.entered.acquire)
        tasks += [asyncio.create_task(batcher.run(row)) for row in rest]
        await asyncio.sleep(0)
        return tasks

    async def let_one_through(self):
        """Returns once the next run is inside."""
        self._passes.release()
        await asyncio.to_thread(self.entered.acquire)

    def open(self):
        self._passes.release(10_000)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open()


def slowest_row():
    """y = steps, after a loop of as many rounds as the batch's greatest."""
    flags = [models.tensor(name, "bool", []) for name in ("go", "again")]
    before, after = (models.tensor(name, "int64", ["n"]) for name in ("before", "after"))
    body = helper.make_graph(
        [models.node("Identity", ["go"], ["again"]), models.node("Abs", ["before"], ["after"])],
        "body",
        [models.tensor("step", "int64", []), flags[0], before],
        [flags[1], after],
    )
    nodes = [
        models.node("ReduceMax", ["steps"], ["most"], keepdims=0),
        models.node("Loop", ["most", "true", "steps"], ["y"], body=body),
    ]
    steps, y = (models.tensor(name, "int64", ["n"]) for name in ("steps", "y"))
    return models.build(nodes, [steps], [y], {"true": np.array(True)})


async def outcomes(tasks):
    """The first number of each result's `y`, or the class of the error."""
    results = await asyncio.gather(*tasks, return_exceptions=True)
    return [type(r) if isinstance(r, BaseException) else r["y"].flat[0] for r in results]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)
