"""The time of one `InferenceSession.run`, in the official package and through `ortkit.compat`."""

from types import ModuleType
from typing import Any

import onnxruntime

import ortkit.compat
from benchmarks import peers, workloads
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table
from benchmarks.suites.calls import require_identical

OFFICIAL, COMPAT, RATIO = "Official", "`ortkit.compat`", "Official / compat"
TARGETS = {workloads.relu: 1.7, workloads.three_layers: None}


def measure(effort: Effort) -> list[Table]:
    if ortkit.load_runtime().version != peers.same_runtime().version:
        raise SystemExit("ortkit's default runtime is not the official package's release")
    table = Table("Microseconds a call, best round (median round)", "Call")
    for make, target in TARGETS.items():
        workload = make()
        feed = workload.feed
        sessions = {
            OFFICIAL: session_of(onnxruntime, workload.model),
            COMPAT: session_of(ortkit.compat, workload.model),
        }
        require_identical(
            sessions[OFFICIAL].run(None, feed), {COMPAT: sessions[COMPAT].run(None, feed)}
        )
        every_name = [output.name for output in sessions[OFFICIAL].get_outputs()]
        for label, names in (("None", None), ("names", every_name)):
            loops = {
                name: loop("session.run(names, feed)", session=session, names=names, feed=feed)
                for name, session in sessions.items()
            }
            row = {name: Figure.best(each, scale=1e6) for name, each in race(loops, effort).items()}
            row[RATIO] = Figure(row[OFFICIAL].value / row[COMPAT].value, at_least=target)
            table.rows[f"{workload.name}: `run({label}, feed)`"] = row
    return [table]


def session_of(package: ModuleType, model: bytes) -> Any:
    options = package.SessionOptions()
    options.intra_op_num_threads = 1
    return package.InferenceSession(model, options, providers=["CPUExecutionProvider"])
