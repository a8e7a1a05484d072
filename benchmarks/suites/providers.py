"""A call into a provider in Python against one into a Python op, and the example that fuses."""

import numpy as np

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from examples.fuse_with_numba import Fusing

MOST_ROUNDS = 40
ROW = ortkit.TensorType("float32", ["n"])
# Each step is an operator, the letters of its inputs, and that of its output.
CHAINS = {
    "Polynomial, 8 nodes": "Mul ab c, Add cb d, Mul da e, Sub eb f, Mul fa g, Add gb h, Mul ha i, "
    "Sub ib y",
    "Hypotenuse, 4 nodes": "Mul aa c, Mul bb d, Add cd e, Sqrt e y",
    "Gaussian, 4 nodes": "Sub ab c, Mul cc d, Neg d e, Exp e y",
}


class Negating(ortkit.PythonProvider):
    def supports(self, node):
        return node.op == "Neg"

    def compile(self, graph):
        return lambda x: -x


def measure(effort: Effort) -> list[Table]:
    return [calls(effort), fusing(effort.at_most(MOST_ROUNDS))]


def load(nodes: list[ortkit.Node], inputs: str, **options) -> ortkit.Session:
    graph = ortkit.Graph(nodes, inputs=dict.fromkeys(inputs, ROW), outputs={"y": ROW})
    return ortkit.Session(graph, threads=1, runtime=peers.same_runtime(), **options)


def timed(sessions: dict[str, ortkit.Session], feed: dict, effort: Effort) -> dict[str, Figure]:
    first, *others = (session.run(feed)["y"] for session in sessions.values())
    for result in others:
        np.testing.assert_allclose(result, first, rtol=1e-5, atol=1e-6)
    loops = {who: loop("run(feed)", run=each.run, feed=feed) for who, each in sessions.items()}
    return {who: Figure.best(each, scale=1e6) for who, each in race(loops, effort).items()}


def calls(effort: Effort) -> Table:
    op = ortkit.op("own", name="Neg", inputs=["float32"], outputs=["float32"])(lambda x: -x)
    sessions = {
        "Python op": load([ortkit.Node("Neg", "x", "y", domain="own")], "x", ops=op),
        "Python provider": load([ortkit.Node("Neg", "x", "y")], "x", providers=[Negating()]),
    }
    table = Table("Microseconds a call, best round (median round)", "Floats")
    for count in (4, 1_000_000):
        row = timed(sessions, {"x": np.arange(count, dtype=np.float32)}, effort)
        row["Ratio"] = Figure(row["Python provider"].value / row["Python op"].value, at_most=1.5)
        table.rows[f"{count:,}"] = row
    return table


def fusing(effort: Effort) -> Table:
    table = Table("Microseconds a call, best round (median round)", "Chain and floats")
    for name, steps in CHAINS.items():
        parts = map(str.split, steps.split(", "))
        nodes = [ortkit.Node(op, list(inputs), output) for op, inputs, output in parts]
        sessions = {"Engine": load(nodes, "ab"), "Numba": load(nodes, "ab", providers=[Fusing()])}
        for count in (100, 1_000_000):
            a, b = np.random.default_rng(0).random((2, count), np.float32)
            row = timed(sessions, {"a": a, "b": b}, effort)
            row["Speed-up"] = Figure(row["Engine"].value / row["Numba"].value)
            table.rows[f"{name}, {count:,}"] = row
    return table
