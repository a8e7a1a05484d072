"""What the engine's CPU arena does for speed. The memory suite has what it holds."""

from dataclasses import replace

import numpy as np

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

MOST_ROUNDS = 30


def session_for(model: bytes, arena: bool) -> ortkit.Session:
    return ortkit.Session(model, threads=1, arena=arena, runtime=peers.same_runtime())


def measure(effort: Effort) -> list[Table]:
    effort = effort.at_most(MOST_ROUNDS)
    table = Table("Microseconds a call, best round (median round)", "Model")
    sentence = workloads.minilm()
    eight = {name: np.tile(value, (8, 1)) for name, value in sentence.feed.items()}
    batch = replace(sentence, name="MiniLM, 8 x 16 tokens", feed=eight)
    for work in (workloads.relu(), workloads.silero(), sentence, batch):
        loops = {
            name: loop("run(feed)", run=session_for(work.model, arena).run, feed=work.feed)
            for name, arena in (("Arena off", False), ("Arena on", True))
        }
        row = {name: Figure.best(each, scale=1e6) for name, each in race(loops, effort).items()}
        ratio = Figure(row["Arena off"].value / row["Arena on"].value)
        table.rows[work.name] = row | {"Off / on": ratio}
    return [table]
