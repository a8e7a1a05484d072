"""The time of one call: ortkit, the official package, and Run in a bare C loop."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks import peers, workloads
from benchmarks.bare import BareSession
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

OFFICIAL, RUN, FUNCTION, BARE = "Official", "`run(dict)`", "`function`", "Bare C"
# The two packages differ in this default, so the race shows how much of the gap it explains.
NO_ARENA = "Official, no arena"

WITHIN_NOISE = 0.97

# The least that the official time divided by ours may be.
TARGETS = {
    workloads.relu: {RUN: 2.0, FUNCTION: 2.4},
    workloads.three_layers: {RUN: 1.8, FUNCTION: 2.0},
    workloads.many_inputs: {RUN: 2.0, FUNCTION: 2.2},
    workloads.silero: {RUN: 1.1, FUNCTION: 1.1},
    workloads.minilm: {RUN: WITHIN_NOISE, FUNCTION: WITHIN_NOISE},
}


def measure(effort: Effort) -> list[Table]:
    times = Table("Microseconds a call, best round (median round)", "Model")
    ratios = Table("The official package's best time divided by each of the others", "Model")
    for make, targets in TARGETS.items():
        workload = make()
        samples = race_on(workload, effort)
        best = {name: Figure.best(each, scale=1e6) for name, each in samples.items()}
        times.rows[workload.name] = best
        ratios.rows[workload.name] = {
            name: Figure(best[OFFICIAL].value / best[name].value, at_least=targets.get(name))
            for name in (NO_ARENA, RUN, FUNCTION, BARE)
        }
    return [times, ratios]


def race_on(workload: workloads.Workload, effort: Effort) -> dict[str, list[float]]:
    feed, arrays = workload.feed, tuple(workload.feed.values())
    official = peers.official_session(workload.model)
    no_arena = peers.official_session(workload.model, arena=False)
    # Given None instead, the official package would rebuild this list on every call.
    names = [output.name for output in official.get_outputs()]
    with (
        peers.ortkit_session(workload.model) as session,
        BareSession(session.runtime, workload, names) as bare,
    ):
        function = session.function(inputs=list(feed), outputs=names)
        results = {
            NO_ARENA: no_arena.run(names, feed),
            RUN: list(session.run(feed).values()),
            FUNCTION: function(*arrays) if len(names) > 1 else [function(*arrays)],
            BARE: bare.results(),
        }
        require_identical(official.run(names, feed), results)
        loops = {
            OFFICIAL: loop("session.run(names, feed)", session=official, names=names, feed=feed),
            NO_ARENA: loop("session.run(names, feed)", session=no_arena, names=names, feed=feed),
            RUN: loop("session.run(feed)", session=session, feed=feed),
            FUNCTION: loop("function(*arrays)", function=function, arrays=arrays),
            BARE: bare.loop,
        }
        return race(loops, effort)


def require_identical(
    expected: Sequence[np.ndarray], results: Mapping[str, Sequence[np.ndarray]]
) -> None:
    for contender, arrays in results.items():
        for array, official in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(array, official, err_msg=contender, strict=True)
