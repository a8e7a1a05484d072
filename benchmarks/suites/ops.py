"""`x + 1` as a Python op, against the same function in onnxruntime-extensions."""

import numpy as np
import onnxruntime
import onnxruntime_extensions as extensions
from onnx import TensorProto, helper

import ortkit
from benchmarks import peers
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

MOST_ROUNDS = 20  # the peer's large call lasts far longer than the usual turn
TARGETS = {4: 3, 1_000_000: 100}
PEER, OURS = "onnxruntime-extensions", "ortkit"
DOMAIN = "ai.onnx.contrib"


def add_one(x):
    return x + 1


def measure(effort: Effort) -> list[Table]:
    effort = effort.at_most(MOST_ROUNDS)
    declared = ortkit.op(DOMAIN, name="AddOne", inputs=["float32"], outputs=["float32"])(add_one)
    ours = ortkit.Session(model(), ops=declared, threads=1, runtime=peers.same_runtime())
    peer = peer_session()
    table = Table("Microseconds a call, best round (median round)", "Floats")
    for count, target in TARGETS.items():
        feed = {"x": np.arange(count, dtype=np.float32)}
        for result in (peer.run(["y"], feed)[0], ours.run(feed)["y"]):
            np.testing.assert_array_equal(result, feed["x"] + 1)
        loops = {
            PEER: loop("session.run(['y'], feed)", session=peer, feed=feed),
            OURS: loop("session.run(feed)", session=ours, feed=feed),
        }
        row = {who: Figure.best(each, scale=1e6) for who, each in race(loops, effort).items()}
        row["Ratio"] = Figure(row[PEER].value / row[OURS].value, at_least=target)
        table.rows[f"{count:,}"] = row
    return [table]


def peer_session() -> onnxruntime.InferenceSession:
    extensions.onnx_op(op_type="AddOne")(add_one)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(extensions.get_library_path())
    return onnxruntime.InferenceSession(model(), options, providers=["CPUExecutionProvider"])


def model() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
    node = helper.make_node("AddOne", ["x"], ["y"], domain=DOMAIN)
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid(DOMAIN, 1)]
    graph = helper.make_graph([node], "ops", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
