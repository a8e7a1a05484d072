"""Tree ensembles: ortkit's kernel against the engine's, and against the libraries made for them.

The models are trained on made-up data with 20 to 100 columns, and exported by onnxmltools and
skl2onnx without ZipMap. The time is that of the whole call, and each call gets other rows. On one
row of the smallest model most of it is the engine's cost of a run, which no kernel can shorten.

The libraries are oneDAL through `daal4py.mb`, XGBoost's `inplace_predict` and LightGBM's
`Booster.predict`, each on one thread. The official package's log is off, since it would warn about
LightGBM's labels on every call. The gain from two threads is for 10,000 rows.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, Loop, loop, race
from benchmarks.report import Figure, Table
from benchmarks.suites.calls import WITHIN_NOISE, require_identical
from benchmarks.tree_workloads import FORESTS, Forest

OURS, OFFICIAL, ENGINE = "ortkit", "Official", "`fast_trees=False`"
SIZES = (1, 10, 100, 10_000)
POOL_ROWS = (
    40_000  # a row that is repeated stays in the branch predictor, which flatters the engine
)

# For each size of batch, the least that the other's time divided by ours may be.
BOOSTED = {1: 3, 100: 12, 10_000: 18}
DEEP = {1: 2, 100: 3, 10_000: 5}
LIBRARIES = {1: 2, 100: 2.5, 10_000: 3}
TWO_THREADS = 1.7


def measure(effort: Effort) -> list[Table]:
    official = Table("How many times as fast as the official package", "Model")
    engine = Table(f"How many times as fast as {ENGINE}", "Model", published=False)
    libraries = Table(
        "How many times as fast as the best of oneDAL and the model's own library", "Model"
    )
    times = Table("Microseconds a call, best round (median round)", "Model")
    for forest in FORESTS:
        pool, calls = forest.rows(POOL_ROWS, seed=1), contenders(forest)
        for size in SIZES:
            loops = {name: on_fresh_rows(call, pool, size) for name, call in calls.items()}
            samples = race(loops, effort.at_most(5 if size > 100 else 25))
            ours = Figure.best(samples.pop(OURS), scale=1e6)
            gains = {name: min(each) * 1e6 / ours.value for name, each in samples.items()}
            least = (BOOSTED if forest.is_boosted else DEEP).get(size)
            cells = [
                (times, ours),
                (official, Figure(gains.pop(OFFICIAL), at_least=least)),
                (engine, Figure(gains.pop(ENGINE), at_least=WITHIN_NOISE)),
            ]
            if gains:
                cells.append((libraries, Figure(min(gains.values()), at_least=LIBRARIES.get(size))))
            for table, figure in cells:
                table.rows.setdefault(forest.name, {})[f"{size:,} row{'s' * (size > 1)}"] = figure
        times.rows[forest.name]["Gain from 2 threads"] = gain_from_two_threads(forest, pool, effort)
    return [official, libraries, engine, times]


def on_fresh_rows(call: tuple[str, Any], pool: np.ndarray, size: int) -> Loop:
    statement, model = call
    batches = np.split(pool, len(pool) // size)
    return loop(f"x = next(batches); {statement}", f=model, batches=itertools.cycle(batches))


def running(forest: Forest, **options: Any) -> tuple[str, Callable[..., dict[str, np.ndarray]]]:
    options = {"threads": 1, "log_level": "error", **options}
    return "f({'X': x})", ortkit.Session(
        forest.model(), runtime=peers.same_runtime(), **options
    ).run


def contenders(forest: Forest) -> dict[str, tuple[str, Any]]:
    """For each, a statement that scores the rows `x` with `f`, and that `f`."""
    official = peers.official_session(forest.model(), quiet=True)
    names = [each.name for each in official.get_outputs()]
    calls = {OURS: running(forest), ENGINE: running(forest, fast_trees=False)}
    feed = {"X": forest.rows(1000, seed=2)}
    expected = official.run(names, feed)
    require_identical(expected, {name: list(f(feed).values()) for name, (_, f) in calls.items()})
    calls[OFFICIAL] = f"f({names}, {{'X': x}})", official.run
    for name, predict in libraries_for(forest).items() if forest.is_boosted else ():
        scores = predict(feed["X"]).reshape(len(feed["X"]), -1)
        # Their sums are in another precision, and a row on a threshold may go the other way.
        assert np.isclose(scores[:, -1], expected[-1][:, -1], atol=1e-4).mean() > 0.99, name
        calls[name] = "f(x)", predict
    return calls


def libraries_for(forest: Forest) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    import daal4py

    daal4py.daalinit(nthreads=1)
    trained = forest.trained()
    if forest.name.startswith("XGBoost"):
        own = trained.get_booster().inplace_predict
    else:
        own = partial(trained.booster_.predict, num_threads=1)
    if forest.categorical:  # oneDAL refuses such a model
        return {"own": own}
    converted = daal4py.mb.convert_model(trained)
    return {"own": own, "oneDAL": converted.predict_proba if forest.classes else converted.predict}


def gain_from_two_threads(forest: Forest, pool: np.ndarray, effort: Effort) -> Figure:
    loops = {
        str(threads): on_fresh_rows(running(forest, threads=threads), pool, SIZES[-1])
        for threads in (1, 2)
    }
    one, two = map(min, race(loops, effort.at_most(25)).values())
    return Figure(one / two, at_least=TWO_THREADS)
