"""Records and data frames through a scikit-learn pipeline, which has an input for each column.

It takes three numbers and two strings. The official package gets the nested lists, or the arrays,
that it needs, and making them is part of its time. Each call has another record.
"""

import itertools
from typing import Any

import numpy as np
import pandas
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import peers
from benchmarks.harness import Effort, Loop, loop, race
from benchmarks.report import Figure, Table

OFFICIAL, OURS = "Official", "ortkit"
NUMBERS, WORDS = ["age", "visits", "monthly_spend"], ["city", "plan"]
ROWS = 1000

AS_LISTS = "official.run(None, {name: [[value]] for name, value in next(records).items()})"
AS_ARRAYS = "official.run(None, {name: frame[name].to_numpy()[:, None] for name in frame})"


def measure(effort: Effort) -> list[Table]:
    frame = customers()
    model, records = pipeline(frame), frame.to_dict("records")
    ours, official = peers.ortkit_session(model), peers.official_session(model)
    for record, mapped in zip(records, ours.map(records), strict=True):
        label, scores = official.run(None, {name: [[value]] for name, value in record.items()})
        assert list(ours.run_one(record).values()) == [label[0], scores[0]]
        assert mapped["output_label"] == label[0]
    whole = official.run(None, {name: frame[name].to_numpy()[:, None] for name in frame})
    np.testing.assert_equal(list(ours.run(frame).values()), whole)

    def timing(statement: str, **names: Any) -> Loop:
        return loop(statement, ours=ours, official=official, frame=frame, **names)

    def by_record(statement: str) -> Loop:
        return timing(statement, records=itertools.cycle(records))

    races = {
        "One record: `run_one`": (
            by_record(AS_LISTS),
            by_record("ours.run_one(next(records))"),
            1.5,
        ),
        "One record: `run` on the same lists": (
            by_record(AS_LISTS),
            by_record(AS_LISTS.replace("official.run(None, ", "ours.run(")),
            1.5,
        ),
        f"A frame of {ROWS:,} rows: `run`": (timing(AS_ARRAYS), timing("ours.run(frame)"), None),
    }
    table = Table("Microseconds a call, best round (median round)", "Call")
    for title, (theirs, own, target) in races.items():
        samples = race({OFFICIAL: theirs, OURS: own}, effort)
        row = {name: Figure.best(each, scale=1e6) for name, each in samples.items()}
        row["Official / ortkit"] = Figure(row[OFFICIAL].value / row[OURS].value, at_least=target)
        table.rows[title] = row
    return [table]


def customers() -> pandas.DataFrame:
    random = np.random.default_rng(0)
    return pandas.DataFrame(
        {
            "age": random.integers(18, 90, ROWS),
            "visits": random.integers(0, 40, ROWS),
            "monthly_spend": random.gamma(2, 30, ROWS).astype(np.float32),
            "city": random.choice(["Oslo", "Lima", "Pune", "Kyiv"], ROWS),
            "plan": random.choice(["free", "plus", "team"], ROWS),
        }
    )


def pipeline(frame: pandas.DataFrame) -> bytes:
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), WORDS))
    leaves = (frame["monthly_spend"] < 2 * frame["visits"]) ^ (frame["plan"] == "free")
    fitted = make_pipeline(columns, LogisticRegression()).fit(frame, leaves.astype(int))
    return to_onnx(fitted, frame[:1]).SerializeToString()
