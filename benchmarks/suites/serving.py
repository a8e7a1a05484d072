"""A small network under asyncio: each caller sends a request as soon as it has an answer.

No web framework takes part: its cost would be added to both sides.
"""

import asyncio
import gc
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import numpy as np
from onnx import helper

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table

OFFICIAL, RUN_ASYNC, BATCHER, COUNTED = "Official", "`run_async`", "Batcher", "With counters"
TARGETS = {(RUN_ASYNC, 1): 1, (BATCHER, 8): 2, (BATCHER, 64): 4}
REQUESTS_OF_EACH = {1: 1000, 8: 200, 64: 50}  # in a round, by the number of callers
MOST_ROUNDS = 15
SWAPS, SWAP_CALLERS, SWAP_WIDTH = 10, 64, 2048
MOST_ADDED_MB = 34  # two models, which `malloc` may hold for a while; a leak would add ten

Ask = Callable[[np.ndarray], Awaitable[np.ndarray]]
"""Takes one row, and gives that row of the output."""


def measure(effort: Effort) -> list[Table]:
    rates = Table("Thousands of requests a second, median round", "Callers")
    tails = Table("Milliseconds within which 99% of requests end, median round", "Callers")
    asks, random = contenders(), np.random.default_rng(0)
    with asyncio.Runner() as runner:
        row = random.standard_normal(32, np.float32)
        for ask in asks.values():
            np.testing.assert_array_equal(runner.run(ask(row)), runner.run(asks[OFFICIAL](row)))

        def turn(ask: Ask, callers: int) -> tuple[float, float]:
            rows = random.standard_normal((callers, REQUESTS_OF_EACH[callers], 32), np.float32)
            return runner.run(closed_loop(ask, rows))

        for callers in REQUESTS_OF_EACH:
            turns = {name: partial(turn, ask, callers) for name, ask in asks.items()}
            samples = interleave(turns, min(effort.rounds, MOST_ROUNDS))
            rate, tail = (
                {name: statistics.median(s[at] for s in each) for name, each in samples.items()}
                for at in (0, 1)
            )
            rates.rows[str(callers)] = {name: Figure(rate[name] / 1e3) for name in asks} | {
                f"{name} / official": Figure(
                    rate[name] / rate[OFFICIAL], at_least=TARGETS.get((name, callers))
                )
                for name in (RUN_ASYNC, BATCHER)
            }
            lower = 1 if (BATCHER, callers) in TARGETS else None
            tails.rows[str(callers)] = {name: Figure(tail[name] * 1e3) for name in asks} | {
                "Batcher / official": Figure(tail[BATCHER] / tail[OFFICIAL], at_most=lower)
            }
        return [rates, tails, runner.run(swaps())]


def contenders() -> dict[str, Ask]:
    model = workloads.three_layers().model
    official, session = peers.official_session(model), peers.ortkit_session(model)

    async def in_executor(row: np.ndarray) -> np.ndarray:
        loop = asyncio.get_running_loop()
        return (await loop.run_in_executor(None, official.run, ["x3"], {"x0": row[None]}))[0][0]

    async def run_async(row: np.ndarray) -> np.ndarray:
        return (await session.run_async({"x0": row[None]}))["x3"][0]

    async def batched(batcher: ortkit.Batcher, row: np.ndarray) -> np.ndarray:
        return (await batcher.run({"x0": row}))["x3"]

    return {
        OFFICIAL: in_executor,
        RUN_ASYNC: run_async,
        BATCHER: partial(batched, session.batcher()),
        COUNTED: partial(batched, session.batcher(counters=ortkit.Counters())),
    }


async def closed_loop(ask: Ask, rows_of_each_caller: np.ndarray) -> tuple[float, float]:
    """Requests a second, and the 99th percentile of their seconds."""
    latencies = []

    async def caller(rows: np.ndarray) -> None:
        for row in rows:
            began = time.perf_counter()
            await ask(row)
            latencies.append(time.perf_counter() - began)

    start = time.perf_counter()
    await asyncio.gather(*map(caller, rows_of_each_caller))
    return len(latencies) / (time.perf_counter() - start), float(np.quantile(latencies, 0.99))


def scaling(factor: int) -> bytes:
    """y = factor * x, with 17 MB of weights, so that a model that is not freed shows."""
    weights = {"w": np.eye(SWAP_WIDTH, dtype=np.float32) * factor}
    nodes, shape = [helper.make_node("MatMul", ["x", "w"], ["y"])], ["n", SWAP_WIDTH]
    return workloads.build(nodes, {"x": shape}, {"y": shape}, weights)


def resident_megabytes() -> float:
    gc.collect()
    status = Path("/proc/self/status").read_text("utf-8")
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


async def swaps() -> Table:
    """Two series of swaps. The first lets `malloc` settle, and the second must add nothing."""
    service = ortkit.Service(peers.ortkit_session(scaling(0)))
    batcher, row = service.batcher(), np.ones(SWAP_WIDTH, np.float32)
    version, answered, lost, latest = 0, 0, 0, [0] * SWAP_CALLERS

    async def caller(number: int) -> None:
        nonlocal answered, lost
        while not service.closed:
            try:
                result = (await batcher.run(row))["y"]
            except ortkit.Error:
                lost += 1
                await asyncio.sleep(0)
                continue
            right = latest[number] <= result[0] <= version and (result == result[0]).all()
            answered, lost, latest[number] = answered + right, lost + (not right), result[0]

    async def series() -> float:
        nonlocal version
        for _ in range(SWAPS):
            version += 1
            await asyncio.to_thread(service.swap, scaling(version), warm_up={"x": row[None]})
            async with asyncio.timeout(60):
                while min(latest) < version:
                    await asyncio.sleep(0.01)
        return resident_megabytes()

    callers = asyncio.gather(*map(caller, range(SWAP_CALLERS)))
    with service:
        settled, after = await series(), await series()
    await callers
    figures = {
        "Requests answered": Figure(answered),
        "Lost or wrong": Figure(lost, at_most=0),
        "MB after ten": Figure(settled),
        "MB added by ten more": Figure(max(after - settled, 0), at_most=MOST_ADDED_MB),
    }
    return Table(f"Swaps under {SWAP_CALLERS} callers", "Model", {"MatMul, 17 MB": figures})
