"""Runs do not grow the process, their scratch goes back, and a kept output holds only itself.

Half of the failing runs fail in ortkit's input checks, and half inside a kernel. The run that makes
each kept output needs 256 MB of scratch memory. Each figure comes from a fresh process, after
`malloc_trim`.
"""

import ctypes
import gc
import mmap
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, in_fresh_process
from benchmarks.report import Figure, Table

MEGABYTE = 2**20
RUNS = 1_000_000
SLACK_MEGABYTES = 5
SCRATCH_MEGABYTES = 256


def measure(effort: Effort) -> list[Table]:
    runs = RUNS * min(effort.rounds, Effort.rounds) // Effort.rounds
    growing = Table(f"Megabytes that {runs:,} runs add to resident memory", "Runs")
    growth = Figure(in_fresh_process(growth_over, runs), at_most=SLACK_MEGABYTES)
    growing.rows["A tenth of them failing"] = {"ortkit": growth}

    keeping = Table("Megabytes held by a kept output, after its session is gone", "Output")
    for label, count in (("4 bytes", 1), ("16 MB", 4 * MEGABYTE)):
        target = count * 4 // MEGABYTE + SLACK_MEGABYTES
        keeping.rows[label] = {
            "Official": Figure(in_fresh_process(held_by, count, None)),
            "ortkit": Figure(in_fresh_process(held_by, count, False), at_most=target),
            "`arena=True`": Figure(in_fresh_process(held_by, count, True), at_most=target),
        }

    staying = Table(
        f"Megabytes that stay after runs with {SCRATCH_MEGABYTES} MB of scratch", "After"
    )
    for label, runs, pause in (("One run", 1, 0), ("Five runs and a pause of 2 s", 5, 2)):
        staying.rows[label] = {
            "Official, arena off": Figure(in_fresh_process(left_by, runs, pause, True)),
            "ortkit": Figure(
                in_fresh_process(left_by, runs, pause, False), at_most=SLACK_MEGABYTES
            ),
        }
    return [growing, keeping, staying]


def resident() -> float:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # what is free but not yet given back is held by nobody
    return int(Path("/proc/self/statm").read_text("utf-8").split()[1]) * mmap.PAGESIZE / MEGABYTE


def gathering(nodes: list, weights: dict[str, np.ndarray]) -> bytes:
    """y = table[i]"""
    graph = helper.make_graph(
        [*nodes, helper.make_node("Gather", ["table", "i"], ["y"])],
        "gathering",
        [helper.make_tensor_value_info("i", TensorProto.INT64, ["n"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n"])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 15)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def growth_over(runs: int) -> float:
    session = ortkit.Session(gathering([], {"table": np.float32([1, 2, 3])}), log_level="fatal")
    function, small, large = session.function(), np.int64([1]), np.zeros(5000, np.int64)
    refused_by_ortkit, refused_by_the_kernel = np.float32([0.5]), np.int64([3])

    def twenty_runs() -> None:
        for _ in range(8):
            session.run({"i": small})
            function(small)
        function([1])
        function(large)
        for bad in (refused_by_ortkit, refused_by_the_kernel):
            with suppress(ortkit.Error):
                session.run({"i": bad})
                raise RuntimeError(f"{bad} was accepted")

    twenty_runs()
    before = resident()
    for _ in range(runs // 20):
        twenty_runs()
    return resident() - before


def expanding(size: int) -> bytes:
    """y = table[i], where the table is made during the run: `size` ones, and max(i) more."""
    nodes = [
        helper.make_node("ReduceMax", ["i"], ["most"]),
        helper.make_node("Add", ["most", "size"], ["shape"]),
        helper.make_node("Expand", ["one", "shape"], ["table"]),
    ]
    return gathering(nodes, {"one": np.float32([1]), "size": np.int64([size])})


def left_by(runs: int, pause: float, official: bool) -> float:
    if official:
        options = onnxruntime.SessionOptions()
        options.enable_cpu_mem_arena = False
        run = partial(onnxruntime.InferenceSession(expanding(1), options).run, None)
    else:
        run = ortkit.Session(expanding(1)).run
    run({"i": np.int64([0])})
    before = resident()
    for _ in range(runs):
        run({"i": np.int64([SCRATCH_MEGABYTES * MEGABYTE // 4])})
    time.sleep(pause)
    return resident() - before


def held_by(count: int, arena: bool | None) -> float:
    indices = np.full(count, 0, np.int64)

    def output_of(size: int, feed: dict[str, np.ndarray]) -> np.ndarray:
        model = expanding(size)
        if arena is None:
            return peers.official_session(model).run(None, feed)[0]
        with ortkit.Session(model, arena=arena) as session:
            return session.run(feed)["y"]

    output_of(1, {"i": indices[:1]})
    before = resident()
    output = output_of(SCRATCH_MEGABYTES * MEGABYTE // 4, {"i": indices})
    held = resident() - before
    np.testing.assert_array_equal(output, np.ones(count))
    return held
