"""A scikit-learn classifier, whose ZipMap gives a dictionary for each row.

It is a logistic regression on Iris, exported by skl2onnx with its defaults.
"""

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import ortkit.compat
from benchmarks import peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from benchmarks.suites.compat import session_of

OFFICIAL, RUN, COMPAT = "Official", "`run`", "`ortkit.compat`"


def measure(effort: Effort) -> list[Table]:
    features, classes = load_iris(return_X_y=True)
    features = features.astype(np.float32)
    classifier = LogisticRegression(max_iter=1000).fit(features, classes)
    model = to_onnx(classifier, features).SerializeToString()
    ours = peers.ortkit_session(model)
    official, compat = session_of(onnxruntime, model), session_of(ortkit.compat, model)
    names = list(ours.outputs)
    table = Table("Microseconds a call, best round (median round)", "Rows")
    for count in (1, 10_000):
        feed = {"X": np.resize(features, (count, features.shape[1]))}
        labels, probabilities = official.run(names, feed)
        for results in (list(ours.run(feed).values()), compat.run(names, feed)):
            np.testing.assert_array_equal(results[0], labels)
            np.testing.assert_equal(results[1], probabilities)
        loops = {
            OFFICIAL: loop("session.run(names, feed)", session=official, names=names, feed=feed),
            RUN: loop("session.run(feed)", session=ours, feed=feed),
            COMPAT: loop("session.run(names, feed)", session=compat, names=names, feed=feed),
        }
        row = {name: Figure.best(each, scale=1e6) for name, each in race(loops, effort).items()}
        for name in (RUN, COMPAT):
            row[f"Official / {name}"] = Figure(row[OFFICIAL].value / row[name].value, at_least=1.5)
        table.rows[f"{count:,}"] = row
    return [table]
