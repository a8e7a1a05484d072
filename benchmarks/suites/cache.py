"""The time to load a model, with and without the load cache, and the speed of what was loaded.

A load makes a session from a file that the operating system has cached, in a process that has
loaded it before. A miss starts from an empty cache and stores an entry, whose flush to disk goes on
in the background and is not timed. The calls have 16 tokens, and their results must be equal bit
for bit.
"""

import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ortkit
from benchmarks import peers, workloads
from benchmarks.harness import Effort, interleave, loop, race
from benchmarks.report import Figure, Table
from benchmarks.suites.calls import WITHIN_NOISE, require_identical
from tools import real_models

OFFICIAL, PLAIN, MISS, HIT = "Official", "ortkit, no cache", "Cache miss", "Cache hit"
MODELS = {
    "MiniLM": (real_models.minilm, 2.3),
    "MiniLM, quantised": (real_models.minilm_quantized, 3),
}
MOST_LOADS, MOST_ROUNDS = 9, 50


def measure(effort: Effort) -> list[Table]:
    loads = Table("Milliseconds a load, best round (median round)", "Model")
    runs = Table("Microseconds a call once loaded, best round (median round)", "Model")
    for name, (fetch, target) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            model = fetch()
            cold, warm = (ortkit.Cache(Path(folder, each)) for each in ("cold", "warm"))
            load = partial(ortkit.Session, model, threads=1, runtime=peers.same_runtime())
            samplers = {
                OFFICIAL: partial(seconds_for, partial(peers.official_session, model)),
                PLAIN: partial(seconds_for, load),
                MISS: partial(seconds_for_a_miss, load, cold),
                HIT: partial(seconds_for, partial(load, cache=warm)),
            }
            interleave(samplers, rounds=1)  # fills the cache
            samples = interleave(samplers, min(effort.rounds, MOST_LOADS))
            row = {who: Figure.best(each, scale=1e3) for who, each in samples.items()}
            row["Official / hit"] = Figure(row[OFFICIAL].value / row[HIT].value, at_least=target)
            loads.rows[name] = row
            runs.rows[name] = run_speed(model, load(), load(cache=warm), effort)
    return [loads, runs]


def seconds_for(load: Callable[[], object]) -> float:
    start = time.perf_counter()
    session = load()
    seconds = time.perf_counter() - start
    del session
    # A new entry is flushed to disk in the background, which would slow the next contender.
    for thread in threading.enumerate():
        if thread.name == "ortkit-cache":
            thread.join()
    return seconds


def seconds_for_a_miss(load: Callable[..., object], cache: ortkit.Cache) -> float:
    cache.clear()
    seconds = seconds_for(partial(load, cache=cache))
    if not cache.entries():
        raise RuntimeError("the load stored nothing in the cache")
    return seconds


def run_speed(
    model: Path, plain: ortkit.Session, cached: ortkit.Session, effort: Effort
) -> dict[str, Figure]:
    official, feed = peers.official_session(model), workloads.minilm().feed
    names, ours = list(plain.outputs), {PLAIN: plain, HIT: cached}
    results = {who: list(session.run(feed).values()) for who, session in ours.items()}
    require_identical(official.run(names, feed), results)
    loops = {OFFICIAL: loop("run(names, feed)", run=official.run, names=names, feed=feed)}
    loops |= {who: loop("run(feed)", run=session.run, feed=feed) for who, session in ours.items()}
    samples = race(loops, effort.at_most(MOST_ROUNDS))
    row = {who: Figure.best(each, scale=1e6) for who, each in samples.items()}
    ratio = Figure(row[PLAIN].value / row[HIT].value, at_least=WITHIN_NOISE)
    return row | {"No cache / hit": ratio}
