"""Short strings into an Identity model and out again, and how the time grows with their number.

They have up to 10 characters, and come back as an object array. Growth is the time for a million
divided by the time for 100,000.
"""

import numpy as np
from onnx import TensorProto, helper

from benchmarks import peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

COUNT = 100_000
MOST_ROUNDS = 7  # a call lasts far longer than the usual turn
OFFICIAL, OURS, TENFOLD = "Official", "ortkit", "ortkit, ten times as many"
FORMS = {"Object array": lambda words: np.array(words, object), "`U` array": np.array, "List": list}


def measure(effort: Effort) -> list[Table]:
    effort = effort.at_most(MOST_ROUNDS)
    official, ours = peers.official_session(identity()), peers.ortkit_session(identity())
    many = [f"word {number % COUNT}" for number in range(10 * COUNT)]
    words = many[:COUNT]
    table = Table(f"Milliseconds for {COUNT:,} strings, best round (median round)", "Input")
    for name, form in FORMS.items():
        feed = {"x": form(words)}
        for result in (official.run(["y"], feed)[0], ours.run(feed)["y"]):
            if result.tolist() != words:
                raise RuntimeError(f"{name}: other strings came back")
        loops = {
            OFFICIAL: loop("session.run(['y'], feed)", session=official, feed=feed),
            OURS: loop("session.run(feed)", session=ours, feed=feed),
            TENFOLD: loop("session.run(feed)", session=ours, feed={"x": form(many)}),
        }
        row = {who: Figure.best(each, scale=1e3) for who, each in race(loops, effort).items()}
        row["Official / ortkit"] = Figure(row[OFFICIAL].value / row[OURS].value, at_least=1)
        # More than 10, because a million strings no longer fit in the processor's cache.
        row["Growth"] = Figure(row[TENFOLD].value / row[OURS].value, at_most=15)
        table.rows[name] = row
    return [table]


def identity() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.STRING, ["n"]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "strings", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)
    return model.SerializeToString()
