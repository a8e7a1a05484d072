"""`ortkit score` against pandas and the official package, each as a whole process.

``ORTKIT_SCORE_ROWS=1000000,10000000`` sets the sizes. The peer runs on the first only.

Imports are included, and threads are the defaults. Each model is a scikit-learn pipeline over two
string and eight numeric columns with three classes, converted without ZipMap, which would slow the
peer.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks import peers
from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table

LINEAR, BOOSTED = "a logistic regression", "600 boosted trees of depth 6"
NUMBERS = [f"x{place}" for place in range(8)]
BLOCK_ROWS = 100_000
MOST_MEGABYTES = 500
GROWTH_ALLOWED = 1.1  # the peak of one size varies by this much, with the timing of threads

PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
OURS = "from ortkit.cli import main; main()"
PEER = """
import onnxruntime, pandas
model, source, output, engine = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
frame = pandas.read_csv(source, engine=engine)
feed = {
    each.name: frame[[each.name]].to_numpy(object if "string" in each.type else "float32")
    for each in session.get_inputs()
}
label, scores = session.run(None, feed)
result = pandas.DataFrame({"id": frame["id"], "label": label})
for place in range(scores.shape[1]):
    result[f"probabilities_{place}"] = scores[:, place]
result.to_csv(output, index=False)
"""


def measure(effort: Effort) -> list[Table]:
    return [measure_on(model, effort) for model in (LINEAR, BOOSTED)]


def measure_on(model: str, effort: Effort) -> Table:
    first, *larger = map(int, os.environ.get("ORTKIT_SCORE_ROWS", "1000000").split(","))
    table = Table(f"From a CSV file to a CSV file with {model}, best round (median round)", "Rows")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_model(folder / "model.onnx", model)
        ours = ["score", "model.onnx", "rows.csv", "-o", "ours.csv", "--keep", "id"]
        ours += ["--runtime", str(peers.same_runtime().path)]
        peer = ["model.onnx", "rows.csv", "peer.csv"]
        programs = {
            "ortkit": (OURS, ours),
            "pandas": (PEER, [*peer, "c"]),
            "pandas reading with pyarrow": (PEER, [*peer, "pyarrow"]),
        }
        save_rows(folder / "rows.csv", 100)
        for program in programs.values():  # compiles the bytecode, as installing would have
            seconds_for(folder, *program, [])
        save_rows(folder / "rows.csv", first)
        peaks = {name: [] for name in programs}
        samplers = {n: partial(seconds_for, folder, *programs[n], peaks[n]) for n in programs}
        seconds = interleave(samplers, max(1, effort.rounds // 20))
        results = [pd.read_csv(folder / name) for name in ("ours.csv", "peer.csv")]
        pd.testing.assert_frame_equal(*results, atol=1e-5)

        for name in programs:
            table.rows[f"{first:,}, {name}"] = {
                "Seconds": Figure.best(seconds[name], scale=1),
                "Peak MB": Figure(
                    max(peaks[name]), at_most=MOST_MEGABYTES * (name == "ortkit") or None
                ),
            }
        fastest_peer = min(min(seconds[name]) for name in programs if name != "ortkit")
        ratio = Figure(fastest_peer / min(seconds["ortkit"]), at_least=2)
        table.rows[f"{first:,}, ortkit"]["Ratio"] = ratio
        for rows in larger:
            save_rows(folder / "rows.csv", rows)
            peak = []
            table.rows[f"{rows:,}, ortkit"] = {
                "Seconds": Figure(seconds_for(folder, OURS, ours, peak)),
                "Peak MB": Figure(peak[0], at_most=round(max(peaks["ortkit"]) * GROWTH_ALLOWED)),
            }
    return table


def seconds_for(folder: Path, program: str, arguments: list[str], peaks: list[float]) -> float:
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK + program, *arguments]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | bytecode, timeout=1200)
    peaks.append(int(printed.split()[-1]) * 1024 / 1e6)
    return time.perf_counter() - start


def made_up(start: int, count: int) -> pd.DataFrame:
    random = np.random.default_rng(start)
    return pd.DataFrame(
        {
            "id": np.arange(start, start + count),
            "city": random.choice(["Oslo", "Lima", "Pune", "Kyoto", "Accra"], count),
            "plan": random.choice(["free", "team", "business"], count),
            **{name: random.normal(size=count).round(4) for name in NUMBERS},
        }
    )


def save_rows(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        for start in range(0, rows, BLOCK_ROWS):
            block = pa.table(made_up(start, min(BLOCK_ROWS, rows - start)))
            options = pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none")
            pyarrow.csv.write_csv(block, file, options)


def save_model(path: Path, kind: str) -> None:
    """Without ZipMap, which would slow the peer down."""
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rows = made_up(0, 2000).drop(columns="id").astype(dict.fromkeys(NUMBERS, "float32"))
    noise = np.random.default_rng(1).normal(0, 0.5, len(rows))
    classes = np.digitize(rows.x0 + rows.x1 + (rows.plan == "team") + noise, [-0.5, 1])
    encode = make_column_transformer(
        (OneHotEncoder(), ["city", "plan"]), (StandardScaler(), NUMBERS)
    )
    boosted = GradientBoostingClassifier(n_estimators=200, max_depth=6, random_state=0)
    pipeline = make_pipeline(encode, boosted if kind == BOOSTED else LogisticRegression()).fit(
        rows, classes
    )
    model = to_onnx(pipeline, rows[:1], options={"zipmap": False}, target_opset=15)
    path.write_bytes(model.SerializeToString())
