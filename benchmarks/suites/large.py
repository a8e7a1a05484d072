"""Large outputs, where getting their memory can cost more than computing them.

Both packages are on their defaults, threads included, and each output is dropped before the next
call. The official package avoids mapping memory afresh with its arena, and ortkit by keeping a few
freed blocks.
"""

import time
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, Loop, interleave, loop
from benchmarks.report import Figure, Table
from benchmarks.suites.threads import SETTLE_SECONDS

OFFICIAL, RUN = "Official", "`run(dict)`"
MEGABYTES_A_TURN, MOST_ROUNDS = 256, 15


def measure(effort: Effort) -> list[Table]:
    model = workloads.build([helper.make_node("Relu", ["x"], ["y"])], {"x": ["n"]}, {"y": ["n"]})
    official = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    ours = ortkit.Session(model, runtime=peers.same_runtime())
    table = Table("Microseconds a call, best round (median round)", "Relu on")
    for megabytes in (1, 16, 64):
        feed = {"x": np.random.default_rng(0).standard_normal(megabytes << 18, np.float32)}
        np.testing.assert_array_equal(official.run(["y"], feed)[0], np.maximum(feed["x"], 0))
        np.testing.assert_array_equal(ours.run(feed)["y"], np.maximum(feed["x"], 0))
        loops = {
            OFFICIAL: loop("session.run(['y'], feed)", session=official, feed=feed),
            RUN: loop("session.run(feed)", session=ours, feed=feed),
        }
        calls = MEGABYTES_A_TURN // megabytes
        samplers = {who: partial(seconds_a_call, each, calls) for who, each in loops.items()}
        samples = interleave(samplers, min(effort.rounds, MOST_ROUNDS))
        row = {who: Figure.best(each, scale=1e6) for who, each in samples.items()}
        row["Official / ortkit"] = Figure(row[OFFICIAL].value / row[RUN].value)
        table.rows[f"{megabytes} MB"] = row
    return [table]


def seconds_a_call(contender: Loop, calls: int) -> float:
    time.sleep(SETTLE_SECONDS)
    contender(1)  # wakes the workers
    return contender(calls) / calls
