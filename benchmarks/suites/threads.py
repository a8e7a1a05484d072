"""What each package's default threading costs: CPU time at a low rate, and speed back to back.

Each package has a process of its own. The MatMul engages the workers, and the Relu does not. Other
load on the machine takes time from the official package's spinning worker, and so raises the ratio
of CPU times.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import onnxruntime
from onnx import helper

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table

OFFICIAL, ORTKIT = "Official", "ortkit"
SMALL, TINY = "MatMul, 32x256x256", "Relu, 1x4"
RUNS_A_SECOND, PACED_RUNS, MOST_PACED_ROUNDS, MOST_ROUNDS = 50, 25, 5, 30
SETTLE_SECONDS = 0.06  # lets spinning workers fall asleep, so that they slow no other contender


def measure(effort: Effort) -> list[Table]:
    paced = Table(f"Percent of a core at {RUNS_A_SECOND} runs a second, best (median)", "Model")
    busy = Table("Microseconds a call back to back, best round (median round)", "Model")
    for model in (SMALL, TINY):
        with ExitStack() as stack:
            spawn = multiprocessing.get_context("spawn")
            pools = {
                name: stack.enter_context(ProcessPoolExecutor(1, spawn))
                for name in (OFFICIAL, ORTKIT)
            }
            np.testing.assert_array_equal(
                *(ask(pools[name], result, name, model) for name in pools)
            )
            shares = {name: partial(ask, pools[name], core_share, name, model) for name in pools}
            times = {
                name: partial(ask, pools[name], seconds_a_call, name, model, effort.seconds)
                for name in pools
            }
            # The tiny model never wakes a worker, so neither package has spinning to save.
            target = 0.25 if model == SMALL else None
            samples = interleave(shares, min(effort.rounds, MOST_PACED_ROUNDS))
            paced.rows[model] = row(samples, 100, target)
            busy.rows[model] = row(interleave(times, min(effort.rounds, MOST_ROUNDS)), 1e6, 1)
    return [paced, busy]


def ask(pool: ProcessPoolExecutor, function: Callable[..., object], *arguments: object):
    return pool.submit(function, *arguments).result()


def row(samples: dict[str, list[float]], scale: float, target: float | None) -> dict[str, Figure]:
    figures = {name: Figure.best(each, scale=scale) for name, each in samples.items()}
    ratio = figures[ORTKIT].value / figures[OFFICIAL].value
    return figures | {"ortkit / official": Figure(ratio, at_most=target)}


def matmul() -> workloads.Workload:
    weights = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = workloads.build(nodes, {"x": [32, 256]}, {"y": [32, 256]}, {"w": weights})
    return workloads.Workload(SMALL, model, {"x": weights[:32]})


@cache
def runner(contender: str, model: str) -> Callable[[], np.ndarray]:
    work = matmul() if model == SMALL else workloads.relu()
    if contender == OFFICIAL:
        official = onnxruntime.InferenceSession(work.model, providers=["CPUExecutionProvider"])
        return lambda: official.run(["y"], work.feed)[0]
    session = ortkit.Session(work.model, runtime=peers.same_runtime())
    return lambda: session.run(work.feed)["y"]


def result(contender: str, model: str) -> np.ndarray:
    output = runner(contender, model)()
    time.sleep(SETTLE_SECONDS)
    return output


def core_share(contender: str, model: str) -> float:
    run = runner(contender, model)
    start, used = time.perf_counter(), time.process_time()
    for number in range(1, PACED_RUNS + 1):
        run()
        time.sleep(max(0, start + number / RUNS_A_SECOND - time.perf_counter()))
    share = (time.process_time() - used) / (time.perf_counter() - start)
    time.sleep(SETTLE_SECONDS)
    return share


def seconds_a_call(contender: str, model: str, seconds: float) -> float:
    run, calls = runner(contender, model), 0
    run()  # wakes the workers
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        run()
        calls += 1
    time.sleep(SETTLE_SECONDS)
    return elapsed / calls
