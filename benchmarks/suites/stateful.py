"""A step of a stream: `Session.stateful` against the official package with state passed by hand.

The official loop has its output names and the array for `sr` made once. ortkit gets `sr` as a plain
number in each step.
"""

import numpy as np

from benchmarks import peers, workloads
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

OFFICIAL, STATEFUL = "Official", "`stateful`"
TARGET = 1.15


def measure(effort: Effort) -> list[Table]:
    workload = workloads.silero()
    frame, zeros, rate = (workload.feed[name] for name in ("input", "state", "sr"))
    official, names = peers.official_session(workload.model), ["output", "stateN"]
    with peers.ortkit_session(workload.model) as session:
        vad, state = session.stateful({"state": "stateN"}, initial={"state": zeros}), zeros
        for _ in range(3):
            score, state = official.run(names, {"input": frame, "state": state, "sr": rate})
            np.testing.assert_array_equal(vad.run({"input": frame, "sr": 16000})["output"], score)
        by_hand = 'score, kept[0] = run(names, {"input": frame, "state": kept[0], "sr": rate})'
        loops = {
            OFFICIAL: loop(
                by_hand, run=official.run, names=names, frame=frame, kept=[state], rate=rate
            ),
            STATEFUL: loop('vad.run({"input": frame, "sr": 16000})', vad=vad, frame=frame),
        }
        row = {name: Figure.best(each, scale=1e6) for name, each in race(loops, effort).items()}
    row["Official / ortkit"] = Figure(row[OFFICIAL].value / row[STATEFUL].value, at_least=TARGET)
    return [Table("Microseconds a step, best round (median round)", "Model", {workload.name: row})]
