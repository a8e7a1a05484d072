"""The time of one call: ortkit, the official package, and Run in a bare C loop.

The official package gets its list of output names made once. Its CPU arena is on by default, and
off in ortkit and the C loop, so it is timed both ways. The C loop calls `Run` and `ReleaseValue`,
with the input values made once. It runs with and without `session.use_env_allocators`, which ortkit
sets, and the faster counts. ortkit and the C loop share one `libonnxruntime`; the official package
has its own copy linked in.

The three layers are Gemm and Relu, 32-64-64-8; the 32 inputs each go through a Relu. ortkit saves a
fixed cost per call, so on MiniLM the target is a tie, with an allowance for noise.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks import peers, workloads
from benchmarks.bare import BareSession
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

OFFICIAL, RUN, FUNCTION, BARE = "Official", "`run(dict)`", "`function`", "Bare C"
# The two packages differ in this default, so the race shows how much of the gap it explains.
NO_ARENA = "Official, no arena"
INTO, OVERHEAD = "`f(x, out=y)`", "`function` / bare C"
BARE_SHARED = "Bare C, with the Env's allocators"

WITHIN_NOISE = 0.97

# The least that the official time divided by ours may be, and the most that OVERHEAD may be.
TARGETS = {
    workloads.relu: {RUN: 2.0, FUNCTION: 2.4, OVERHEAD: 1.4},
    workloads.three_layers: {RUN: 1.8, FUNCTION: 2.0, OVERHEAD: 1.3},
    workloads.many_inputs: {RUN: 2.0, FUNCTION: 2.2, OVERHEAD: 1.3},
    workloads.silero: {RUN: 1.1, FUNCTION: 1.1, OVERHEAD: 1.05},
    workloads.minilm: {RUN: WITHIN_NOISE, FUNCTION: WITHIN_NOISE},
}


def measure(effort: Effort) -> list[Table]:
    times = Table("Microseconds a call, best round (median round)", "Model")
    ratios = Table(
        "The official package's best time divided by each of the others", "Model", published=False
    )
    limit = Table(
        "How near ortkit comes to the limit, from the best times", "Model", published=False
    )
    for make, targets in TARGETS.items():
        workload = make()
        samples = race_on(workload, effort)
        best = {name: Figure.best(each, scale=1e6) for name, each in samples.items()}
        times.rows[workload.name] = best
        ratios.rows[workload.name] = {
            name: Figure(best[OFFICIAL].value / best[name].value, at_least=targets.get(name))
            for name in (NO_ARENA, RUN, FUNCTION, INTO, BARE)
        }
        overhead = best[FUNCTION].value / best[BARE].value
        limit.rows[workload.name] = {OVERHEAD: Figure(overhead, at_most=targets.get(OVERHEAD))}
    return [times, ratios, limit]


def race_on(workload: workloads.Workload, effort: Effort) -> dict[str, list[float]]:
    feed, arrays = workload.feed, tuple(workload.feed.values())
    official = peers.official_session(workload.model)
    no_arena = peers.official_session(workload.model, arena=False)
    # Given None instead, the official package would rebuild this list on every call.
    names = [output.name for output in official.get_outputs()]
    with (
        peers.ortkit_session(workload.model) as session,
        BareSession(session.runtime, workload, names, env_allocators=False) as bare,
        BareSession(session.runtime, workload, names, env_allocators=True) as shared,
    ):
        function = session.function(inputs=list(feed), outputs=names)
        expected = official.run(names, feed)
        buffers = tuple(np.full_like(each, np.nan) for each in expected)
        out = buffers if len(names) > 1 else buffers[0]
        function(*arrays, out=out)
        results = {
            NO_ARENA: no_arena.run(names, feed),
            RUN: list(session.run(feed).values()),
            FUNCTION: function(*arrays) if len(names) > 1 else [function(*arrays)],
            INTO: buffers,
            BARE: bare.results(),
            BARE_SHARED: shared.results(),
        }
        require_identical(expected, results)
        # Spelt out, as a caller would: `*arrays` beside a keyword builds a dict on every call.
        named = {f"x{place}": array for place, array in enumerate(arrays)}
        listed = ", ".join(named)
        loops = {
            OFFICIAL: loop("session.run(names, feed)", session=official, names=names, feed=feed),
            NO_ARENA: loop("session.run(names, feed)", session=no_arena, names=names, feed=feed),
            RUN: loop("session.run(feed)", session=session, feed=feed),
            FUNCTION: loop(f"f({listed})", f=function, **named),
            INTO: loop(f"f({listed}, out=out)", f=function, out=out, **named),
            BARE: bare.loop,
            BARE_SHARED: shared.loop,
        }
        samples = race(loops, effort)
    samples[BARE] = min(samples[BARE], samples.pop(BARE_SHARED), key=min)
    return samples


def require_identical(
    expected: Sequence[np.ndarray], results: Mapping[str, Sequence[np.ndarray]]
) -> None:
    for contender, arrays in results.items():
        for array, official in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(array, official, err_msg=contender, strict=True)
