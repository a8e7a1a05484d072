"""The CPU arena on and off: speed, and the memory that a kept output holds after `close()`."""

import gc
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, in_fresh_process, loop, race
from benchmarks.report import Figure, Table

MEGABYTE = 2**20
SCRATCH_MEGABYTES, LARGE_MEGABYTES, SLACK_MEGABYTES = 256, 64, 8
MOST_ROUNDS = 30


def measure(effort: Effort) -> list[Table]:
    return [speed(replace(effort, rounds=min(effort.rounds, MOST_ROUNDS))), memory()]


def session_for(model: bytes, arena: bool) -> ortkit.Session:
    return ortkit.Session(model, threads=1, arena=arena, runtime=peers.same_runtime())


def speed(effort: Effort) -> Table:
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
    return table


def memory() -> Table:
    table = Table("Megabytes still resident once the session is gone", "Kept output")
    for label, size in (("4 bytes", 4), (f"{LARGE_MEGABYTES} MB", LARGE_MEGABYTES * MEGABYTE)):
        row = table.rows[label] = {}
        for package in ("Official", "ortkit"):
            most = size // MEGABYTE + SLACK_MEGABYTES if package == "ortkit" else None
            for arena in (True, False):
                figure = Figure(in_fresh_process(held, package, arena, size // 4), at_most=most)
                row[f"{package}, arena {'on' if arena else 'off'}"] = figure
    return table


def held(package: str, arena: bool, length: int) -> float:
    run_once(package, arena, 2, 1)  # brings in the library's own pages
    before = resident()
    kept = run_once(package, arena, SCRATCH_MEGABYTES * MEGABYTE // 4, length)
    gc.collect()
    after = resident()
    if kept.shape != (length,) or not (kept == 7).all():
        raise RuntimeError(f"{package} gave a wrong result")
    return (after - before) / MEGABYTE


def run_once(package: str, arena: bool, scratch: int, length: int) -> np.ndarray:
    """Spread a value over `scratch` floats, and their maximum over `length`."""
    nodes = [
        helper.make_node("Cast", ["scratch"], ["wide"], to=TensorProto.INT64),
        helper.make_node("Cast", ["length"], ["narrow"], to=TensorProto.INT64),
        helper.make_node("Expand", ["x", "wide"], ["spread"]),
        helper.make_node("ReduceMax", ["spread"], ["most"]),
        helper.make_node("Expand", ["most", "narrow"], ["y"]),
    ]
    feed = {"x": np.float32([7]), "scratch": np.float32([scratch]), "length": np.float32([length])}
    model = workloads.build(nodes, {name: [1] for name in feed}, {"y": ["n"]})
    if package == "Official":
        return peers.official_session(model, arena=arena).run(["y"], feed)[0]
    with session_for(model, arena) as session:
        return session.run(feed)["y"]


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
